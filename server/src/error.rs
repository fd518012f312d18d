use std::{fmt, io};

/// What callbacks return. Any error converts into it with `?`.
pub type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Why a server could not start, or stopped other than on request.
///
/// Its `Debug` prints the same message as its `Display`, so it reads well when `main` returns it.
///
/// ```
/// # use doctest::*;
/// # let config = any_port();
/// let error = Server::new(config).start::<App>(|_| Err("no database".into())).unwrap_err();
/// assert!(matches!(error, Error::Worker { worker: 0, .. }));
/// assert_eq!(error.to_string(), "worker-0 failed: no database");
/// ```
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] coreloop_config::Error),
    /// The system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried, such as `listen on 127.0.0.1:7000`.
        action: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A worker's factory, `on_panic` or `on_stop` failed, or the worker died.
    #[error("worker-{worker} failed: {}", WithSources(&**cause))]
    #[non_exhaustive]
    Worker {
        /// Its index.
        worker: usize,
        /// What went wrong.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// A worker did not return from a callback when the server stopped, and was left behind.
    #[error("worker-{worker} is stuck in a callback, and was left behind")]
    #[non_exhaustive]
    Stuck {
        /// Its index. If several are stuck, the log names the others.
        worker: usize,
    },
}

impl Error {
    /// For `map_err`.
    pub(crate) fn cannot(action: impl fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action: action.to_string(),
            cause,
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Shows an error with its sources, since many libraries name the real cause only there.
pub(crate) struct WithSources<'a>(pub(crate) &'a dyn std::error::Error);

impl fmt::Display for WithSources<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = self.0.to_string();
        // The limit guards against an error that is its own source.
        for source in std::iter::successors(self.0.source(), |error| error.source()).take(16) {
            let cause = source.to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

/// Why work that ran elsewhere gave no value: a promise, a blocking job or a task.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// server.with(0, |_, worker| {
///     let promise = worker.promise(|app, _, answer: Result<u64, Dropped>| {
///         app.count += u64::from(answer == Err(Dropped::Abandoned));
///     });
///     drop(promise);
/// });
/// assert_eq!(server.with(0, |app, _| app.count), 1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Dropped {
    /// The promise was dropped, or the worker stopped first.
    #[error("a promise was dropped")]
    Abandoned,
    /// What was to make the value panicked.
    #[error("the work panicked")]
    Panicked,
    /// The work never began: the blocking pool or the serial queue was full, or an upgrade has saved
    /// the state of the service whose task asked for it.
    #[error("the blocking pool is full, or the service has been handed over")]
    Refused,
    /// The task was [aborted](crate::task::JoinHandle::abort).
    #[error("the task was aborted")]
    Aborted,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Wrapper(
        &'static str,
        #[source] Box<dyn std::error::Error + Send + Sync>,
    );

    #[test]
    fn a_workers_error_names_each_of_its_sources_once() {
        let inner = Wrapper("db error", "no such role".into());
        let cause = Wrapper("cannot connect: db error", inner.into()).into();
        assert_eq!(
            Error::Worker { worker: 1, cause }.to_string(),
            "worker-1 failed: cannot connect: db error: no such role"
        );
    }
}
