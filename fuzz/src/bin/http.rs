//! The HTTP server's requests: no split changes where they end, and no path leaves the root.
#![no_main]
#![allow(dead_code)]

#[path = "../../../examples/src/bin/coreloop-http/body.rs"]
mod body;
#[path = "../../../examples/src/bin/coreloop-http/conditions.rs"]
mod conditions;
#[path = "../../../examples/src/bin/coreloop-http/files.rs"]
mod files;
#[path = "../../../examples/src/bin/coreloop-http/host.rs"]
mod host;
#[path = "../../../examples/src/bin/coreloop-http/request.rs"]
mod request;
#[path = "../../../examples/src/bin/coreloop-http/response.rs"]
mod response;
#[path = "../../../examples/src/bin/coreloop-http/status.rs"]
mod status;

use coreloop::Input;
use std::fs;
use std::os::unix::fs::symlink;
use std::sync::LazyLock;

/// All that may be served is `root/d/ok`. Every other name leads out of the root, or is hidden.
static ROOT: LazyLock<files::Root> = LazyLock::new(|| {
    let outside = std::env::current_exe()
        .unwrap()
        .with_file_name("http-files");
    let root = outside.join("root");
    let _ = fs::remove_dir_all(&outside);
    fs::create_dir_all(root.join("d")).unwrap();
    for file in [outside.join("s"), root.join(".s"), root.join("d/ok")] {
        fs::write(file, "text").unwrap();
    }
    symlink("..", root.join("up")).unwrap();
    symlink(outside.join("s"), root.join("s")).unwrap();
    files::Root::open(&root).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A broken line that arrives in pieces is refused when it ends, so the last one must end too.
    coreloop_fuzz::assert_splits_agree(&[bytes, b"\n"].concat(), || {
        let mut parser = request::Parser::default();
        move |input: &mut Input| {
            let parsed = parser
                .parse(input)
                .map_err(|status| status.code().to_string())?;
            let Some(request) = parsed else {
                return Ok(None);
            };
            if matches!(
                ROOT.serve(&request).status.code(),
                200 | 206 | 304 | 412 | 416
            ) {
                let names = percent_encoding::percent_decode_str(request.path())
                    .filter(|byte| !b"/.".contains(byte));
                assert!(names.eq(*b"dok"), "{}", request.target);
            }
            Ok(Some(format!(
                "{} {} {}",
                request.method, request.target, request.keep_alive
            )))
        }
    });
});
