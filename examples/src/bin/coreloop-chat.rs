//! One chat room across all workers. `/nick NAME` sets a name; any other line goes to everybody else.

use coreloop::{Config, Conn, Input, Result, Server, Service, Upgrade};

const MAX_LINE: usize = 64 << 10;
const MAX_NAME: usize = 64;
const ROOM: &str = "room";

struct Chat;

#[derive(serde::Serialize, serde::Deserialize)]
struct Member {
    name: String,
}

impl Service for Chat {
    type Session = Member;
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Member> {
        conn.subscribe(ROOM)?;
        Ok(Member {
            name: format!("guest-{}", conn.id()),
        })
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, member: &mut Member, input: &mut Input) -> Result {
        let line = input
            .line(MAX_LINE)
            .inspect_err(|_| writeln!(conn, "* a line has at most {MAX_LINE} bytes"))?;
        line.map_or(Ok(()), |line| member.say(conn, line))
    }

    /// A last line counts without its line feed too.
    fn on_eof(&mut self, conn: &mut Conn<Self>, member: &mut Member, rest: &mut Input) -> Result {
        if !rest.peek().is_empty() {
            member.say(conn, rest.take_all())?;
        }
        conn.close();
        Ok(())
    }
}

impl Member {
    fn say(&mut self, conn: &mut Conn<Chat>, line: &[u8]) -> Result {
        let text = String::from_utf8_lossy(line)
            .replace('\t', " ")
            .replace(is_control, "");
        let (word, rest) = text.split_once(' ').unwrap_or((&text, ""));
        if word != "/nick" {
            conn.publish_to_others(ROOM, format!("{}: {text}\n", self.name))?;
        } else if (1..=MAX_NAME).contains(&rest.trim().chars().count()) {
            self.name = rest.trim().into();
        } else {
            writeln!(conn, "* usage: /nick NAME, with 1 to {MAX_NAME} characters");
        }
        Ok(())
    }
}

/// Also Unicode's own line breaks and direction overrides, with which a line could pose as another's.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(|_worker| Ok(Chat))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use coreloop::testing::{Status, TestServer};
    use std::time::Duration;

    fn rooms() -> impl Iterator<Item = TestServer<Chat>> {
        (0..50).map(|seed| TestServer::with_seed(seed, Config::default(), |_| Ok(Chat)).unwrap())
    }

    #[test]
    fn lines_reach_everybody_else_in_order() {
        for server in rooms() {
            let [ann, bob, cy] = [(); 3].map(|()| server.connect());
            ann.send("/nick ann\no\u{2028}ne\ntw\u{202e}o");
            ann.shutdown_write();
            assert_eq!(ann.read_text(), "");
            assert_eq!(bob.read_text(), "ann: one\nann: two\n");
            assert_eq!(cy.read_text(), "ann: one\nann: two\n");
        }
    }

    #[test]
    fn a_name_and_half_a_line_outlast_an_upgrade() {
        for server in rooms() {
            let [ann, bob] = [(); 2].map(|()| server.connect());
            ann.send("/nick ann\none\ntw");
            server
                .upgrade("threads = 1".parse().unwrap(), |_| Ok(Chat))
                .unwrap();
            ann.send("o\n");
            assert_eq!(bob.read_text(), "ann: one\nann: two\n");
        }
    }

    #[test]
    fn a_member_who_hangs_holds_nobody_up_and_is_dropped() {
        for server in rooms().take(10) {
            let [ann, bob, hung] = [(); 3].map(|()| server.connect());
            hung.stop_reading();
            ann.send(format!("{}\n", "x".repeat(1000)).repeat(300));
            assert_eq!(bob.read_text().lines().count(), 300);
            server.advance(Duration::from_secs(61));
            assert_eq!([bob.status(), hung.status()], [Status::Open, Status::Reset]);
        }
    }
}
