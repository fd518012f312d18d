//! A service that keeps its connections and its state through upgrades.

use crate::{hold, pattern};
use coreloop::{
    Bytes, CloseReason, Conn, ConnId, Input, Persist, Reply, Result, Saver, Service, UdpPeer,
    Upgrade, Worker,
};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;
use std::{env, mem, process};

/// Executes one command per line. If the variable `JOURNAL` names a file, the only worker locks that.
#[derive(Debug, Default)]
pub struct Ledger {
    /// The connections that have sent `remember`.
    pub remembered: Vec<ConnId>,
    /// The ids and names that `on_close` has got as left behind.
    pub left_behind: Vec<(ConnId, String)>,
    /// The replies that `defer` holds back.
    pub replies: Vec<Reply>,
    /// The peers that `udp` has connected to.
    pub udp: Vec<UdpPeer>,
    /// The connection that gets the datagrams.
    udp_client: Option<ConnId>,
    journal: Option<File>,
    entries: usize,
}

/// The session of a [`Ledger`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Account {
    name: String,
    count: u64,
    #[serde(deserialize_with = "read_trap")]
    trap: (),
}

/// The state of a [`Ledger`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Item {
    /// A connection that has been remembered.
    Remembered(ConnId),
    /// The outbound sockets, and who gets their datagrams.
    Udp(Vec<UdpPeer>, Option<ConnId>),
}

/// Lets a test stop the process at a step of an upgrade, by a file with the step's name.
pub fn trap(step: &str) -> Result {
    if Path::new(&format!("fail-in-{step}")).exists() {
        return Err(format!("failed in {step}").into());
    }
    let path = format!("hold-in-{step}");
    if Path::new(&path).exists() {
        fs::write("held.new", process::id().to_string())?;
        fs::rename("held.new", "held").ok();
        hold(&path);
    }
    Ok(())
}

fn read_trap<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    trap("session").map_err(serde::de::Error::custom)?;
    <()>::deserialize(deserializer)
}

fn post_forever(_: &mut Ledger, worker: &mut Worker<Ledger>) {
    let _ = worker.post(worker.index(), post_forever); // A stop ends the chain.
}

impl Ledger {
    /// The factory.
    pub fn new(worker: &mut Worker<Self>) -> Result<Self> {
        if worker.is_taking_over() {
            trap("factory")?;
        }
        let mut this = Self::default();
        this.open_journal()?;
        Ok(this)
    }

    fn open_journal(&mut self) -> Result {
        if let Ok(path) = env::var("JOURNAL") {
            let file = File::options().append(true).create(true).open(&path)?;
            rustix::fs::flock(&file, rustix::fs::FlockOperation::NonBlockingLockExclusive)?;
            (self.entries, self.journal) = (fs::read_to_string(path)?.lines().count(), Some(file));
        }
        Ok(())
    }
}

impl Service for Ledger {
    type Session = Account;
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::ALL;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<Account> {
        Ok(Account::default())
    }

    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        account: &mut Account,
        input: &mut Input,
    ) -> Result {
        let Some(line) = input.line(1 << 20)? else {
            return Ok(());
        };
        let line = str::from_utf8(line)?;
        let (command, text) = line.split_once(' ').unwrap_or((line, ""));
        let seconds = || text.parse().map(Duration::from_secs);
        match command {
            "echo" => writeln!(conn, "{text}"),
            "name" => writeln!(
                conn,
                "was {:?}",
                mem::replace(&mut account.name, text.into())
            ),
            "count" => {
                account.count += 1;
                writeln!(conn, "{}", account.count);
            }
            "id" => writeln!(conn, "{}", conn.id()),
            "about" => {
                let tls = conn
                    .tls()
                    .map(|tls| (tls.server_name(), tls.alpn(), tls.peer_certificate()));
                let about = format!(
                    "{} {} {:?} {tls:?}",
                    conn.peer(),
                    conn.local()?,
                    conn.peer_credentials()
                );
                writeln!(conn, "{about}");
            }
            "fill" => conn.write(pattern(text.parse()?)),
            "share" => {
                let bytes = Bytes::from(pattern(text.parse()?));
                for id in conn.worker().connections() {
                    conn.worker().stream(id)?.write_shared(&bytes);
                }
            }
            "file" => conn.write_file(File::open(text)?, 0..fs::metadata(text)?.len()),
            "post-forever" => post_forever(self, &mut conn.worker()),
            "close" => conn.close(),
            "abort" => conn.abort(),
            "idle" => conn.set_idle_timeout(Some(seconds()?)),
            "sleep" => {
                conn.pause();
                conn.after(seconds()?, |_, conn, _| {
                    conn.resume();
                    Ok(())
                });
            }
            "subscribe" => {
                conn.subscribe(text)?;
                conn.write("subscribed\n");
            }
            "remember" => self.remembered.push(conn.id()),
            "defer" => self.replies.push(conn.defer()),
            "udp" => {
                self.udp.push(conn.worker().connect_udp(text.parse()?)?);
                self.udp_client = Some(conn.id());
            }
            "datagram" => conn.worker().send_to(&self.udp[0], text)?,
            "append" => {
                writeln!(
                    self.journal.as_ref().ok_or("the journal is closed")?,
                    "{text}"
                )?;
                self.entries += 1;
                writeln!(conn, "{}", self.entries);
            }
            _ => return Err(format!("unknown command {command:?}").into()),
        }
        Ok(())
    }

    fn on_datagram(&mut self, worker: &mut Worker<Self>, from: UdpPeer, datagram: &[u8]) -> Result {
        match self.udp_client.filter(|_| self.udp.contains(&from)) {
            Some(client) => worker.stream(client)?.write(datagram),
            None => worker.send_to(&from, datagram)?,
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut Worker<Self>, id: ConnId, account: Account, why: CloseReason) {
        if !account.name.is_empty() {
            tracing::info!(name = account.name, ?why, "an account has closed");
        }
        if matches!(why, CloseReason::LeftBehind) {
            self.left_behind.push((id, account.name));
        }
    }
}

impl Persist for Ledger {
    type Item<'a> = Item;

    fn save(&mut self, _: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
        self.journal = None;
        trap("save")?;
        (self.remembered.iter()).try_for_each(|&id| saver.save(&Item::Remembered(id)))?;
        saver.save(&Item::Udp(self.udp.clone(), self.udp_client))
    }

    fn restore(&mut self, _: &mut Worker<Self>, item: Item) -> Result {
        match item {
            Item::Remembered(id) => self.remembered.push(id),
            Item::Udp(peers, client) => {
                self.udp.extend(peers);
                self.udp_client = self.udp_client.or(client);
            }
        }
        trap("restore")
    }

    fn resume(&mut self, _: &mut Worker<Self>) -> Result {
        trap("resume")?;
        self.open_journal()
    }
}
