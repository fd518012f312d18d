use coreloop_config::Listen;

/// Stands for the listeners of one name. Compare the id from
/// [`Worker::listener`](crate::Worker::listener) with a connection's, to tell where a client came in.
///
/// ```
/// # use doctest::*;
/// # let server = server_with("listen = [{ address = '127.0.0.1:1' }, { name = 'ops', address = '127.0.0.1:2' }]");
/// let _operator = server.connect_to("ops", None);
/// server.with(0, |_, worker| -> Result {
///     let (ops, id) = (worker.listener("ops")?, worker.connections()[0]);
///     assert_eq!(worker.stream(id)?.listener(), Some(ops));
///     Ok(())
/// })?;
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(u16);

impl ListenerId {
    /// For outbound sockets. The settings allow 256 listeners, so this equals none of theirs.
    pub(crate) const NONE: Self = Self(u16::MAX);

    /// The position of the first `[[listen]]` table with its name.
    pub(crate) fn first_index(self) -> u16 {
        self.0
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn from_first_index(index: u16) -> Self {
        Self(index)
    }

    pub(crate) fn find(listen: &[Listen], name: &str) -> Option<Self> {
        listen
            .iter()
            .position(|listen| listen.name == name)
            .map(|first| Self(first as u16))
    }

    pub(crate) fn of(listen: &[Listen], index: usize) -> Self {
        Self::find(listen, &listen[index].name).expect("the name is from this list")
    }
}
