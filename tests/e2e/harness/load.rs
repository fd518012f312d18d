//! Clients that keep asking while a test does something to their server.

use super::{TIMEOUT, millis, wait_until};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Instant;

#[derive(Default)]
pub(crate) struct Load {
    is_over: Arc<AtomicBool>,
    clients: Vec<(Arc<AtomicUsize>, JoinHandle<()>)>,
}

impl Load {
    /// Adds a thread that repeats `request`, which panics if it fails.
    pub(crate) fn with(mut self, mut request: impl FnMut() + Send + 'static) -> Self {
        let (is_over, count) = (self.is_over.clone(), Arc::<AtomicUsize>::default());
        let (counted, start) = (count.clone(), Instant::now());
        let client = thread::spawn(move || {
            while !is_over.load(Relaxed) && start.elapsed() < 4 * TIMEOUT {
                request();
                counted.fetch_add(1, Relaxed);
                thread::sleep(millis(1) / 2); // Closed connections keep their ports for a minute.
            }
        });
        self.clients.push((count, client));
        self
    }

    /// Waits until each client has been served a few times more.
    #[track_caller]
    pub(crate) fn progress(&self) {
        for (count, client) in &self.clients {
            let goal = count.load(Relaxed) + 3;
            wait_until("more requests", || {
                assert!(!client.is_finished(), "a client has failed");
                count.load(Relaxed) >= goal
            });
        }
    }

    /// Expects that no request has failed.
    #[track_caller]
    pub(crate) fn finish(mut self) {
        self.progress();
        self.is_over.store(true, Relaxed);
        for (_, client) in self.clients.drain(..) {
            assert!(client.join().is_ok(), "a client has failed");
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
