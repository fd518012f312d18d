//! Stopping all workers between two callbacks, and having them take steps together.
//!
//! A parked worker waits for orders instead of events. So no input, timer or post can change what has
//! been saved, or act on what has been restored.

use crate::error::Result;
use crate::worker::state::{WorkerDriver, WorkerHandle, WorkerLoop};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// How long a worker gets to finish its callback and park, while the others wait for it.
const TIME_TO_PARK: Duration = Duration::from_secs(5);

pub(crate) trait Step<R>:
    Fn(&mut WorkerDriver, &mut WorkerLoop) -> R + Send + Sync + 'static
{
}

impl<R, F: Fn(&mut WorkerDriver, &mut WorkerLoop) -> R + Send + Sync + 'static> Step<R> for F {}

/// A server's workers: threads, or those of a test server.
pub(crate) trait Workers {
    /// Parks the workers unless they are parked, and has each take a step. Returns their results by index.
    fn each<R: Send + 'static>(&mut self, step: impl Step<R>) -> Result<Vec<R>>;

    /// Has each take a last step, without waiting for that, and lets them go on.
    fn release(&mut self, step: impl Step<()>);

    /// Lets workers that serve run for a while.
    fn run_for(&mut self, time: Duration);

    /// Has workers that are starting build the services which they have left for later.
    fn build_services(&mut self) -> Result;
}

type OneStep = Box<dyn FnOnce(&mut WorkerDriver, &mut WorkerLoop) + Send>;

pub(crate) enum Order {
    Take(OneStep),
    GoOn,
}

/// Parks the calling worker. False if the thread that gives the orders has given up.
pub(crate) fn park(
    driver: &mut WorkerDriver,
    lp: &mut WorkerLoop,
    orders: &mpsc::Receiver<Order>,
) -> bool {
    loop {
        driver.context(lp).state.stats.rest(); // A parked worker is not stalled.
        let order = orders.recv();
        lp.update_now();
        match order {
            Ok(Order::Take(step)) => step(driver, lp),
            last => return last.is_ok(),
        }
    }
}

pub(crate) struct Threads {
    handles: Arc<[WorkerHandle]>,
    /// Empty while the workers run.
    orders: Vec<mpsc::Sender<Order>>,
    timeout: Duration,
}

impl Threads {
    /// For workers that serve. Each step may take as long as `timeout`.
    pub(crate) fn serving(handles: Arc<[WorkerHandle]>, timeout: Option<Duration>) -> Self {
        Self {
            handles,
            orders: Vec::new(),
            timeout: timeout.unwrap_or(Duration::MAX),
        }
    }

    /// For workers that have yet to start, and that will park with the receivers of `orders`.
    pub(crate) fn starting(orders: Vec<mpsc::Sender<Order>>) -> Self {
        Self {
            handles: Arc::default(),
            orders,
            timeout: Duration::MAX,
        }
    }

    /// A timer runs outside of the mailbox's phase, so a parked worker can still deliver its posts.
    fn ask_to_park(&mut self) {
        let ask = |handle: &WorkerHandle| {
            let (sender, orders) = mpsc::channel();
            // A worker that refuses this has stopped, which the first step finds out.
            let _ = handle.unlimited().after(Duration::ZERO, move |driver, lp| {
                park(driver, lp, &orders);
            });
            sender
        };
        self.orders = self.handles.iter().map(ask).collect();
    }

    fn order<R: Send + 'static>(&mut self, step: impl Step<R>) -> Vec<mpsc::Receiver<R>> {
        if self.orders.is_empty() {
            self.ask_to_park();
        }
        let step = Arc::new(step);
        let order = |orders: &mpsc::Sender<Order>| {
            let (step, (answer, result)) = (step.clone(), mpsc::channel());
            let _ = orders.send(Order::Take(Box::new(move |driver, lp| {
                _ = answer.send(step(driver, lp))
            })));
            result
        };
        self.orders.iter().map(order).collect()
    }

    /// Waits until the workers that are starting have parked, and fails if a factory has.
    pub(crate) fn await_services(&mut self) -> Result {
        let failures = self.each(|driver, lp| driver.context(lp).state.upgrade.failure.take())?;
        failures.into_iter().flatten().next().map_or(Ok(()), Err)
    }

    /// For the steps after the commit, which cannot be given up.
    pub(crate) fn lift_timeout(&mut self) {
        self.timeout = Duration::MAX;
    }

    fn go_on(&self) {
        (self.orders.iter()).for_each(|orders| _ = orders.send(Order::GoOn));
    }
}

impl Workers for Threads {
    fn each<R: Send + 'static>(&mut self, step: impl Step<R>) -> Result<Vec<R>> {
        let (start, timeout) = match self.orders.is_empty() {
            true => (Instant::now(), self.timeout.min(TIME_TO_PARK)),
            false => (Instant::now(), self.timeout),
        };
        let wait = |(worker, result): (usize, mpsc::Receiver<R>)| {
            let result = result.recv_timeout(timeout.saturating_sub(start.elapsed()));
            result.map_err(|error| match error {
                mpsc::RecvTimeoutError::Timeout => {
                    format!("worker-{worker} has not answered for {timeout:?}").into()
                }
                mpsc::RecvTimeoutError::Disconnected => format!("worker-{worker} has ended").into(),
            })
        };
        self.order(step).into_iter().enumerate().map(wait).collect()
    }

    fn release(&mut self, step: impl Step<()>) {
        self.order(step);
        self.run_for(Duration::ZERO);
    }

    fn run_for(&mut self, time: Duration) {
        self.go_on();
        self.orders.clear();
        thread::sleep(time);
    }

    fn build_services(&mut self) -> Result {
        self.go_on();
        self.await_services()
    }
}
