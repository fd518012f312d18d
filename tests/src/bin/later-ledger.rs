//! A later release of the program `ledger`, whose session has lost two fields and gained one.

use coreloop::{Config, Conn, Input, Result, Server, Service, Upgrade};

struct Later;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Account {
    #[serde(default)]
    lines: u64,
    name: String,
}

impl Service for Later {
    type Session = Account;
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<Account> {
        Ok(Account::default())
    }

    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        account: &mut Account,
        input: &mut Input,
    ) -> Result {
        if let Some(line) = input.line(80)? {
            account.lines += 1;
            writeln!(
                conn,
                "{} {}: {}",
                account.name,
                account.lines,
                line.escape_ascii()
            );
        }
        Ok(())
    }
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(|_| Ok(Later))?)
}
