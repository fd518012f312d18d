use coreloop_config::Listen;

/// Stands for the listeners of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(u8);

impl ListenerId {
    /// The settings allow 256 listeners.
    pub(crate) fn find(listen: &[Listen], name: &str) -> Option<Self> {
        listen
            .iter()
            .position(|listen| listen.name == name)
            .map(|first| Self(first as u8))
    }

    pub(crate) fn of(listen: &[Listen], index: usize) -> Self {
        Self::find(listen, &listen[index].name).expect("the name is from this list")
    }
}
