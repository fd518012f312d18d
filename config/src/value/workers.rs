//! How many workers run, and on which cores.

use super::kind::Kind;
use super::number::within;
use crate::error::Error;
use crate::settings::{Pin, Threads};
use crate::tree::{Node, Value};

/// The size of glibc's CPU mask.
const MAX_CORES: usize = 1024;

/// `"auto"` or a number of workers.
pub(crate) struct ThreadCount;

impl Kind<Threads> for ThreadCount {
    fn parse(&self, node: &Node) -> Result<Threads, Error> {
        if node.is("auto") {
            return Ok(Threads::Auto);
        }
        within(node, 1..=MAX_CORES)
            .map(Threads::Count)
            .ok_or_else(|| node.expected(format!(r#""auto" or a number from 1 to {MAX_CORES}"#)))
    }

    fn print(&self, threads: &Threads) -> Value {
        match *threads {
            Threads::Auto => "auto".into(),
            Threads::Count(count) => count.into(),
        }
    }
}

/// `"auto"`, a boolean or a list of cores.
pub(crate) struct Pinning;

impl Kind<Pin> for Pinning {
    fn parse(&self, node: &Node) -> Result<Pin, Error> {
        if node.is("auto") {
            return Ok(Pin::Auto);
        }
        if let Some(on) = node.bool() {
            return Ok(if on { Pin::On } else { Pin::Off });
        }
        // A lone number is refused: 1 may mean "yes", "one core" or "core 1".
        let items = node.items();
        if node.integer().is_some() || items.first().and_then(Node::integer).is_none() {
            return Err(node.expected(r#""auto", true, false or a list of cores, such as [2, 3]"#));
        }
        let core = |item| {
            within(item, ..MAX_CORES)
                .ok_or_else(|| item.expected(format!("a core from 0 to {}", MAX_CORES - 1)))
        };
        let cores: Result<_, _> = items.iter().map(core).collect();
        cores.map(Pin::Cores)
    }

    fn print(&self, pin: &Pin) -> Value {
        match pin {
            Pin::Auto => "auto".into(),
            Pin::On => Value::Bool(true),
            Pin::Off => Value::Bool(false),
            Pin::Cores(ids) => {
                Value::List(ids.iter().map(|&id| Node::from_code("pin", id)).collect())
            }
        }
    }
}
