//! A run of a service's items: each one's length in four bytes, and then the item.

use super::records;
use crate::error::Result;
use serde::Serialize;

/// A run is sent once it has this many bytes, so that each can be freed as soon as it is restored.
pub(crate) const FULL: usize = 256 << 10;

/// Adds an item. After an error the run is as it was.
pub(crate) fn push(run: &mut Vec<u8>, item: &impl Serialize) -> Result {
    let start = run.len();
    run.extend([0; 4]);
    let len = records::encode(item, run).and_then(|()| {
        u32::try_from(run.len() - start - 4).map_err(|_| "an item has more than 4 GiB".into())
    });
    let len = len.inspect_err(|_| run.truncate(start))?;
    run[start..start + 4].copy_from_slice(&len.to_be_bytes());
    Ok(())
}

/// Adds an item that [`take`] has returned.
pub(crate) fn push_encoded(run: &mut Vec<u8>, item: &[u8]) {
    run.extend((item.len() as u32).to_be_bytes());
    run.extend_from_slice(item);
}

/// Takes the first item of a run that is not empty.
pub(crate) fn take<'a>(run: &mut &'a [u8]) -> Result<&'a [u8]> {
    let split = run
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u32::from_be_bytes(*len) as usize));
    let item;
    (item, *run) = split.ok_or("an item is cut short")?;
    Ok(item)
}
