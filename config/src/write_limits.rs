//! The one rule that spans two keys: `write_high_water` is at most `max_write_buffer`.

use crate::error::{Error, Place, quote};
use crate::keys::limits::LIMITS;
use crate::listen::Listeners;
use crate::settings::{Config, Limits, Listen};
use crate::tree::Node;
use crate::value::{Kind, Size};

const LOW: &str = "limits.write_high_water";
const HIGH: &str = "limits.max_write_buffer";

/// Checks the server-wide limits, and each listener's effective ones.
/// `history` has the values that were set, oldest first, and gives the error its place.
pub(crate) fn check(config: &Config, history: &[Node]) -> Result<(), Error> {
    if let Some(problem) = problem(&config.limits) {
        let last = (history.iter()).rfind(|node| [LOW, HIGH].contains(&node.key.as_str()));
        return Err(last.map_or(&Place::Code, |node| &node.place).error(problem));
    }
    for listener in &config.listen {
        if let Some(problem) = problem(&config.limits_of(listener)) {
            let place = place_of_overrides(listener, history).unwrap_or(Place::Code);
            let address = quote(&listener.address);
            return Err(place.error(format_args!("for the listener on {address}, {problem}")));
        }
    }
    Ok(())
}

fn problem(limits: &Limits) -> Option<String> {
    (limits.write_high_water > limits.max_write_buffer).then(|| {
        format!(
            "{LOW} ({}) exceeds {HIGH} ({}); lower the first or raise the second",
            Size.print(&limits.write_high_water),
            Size.print(&limits.max_write_buffer),
        )
    })
}

/// Finds the listener's table by its limits, because a flag may have changed its address.
fn place_of_overrides(listener: &Listen, history: &[Node]) -> Option<Place> {
    let tables = history.iter().find(|node| node.key == Listeners::KEY)?;
    let listeners = Listeners.parse(tables).ok()?;
    let index = (listeners.iter()).position(|other| other.limits == listener.limits)?;
    let tables = tables.items();
    let limits = tables.get(index)?.field(LIMITS)?;
    let mut keys = ["write_high_water", "max_write_buffer"].into_iter();
    Some(keys.find_map(|key| limits.field(key))?.place.clone())
}
