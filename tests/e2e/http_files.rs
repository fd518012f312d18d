//! `coreloop-http`: the files under its root, and no others.

use crate::harness::web::{HTTP, head, web_server};
use crate::harness::*;
use coreloop_tests::pattern;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tempfile::TempDir;

/// A folder with the file `secret`, and beside it `root`, which has `digits.txt`.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        site.put("digits.txt", "0123456789");
        site.put("../secret", "secret");
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("root").join(name)
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn set_modified(&self, name: &str, time: SystemTime) {
        let file = fs::File::open(self.path(name)).unwrap();
        file.set_modified(time).unwrap();
    }

    fn settings(&self) -> String {
        format!("[app]\nroot = {:?}\n", self.path(""))
    }

    fn serve(&self) -> Process {
        web_server(&self.settings())
    }
}

#[test]
fn files_are_found_by_their_decoded_names_and_have_their_types() {
    let site = Site::new();
    let server = site.serve();
    let mut client = server.connect();
    for (name, target, kind) in [
        ("index.html", "/", "text/html"),
        ("sub/index.html", "/sub/?a=/b", "text/html"),
        ("a b+é.css", "/a%20b+%C3%a9.css", "text/css"),
        ("%41?.PNG", "/%2541%3F.PNG", "image/png"),
        ("sub/a.json", "//sub/./a.json", "application/json"),
        ("a.txt", "HTTP://test/a.txt", "text/plain; charset=utf-8"),
        (
            ".well-known/plain",
            "/.well-known/plain",
            "application/octet-stream",
        ),
    ] {
        site.put(name, name);
        let response = client.get(target, "");
        assert_eq!(
            (response.text(), response.header("Content-Type")),
            (name, Some(kind))
        );
    }
    site.put("empty", "");
    assert_eq!(client.get("/empty", "").text(), "");
    client.send(head("HEAD /digits.txt", "") + &head("DELETE /digits.txt", ""));
    assert_eq!(client.response_head().header("Content-Length"), Some("10"));
    assert_eq!(client.response().status, 405);
}

#[test]
fn a_folder_is_redirected_to_with_its_query_and_never_to_another_host() {
    let site = Site::new();
    site.put("sub/file", "");
    let server = site.serve();
    let mut client = server.connect();
    for (target, location) in [
        ("/sub", "./sub/"),
        ("//sub", "./sub/"),
        ("/sub?a=b?c", "./sub/?a=b?c"),
    ] {
        let response = client.get(target, "");
        assert_eq!(
            (response.status, response.header("Location")),
            (301, Some(location))
        );
    }
    assert_eq!(client.get("/sub/", "").status, 404);
}

#[test]
fn one_range_is_served_and_anything_else_is_ignored() {
    let site = Site::new();
    let server = site.serve();
    let mut client = server.connect();
    let mut get = |range: &str| client.get("/digits.txt", &format!("Range: {range}\r\n"));
    for (range, text, stated) in [
        ("bytes=2-4", "234", "bytes 2-4/10"),
        ("bytes=9-", "9", "bytes 9-9/10"),
        ("Bytes=-2", "89", "bytes 8-9/10"),
        ("bytes=-11", "0123456789", "bytes 0-9/10"),
        ("bytes=8-99999999999999999999999", "89", "bytes 8-9/10"),
    ] {
        let response = get(range);
        assert_eq!(
            (
                response.status,
                response.text(),
                response.header("Content-Range")
            ),
            (206, text, Some(stated))
        );
    }
    for range in ["bytes=10-", "bytes=11-12", "bytes=-0"] {
        let response = get(range);
        assert_eq!(
            (response.status, response.header("Content-Range")),
            (416, Some("bytes */10"))
        );
    }
    for range in [
        "bytes=4-2",
        "bytes=0-1,3-4",
        "bytes=-",
        "bytes=a-",
        "lines=1-2",
        "",
    ] {
        let response = get(range);
        assert_eq!((response.status, response.text()), (200, "0123456789"));
    }
    let resume = format!("bytes=8-\r\nIf-Range: {}", get("").header("ETag").unwrap());
    assert_eq!(get(&resume).text(), "89");
    site.put("digits.txt", "another text");
    assert_eq!(get(&resume).text(), "another text");
}

