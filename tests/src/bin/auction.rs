//! An auction house.

use coreloop::metrics::Counter;
use coreloop::{Config, Conn, Input, Result, Server, Service, Worker};
use coreloop::{Persist, Saver, Upgrade};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

const LOTS: [&str; 3] = ["clock", "lamp", "vase"];

struct House {
    /// The best bid for each lot.
    best: HashMap<String, Bid>,
    accepted: Counter,
}

#[derive(Clone, Serialize, Deserialize)]
struct Bid {
    name: String,
    amount: u64,
}

/// What the house knows about one client.
#[derive(Serialize, Deserialize)]
struct Bidder {
    name: String,
}

impl House {
    /// The factory, which runs once on each worker.
    fn new(worker: &mut Worker<Self>) -> Result<Self> {
        let metrics = worker.registrar();
        Ok(Self {
            best: HashMap::new(),
            accepted: metrics.counter("auction_bids_total", "Bids accepted", &[])?,
        })
    }

    /// Records the bid if it is the best so far, and returns the answer for the bidder.
    fn bid(&mut self, worker: &mut Worker<Self>, lot: String, bid: Bid) -> String {
        if let Some(best) = self.best.get(&lot).filter(|best| best.amount >= bid.amount) {
            return format!("too low: {} has bid {}\n", best.name, best.amount);
        }
        let news = format!("* {} bids {} for the {lot}\n", bid.name, bid.amount);
        if let Err(error) = worker.publish(&lot, news) {
            tracing::warn!(%error, lot, "cannot announce a bid");
        }
        self.best.insert(lot, bid);
        self.accepted.add(1);
        "accepted\n".into()
    }
}

impl Persist for House {
    type Item<'a> = (&'a str, Bid);

    fn save(&mut self, _: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
        for (lot, bid) in &self.best {
            saver.save(&(lot, bid.clone()))?;
        }
        Ok(())
    }

    fn owner(worker: &Worker<Self>, (lot, _): &(&str, Bid)) -> usize {
        worker.shard(lot)
    }

    fn restore(&mut self, _: &mut Worker<Self>, (lot, bid): (&str, Bid)) -> Result {
        self.best.insert(lot.into(), bid);
        Ok(())
    }
}

impl Service for House {
    type Session = Bidder;
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::ALL;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Bidder> {
        conn.write("welcome\n");
        let name = "anonymous".into();
        Ok(Bidder { name })
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, bidder: &mut Bidder, input: &mut Input) -> Result {
        let Some(line) = input.line(200)? else {
            return Ok(());
        };
        let words: Vec<&str> = str::from_utf8(line)?.split_whitespace().collect();
        match words[..] {
            ["NAME", name] => {
                bidder.name = name.into();
                writeln!(conn, "hello, {}", bidder.name);
            }
            ["BID", lot, amount] if LOTS.contains(&lot) => {
                let bid = Bid {
                    name: bidder.name.clone(),
                    amount: amount.parse()?,
                };
                let (lot, reply) = (lot.to_owned(), conn.defer());
                let mut worker = conn.worker();
                let posted = worker.post(worker.shard(&lot), |house, worker| {
                    reply.send(house.bid(worker, lot, bid));
                });
                posted.map_err(|refused| refused.why)?;
            }
            ["WATCH", lot] if LOTS.contains(&lot) => {
                conn.subscribe(lot)?;
                writeln!(conn, "watching the {lot}");
            }
            ["LOTS"] => writeln!(conn, "{}", LOTS.join(" ")),
            _ => conn.write("unknown command\n"),
        }
        Ok(())
    }
}

#[test]
fn a_lower_bid_is_refused_on_any_worker() -> Result {
    use coreloop::testing::TestServer;
    for seed in 0..100 {
        let config = "threads = 2".parse()?;
        let server = TestServer::with_seed(seed, config, House::new)?;
        let (ann, bob) = (server.connect(), server.connect());
        ann.send("NAME ann\nBID vase 100\n");
        assert_eq!(ann.read_text(), "welcome\nhello, ann\naccepted\n");
        bob.send("BID vase 50\n");
        assert_eq!(bob.read_text(), "welcome\ntoo low: ann has bid 100\n");
    }
    Ok(())
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(House::new)?)
}
