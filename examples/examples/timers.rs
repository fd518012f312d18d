//! The bare loop: another thread sends it events, and sets, resets and cancels its timers.

use coreloop_loop::{Handle, Handler, Interval, Loop};
use std::error::Error;
use std::thread;
use std::time::Duration;

enum Job {
    Add(u32),
    Report,
}

struct Counter {
    sum: u32,
}

impl Handler for Counter {
    type Event = Job;

    fn on_event(&mut self, _: &mut Loop<Self>, job: Job) {
        match job {
            Job::Add(n) => self.sum += n,
            Job::Report => println!("the sum is {}", self.sum),
        }
    }
}

fn drive(handle: Handle<Counter>) -> Result<(), Box<dyn Error + Send + Sync>> {
    (1..=100).try_for_each(|n| handle.send(Job::Add(n)))?;
    handle.send(Job::Report)?;

    let never = handle.after(Duration::from_secs(60), |_, _| {
        println!("this is cancelled")
    })?;
    handle.cancel(never);

    handle.every(Interval::new(Duration::from_millis(20)).times(3), |_, _| {
        println!("tick")
    })?;
    let end = handle.after(Duration::from_secs(3600), |_, lp| lp.stop())?;
    Ok(handle.reset(end, Duration::from_millis(100))?)
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut lp = Loop::new()?;
    let handle = lp.handle();
    let driver = thread::spawn(move || drive(handle));
    lp.run(&mut Counter { sum: 0 })?;
    driver.join().expect("the driver panicked")
}