#[test]
fn preconditions_are_evaluated_in_the_order_of_rfc_9110() {
    const EARLIER: &str = "Sun, 09 Sep 2001 01:46:39 GMT";
    const MODIFIED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
    let site = Site::new();
    site.set_modified("digits.txt", UNIX_EPOCH + millis(1_000_000_000_500));
    let server = site.serve();
    let mut client = server.connect();
    let plain = client.get("/digits.txt", "");
    assert_eq!(plain.header("Last-Modified"), Some(MODIFIED));
    let tag = plain.header("ETag").unwrap();
    for (status, headers) in [
        (200, "If-Match: TAG"),
        (200, "If-Match: *"),
        (200, "If-Match: \"a\" , TAG"),
        (200, "If-Match: TAG|If-Match: \"a\""),
        (412, "If-Match: W/TAG"),
        (412, "If-Match: \"a,*,b\""),
        (412, "If-Match: \"a\"|Range: bytes=4-"),
        (412, "If-Match: \"a\"|Range: bytes=99-"),
        (412, "If-Match: \"a\"|If-None-Match: TAG"),
        (206, "If-Match: TAG|Range: bytes=4-"),
        (200, "If-Match: TAG|If-Unmodified-Since: EARLIER"),
        (412, "If-Unmodified-Since: EARLIER"),
        (412, "If-Unmodified-Since: Sunday, 09-Sep-01 01:46:39 GMT"),
        (412, "If-Unmodified-Since: Sun Sep  9 01:46:39 2001"),
        (200, "If-Unmodified-Since: MODIFIED"),
        (200, "If-Unmodified-Since: yesterday"),
        (304, "If-None-Match: TAG"),
        (304, "If-None-Match: \"a\", W/TAG"),
        (304, "If-None-Match: *"),
        (304, "If-None-Match: TAG|Range: bytes=4-"),
        (304, "If-None-Match: TAG|If-Modified-Since: EARLIER"),
        (200, "If-None-Match: \"a\"|If-Modified-Since: MODIFIED"),
        (304, "If-Modified-Since: MODIFIED"),
        (200, "If-Modified-Since: EARLIER"),
        (
            200,
            "If-Modified-Since: MODIFIED|If-Modified-Since: MODIFIED",
        ),
        (206, "Range: bytes=4-|If-Range: TAG"),
        (200, "Range: bytes=4-|If-Range: W/TAG"),
        (200, "Range: bytes=4-|If-Range: EARLIER"),
    ] {
        let lines = (headers.replace('|', "\r\n") + "\r\n")
            .replace("TAG", tag)
            .replace("EARLIER", EARLIER)
            .replace("MODIFIED", MODIFIED);
        client.send(head("GET /digits.txt", &lines));
        let response = client.response_head();
        assert_eq!(response.status, status, "{headers}");
        match response.header("Content-Length") {
            Some(len) => _ = client.take(len.parse().unwrap()),
            None => assert_eq!((status, response.header("ETag")), (304, Some(tag))),
        }
        // A range applies only to GET.
        client.send(head("HEAD /digits.txt", &lines));
        let expected = if status == 206 { 200 } else { status };
        assert_eq!(client.response_head().status, expected, "HEAD {headers}");
    }
    assert_eq!(client.get("/missing", "If-Match: *\r\n").status, 404);
}

#[test]
fn a_file_from_before_1970_or_from_the_future_gets_a_valid_date() {
    let site = Site::new();
    let server = site.serve();
    let year = Duration::from_secs(365 * 86_400);
    for time in [UNIX_EPOCH - year, SystemTime::now() + year] {
        site.set_modified("digits.txt", time);
        let response = server.connect().get("/digits.txt", "");
        let stated = httpdate::parse_http_date(response.header("Last-Modified").unwrap());
        assert!(stated.unwrap() <= SystemTime::now());
    }
}

#[test]
fn the_end_of_an_empty_file_is_the_whole_file() {
    let site = Site::new();
    site.put("empty", "");
    let server = site.serve();
    let response = server.connect().get("/empty", "Range: bytes=-5\r\n");
    assert_eq!((response.status, response.text()), (200, ""));
}

#[test]
fn no_path_leaves_the_root_or_shows_a_hidden_name() {
    let site = Site::new();
    site.put("sub/.env", "secret");
    let secret = site.0.path().join("secret");
    symlink(&secret, site.path("absolute")).unwrap();
    for (link, to) in [
        ("relative", "../secret"),
        ("up", ".."),
        ("sub/index.html", "../../secret"),
        ("loop", "loop"),
        ("sub/inside", "../digits.txt"),
    ] {
        symlink(to, site.path(link)).unwrap();
    }
    let server = site.serve();
    let (absolute, long) = (format!("/{}", secret.display()), "/x".repeat(3000));
    #[rustfmt::skip]
    let cases: [(u16, &[&str]); 3] = [
        (400, &[
            "/../secret", "/sub/../../secret", "/%2e%2E/secret", "/..%2fsecret", "/sub%2f..%2f..%2fsecret", "/..",
            "../secret", "%2f../secret", "http://test/../secret", "/digits.txt%00.png", "/%", "/%2", "/%zz",
        ]),
        (403, &["/absolute", "/relative", "/up/secret", "/up", "/sub/", "/loop"]),
        (404, &[&absolute, &long, "/%252e%252e/secret", "/..\\secret", "/%c0%ae%c0%ae/secret", "/sub/.env", "/sub/%2eenv", "/digits.txt/"]),
    ];
    for (status, targets) in cases {
        for target in targets {
            let mut client = server.connect();
            assert_eq!(client.get(target, "").status, status, "{target}");
            if status == 400 {
                client.expect_end();
            }
        }
    }
    assert_eq!(server.connect().get("/sub/inside", "").text(), "0123456789");
}

