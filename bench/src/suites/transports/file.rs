//! A large file from the page cache to one client, which asks for it with any one byte.

use std::fs::{self, File};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use coreloop::Config;
use coreloop::config::Listen;

use crate::harness::{Bench, Contender, Role};
use crate::load::{Content, Exchange, KIB, MIB, Plan, Size};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{self, ANY_PORT, Server};

const SIZE: usize = 1024 * MIB;
/// In the server's working directory.
const NAME: &str = "download";
/// Room for the code and the buffers that a first connection brings in.
const MOST_GROWTH: usize = 2 * MIB;

pub const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::bare("sendfile", "transports/sendfile.c"),
    Contender::server("coreloop-file", Role::Subject, on_coreloop),
);

pub fn compare(bench: &mut Bench) -> Result<()> {
    let case = format!("file-{}", Size(SIZE));
    if !bench.wants(&case) {
        return Ok(());
    }
    let shared = servers::folder()?;
    let file = shared.path().join(NAME);
    Content::noise(SIZE).save(&file)?;

    let server_case = ServerCase::new(&case, &CONTENDERS, "MiB", Turn::Bulk);
    let outcomes = server_case.run(bench, |bench, program| {
        let folder = servers::folder()?;
        fs::hard_link(&file, folder.path().join(NAME))?;
        let server = Server::start_in(folder, bench, program, program.command())?;
        LoadedServer::new(server, Plan::new(1, |_| download()))
    })?;
    let Some(outcomes) = outcomes else {
        return Ok(());
    };

    outcomes.judge(bench, Target::AtMost(1.05));
    for subject in outcomes.with_role(Role::Subject) {
        let (name, growth) = (subject.program.name, subject.growth as usize);
        let target = format!("{name}: peak memory grows by at most {}", Size(MOST_GROWTH));
        let measured = format!("{}KiB", growth / KIB);
        (bench.verdicts).judge(&case, target, measured, growth <= MOST_GROWTH);
    }
    Ok(())
}

fn download() -> Exchange {
    Exchange {
        request: Bytes::from_static(b"?"),
        reply: Content::noise(SIZE).into(),
        operations: SIZE / MIB,
    }
}

fn on_coreloop() -> Result<()> {
    let file = Arc::new(File::open(NAME)?);
    let size = file.metadata()?.len();
    let server = servers::coreloop::server(Config::default(), Listen::new("main", ANY_PORT));
    Ok(server.serve(move |stream, input| {
        if input.take(1).is_some() {
            stream.write_file(file.clone(), 0..size);
        }
        Ok(())
    })?)
}
