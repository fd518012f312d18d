//! New addresses for the listeners of a lower layer, as `--listen` gives them.

use std::mem::discriminant;

use super::parsed::{ParsedListener, address_text, name_text};
use crate::error::{Error, quote};
use crate::settings::Listen;
use crate::spelling::{find, one_of, suggest};
use crate::target::Target;
use crate::tree::Node;

/// Gives each name that `node` mentions its new addresses. Other listeners keep their addresses.
pub(super) fn replace_addresses(old: &[Listen], node: &Node) -> Result<Vec<ParsedListener>, Error> {
    let mut names = Vec::new();
    for listener in old {
        if !names.contains(&listener.name.as_str()) {
            names.push(&listener.name);
        }
    }
    let items = node.items();
    if items.is_empty() {
        return Err(node.expected("an address (for no listeners, write listen = [] in the file)"));
    }
    let moved = items.iter().map(|item| from_address(item, &names));
    let mut moved = moved.collect::<Result<Vec<_>, _>>()?;

    let (mut all, mut replaced) = (Vec::new(), Vec::new());
    for listener in old {
        let old = ParsedListener {
            listener: listener.clone(),
            target: listener.address.parse()?,
            node: node.clone(),
        };
        if moved.iter().any(|new| same_name(new, &old)) {
            replaced.push(old);
        } else {
            all.push(old);
        }
    }
    for new in &mut moved {
        inherit_options(new, &replaced)?;
    }
    for old in &replaced {
        check_nothing_is_lost(old, &moved)?;
    }
    all.extend(moved);
    all.sort_by_key(|new| names.iter().position(|name| *name == new.listener.name));
    Ok(all)
}

/// Reads `NAME=ADDRESS`, or just `ADDRESS` where there is at most one name.
fn from_address(item: &Node, names: &[&str]) -> Result<ParsedListener, Error> {
    let text = address_text(item)?;
    // In a Unix socket's path, "=" is no separator.
    let Some((name, address)) = text.split_once('=').filter(|_| !Target::is_unix(&text)) else {
        return match names {
            [] => ParsedListener::new(&Listen::default().name, &text, item),
            [only] => ParsedListener::new(only, &text, item),
            _ => Err(item.error(format_args!(
                "{} does not say which listener it is for; write NAME=ADDRESS, where NAME is {}",
                quote(&text),
                one_of(names),
            ))),
        };
    };
    if names.is_empty() {
        return ParsedListener::new(&name_text(&item.with(name))?, address.trim(), item);
    }
    let known = find(name, names).ok_or_else(|| {
        let hint = suggest(name, names);
        item.error(format_args!("no listener is named {}; {hint}", quote(name)))
    })?;
    ParsedListener::new(known, address.trim(), item)
}

/// Gives `new` the options of the replaced listeners that have its name. Those with its address
/// count first, and then those with its transport.
fn inherit_options(new: &mut ParsedListener, replaced: &[ParsedListener]) -> Result<(), Error> {
    let similarity = |old: &ParsedListener| {
        let same_transport = discriminant(&old.target) == discriminant(&new.target);
        (old.target.clashes_with(&new.target), same_transport)
    };
    let mut sources: Vec<_> = replaced.iter().filter(|old| same_name(old, new)).collect();
    let best = sources.iter().map(|old| similarity(old)).max();
    sources.retain(|old| Some(similarity(old)) == best);

    let mut candidates = sources.iter().map(|old| Listen {
        address: new.listener.address.clone(),
        mode: old.listener.mode.filter(|_| new.target.file().is_some()),
        ..old.listener.clone()
    });
    let Some(mut listener) = candidates.next() else {
        return Ok(());
    };
    if candidates.any(|other| other != listener) {
        return Err(new.error(
            "replaces listeners that differ in tls, mode, proxy_protocol, priority, limits or timeouts; give them different names in the file",
        ));
    }
    if matches!(new.target, Target::Udp(_)) {
        if let Some(option) = first_lost_option(&listener, &[&new.listener]) {
            return Err(new.error(&format!(
                "cannot keep the listener's {option}; list it in the file instead"
            )));
        }
        listener.proxy_protocol = false;
    }
    new.listener = listener;
    Ok(())
}

fn check_nothing_is_lost(old: &ParsedListener, moved: &[ParsedListener]) -> Result<(), Error> {
    let replacements = moved.iter().filter(|new| same_name(new, old));
    let replacements: Vec<_> = replacements.map(|new| &new.listener).collect();
    match first_lost_option(&old.listener, &replacements) {
        Some(option) => Err(old.error(&format!(
            "has {option} settings that no new address would keep; list it too, or change it in the file"
        ))),
        None => Ok(()),
    }
}

/// The name of an option that is set in `old`, and that none of the `replacements` has.
fn first_lost_option(old: &Listen, replacements: &[&Listen]) -> Option<&'static str> {
    type IsEqual = fn(&Listen, &Listen) -> bool;
    let options: [(_, IsEqual); 5] = [
        ("tls", |a, b| a.tls == b.tls),
        ("mode", |a, b| a.mode == b.mode),
        ("priority", |a, b| a.priority == b.priority),
        ("limits", |a, b| a.limits == b.limits),
        ("timeouts", |a, b| a.timeouts == b.timeouts),
    ];
    options.into_iter().find_map(|(name, is_equal)| {
        let is_set = !is_equal(old, &Listen::default());
        let is_kept = replacements.iter().any(|new| is_equal(old, new));
        (is_set && !is_kept).then_some(name)
    })
}

fn same_name(a: &ParsedListener, b: &ParsedListener) -> bool {
    a.listener.name == b.listener.name
}