#[test]
fn a_fifo_or_socket_in_the_root_is_not_found_and_stalls_nothing() {
    let site = Site::new();
    mknodat(CWD, site.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let _socket = UnixListener::bind(site.path("socket")).unwrap();
    let server = site.serve();
    let mut client = server.connect();
    assert_eq!(
        ["/fifo", "/socket", "/hello"].map(|target| client.get(target, "").status),
        [404, 404, 200]
    );
}

#[test]
fn a_path_that_is_not_cached_is_opened_in_the_pool_and_keeps_its_turn() {
    let site = Site::new();
    let mut server = site.serve();
    let mut client = server.connect();
    // The kernel cannot have cached a name that nobody has asked for.
    client.send(String::from_iter((0..50).map(|n| {
        head(&format!("GET /new{n}"), "") + &head("GET /digits.txt", "")
    })));
    client.end_output();
    (0..50).for_each(|_| {
        assert_eq!(
            [client.response().status, client.response().status],
            [404, 200]
        )
    });
    client.expect_end();
    let threads = server.threads("status", "State");
    assert!(
        threads.iter().any(|(name, _)| name.contains("blocking")),
        "{threads:?}"
    );
    assert_eq!(server.terminate().matches("status=").count(), 100);
}

#[test]
fn a_client_that_does_not_read_holds_neither_memory_nor_many_files() {
    let site = Site::new();
    site.put("large", pattern(32 * MIB));
    site.put("small", pattern(100));
    let server = site.serve();
    let (mut first, mut second) = (
        server.connect(),
        Client::with_small_buffers(server.address()),
    );
    first.send(head("GET /large", "").repeat(2));
    second.send(head("GET /small", "").repeat(1000));
    server.await_sleep(20);
    assert!(
        server.open_files() < 100,
        "{} files are open",
        server.open_files()
    );
    (0..2).for_each(|_| assert!(first.response().body == pattern(32 * MIB)));
    (0..1000).for_each(|_| assert_eq!(second.response().body, pattern(100)));
    assert!(server.peak_memory() < 30 * MIB);
}

#[test]
fn curl_fetches_files_and_ranges_over_http_and_https() {
    let (site, authority) = (Site::new(), Authority::new());
    let text = "0123456789".repeat(300_000);
    site.put("large", &text);
    for (scheme, listener) in [("http", String::new()), ("https", authority.listener(""))] {
        let server = web_server(&(listener + &site.settings()));
        let host = format!("localhost:{}", server.address().port());
        let fetch = |range: &[&str]| {
            let curl = external_program("curl")?.args(&[
                "-sS",
                "--cacert",
                authority.path("ca.pem").to_str().unwrap(),
            ]);
            Some(
                curl.args(&[
                    "--resolve",
                    &format!("{host}:127.0.0.1"),
                    &format!("{scheme}://{host}/large"),
                ])
                .args(range)
                .output(""),
            )
        };
        let Some(whole) = fetch(&[]) else { return };
        assert!(whole == text);
        assert_eq!(fetch(&["--range", "1000003-1000005"]).unwrap(), "345");
    }
}

#[test]
fn a_missing_root_is_an_error_at_the_start() {
    let mut server = Program::new(HTTP).listening("app.root = 'nowhere'").spawn();
    assert_eq!(server.exit_code(), Some(1));
    assert_contains(&server.log(), "cannot open app.root");
}

#[test]
fn a_file_that_others_are_fetching_is_never_served_once_it_is_replaced() {
    let site = Site::new();
    let server = site.serve();
    let load = (0..3).fold(Load::default(), |load, _| {
        let mut other = server.connect();
        load.with(move || {
            other.send(head("GET /digits.txt", "").repeat(32));
            (0..32).for_each(|_| assert_eq!(other.response().status, 200));
        })
    });
    let mut client = server.connect();
    for version in (0..1000).map(|n| n.to_string()) {
        site.put("next", &version);
        fs::rename(site.path("next"), site.path("digits.txt")).unwrap();
        assert_eq!(client.get("/digits.txt", "").text(), version);
    }
    load.finish();
}

#[test]
fn a_link_through_a_parent_is_followed_while_other_files_are_renamed() {
    let site = Site::new();
    site.put("sub/a", "");
    symlink("../digits.txt", site.path("sub/link")).unwrap();
    let server = site.serve();
    let mut names = [site.path("sub/a"), site.path("sub/b")];
    let load = Load::default().with(move || {
        fs::rename(&names[0], &names[1]).unwrap();
        names.swap(0, 1);
    });
    let mut client = server.connect();
    (0..500).for_each(|_| assert_eq!(client.get("/sub/link", "").status, 200));
    load.finish();
}
