//! New addresses for the listeners of a lower layer, as `--listen` gives them.

use std::mem::discriminant;

use super::listeners::{Located, address_text, name_text};
use crate::error::{Error, quote};
use crate::settings::Listen;
use crate::spelling::{find, one_of, suggest};
use crate::target::Target;
use crate::tree::Node;

/// Gives each name that `node` mentions its new addresses. The other names keep theirs.
pub(super) fn move_addresses(old: &[Listen], node: &Node) -> Result<Vec<Located>, Error> {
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
        let old = Located {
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
        inherit(new, &replaced)?;
    }
    for old in &replaced {
        check_nothing_is_lost(old, &moved)?;
    }
    all.extend(moved);
    all.sort_by_key(|new| names.iter().position(|name| *name == new.listener.name));
    Ok(all)
}

/// Reads `NAME=ADDRESS`, or just `ADDRESS` where there is at most one name.
fn from_address(item: &Node, names: &[&str]) -> Result<Located, Error> {
    let text = address_text(item)?;
    // A path may contain "=".
    let Some((name, address)) = text.split_once('=').filter(|_| !Target::is_unix(&text)) else {
        return match names {
            [] => Located::new(&Listen::default().name, &text, item),
            [only] => Located::new(only, &text, item),
            _ => Err(item.error(format_args!(
                "{} does not say which listener it is for; write NAME=ADDRESS, where NAME is {}",
                quote(&text),
                one_of(names),
            ))),
        };
    };
    if names.is_empty() {
        return Located::new(&name_text(&item.with(name))?, address.trim(), item);
    }
    let known = find(name, names).ok_or_else(|| {
        let cure = suggest(name, names);
        item.error(format_args!("no listener is named {}; {cure}", quote(name)))
    })?;
    Located::new(known, address.trim(), item)
}

/// Takes `tls`, `mode` and `proxy_protocol` from the namesakes that are most like `new`, if those agree.
fn inherit(new: &mut Located, replaced: &[Located]) -> Result<(), Error> {
    let likeness = |old: &Located| {
        let same_transport = discriminant(&old.target) == discriminant(&new.target);
        (old.target.clashes_with(&new.target), same_transport)
    };
    let mut sources: Vec<_> = replaced.iter().filter(|old| same_name(old, new)).collect();
    let best = sources.iter().map(|old| likeness(old)).max();
    sources.retain(|old| Some(likeness(old)) == best);

    let has_file = new.target.file().is_some();
    let mut options = (sources.iter()).map(|Located { listener, .. }| {
        (
            &listener.tls,
            listener.mode.filter(|_| has_file),
            listener.proxy_protocol,
        )
    });
    let Some((tls, mode, proxy_protocol)) = options.next() else {
        return Ok(());
    };
    if options.any(|other| other != (tls, mode, proxy_protocol)) {
        return Err(new.error(
            "replaces listeners that differ in tls, mode or proxy_protocol; give them different names in the file",
        ));
    }
    if tls.is_some() && matches!(new.target, Target::Udp(_)) {
        return Err(new.error("cannot keep the listener's tls; list it in the file instead"));
    }
    new.listener.tls.clone_from(tls);
    new.listener.mode = mode;
    new.listener.proxy_protocol = proxy_protocol && !matches!(new.target, Target::Udp(_));
    Ok(())
}

fn check_nothing_is_lost(old: &Located, moved: &[Located]) -> Result<(), Error> {
    let Listen { tls, mode, .. } = &old.listener;
    let heirs = || moved.iter().filter(|new| same_name(new, old));
    let lost = if tls.is_some() && !heirs().any(|new| new.listener.tls == *tls) {
        "tls"
    } else if mode.is_some() && !heirs().any(|new| new.listener.mode == *mode) {
        "mode"
    } else {
        return Ok(());
    };
    Err(old.error(&format!(
        "has {lost} settings that no new address would keep; list it too, or change it in the file"
    )))
}

fn same_name(a: &Located, b: &Located) -> bool {
    a.listener.name == b.listener.name
}
