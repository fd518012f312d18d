//! The `listen` key: `[[listen]]` tables, and the addresses that replace theirs.

mod list;
mod overrides;
mod parsed;
mod readdress;
mod tls;

pub(crate) use list::{Listeners, StreamAddress};
pub(crate) use tls::TlsTable;
