//! Each feature through each interface: callbacks, tasks and `Handle`.

use std::iter;
use std::rc::Rc;
use std::time::Duration;

use coreloop::{Result, Worker, task};

use super::service::Style::{self, AsyncEcho, Callback, Echo, Move, Task, Thread, Udp};
use super::service::{Features, Job, ROOM, Work, check};
use crate::load::{KIB, Size};

const NOW: Duration = Duration::ZERO;

/// What the server's CPU time is divided by.
#[derive(Clone, Copy, PartialEq)]
pub enum Per {
    Use,
    /// For a feature whose one use reaches every worker.
    Worker,
    /// For a feature that publishes.
    Delivery,
    /// Each request has a new connection.
    Connection,
}

#[derive(Clone, Copy)]
pub struct Case {
    name: &'static str,
    pub per: Per,
    pub work: Work,
}

/// The uses of the feature for each request, and the bytes of that.
type Shapes = &'static [(usize, usize)];
const ONE: Shapes = &[(1, 64)];
const MANY: Shapes = &[(256, 64)];
const COUNTS: Shapes = &[(1, 64), (256, 64)];
const JOBS: Shapes = &[(1, 64), (32, 64)];
const SIZES: Shapes = &[(1, 64), (1, 16 * KIB)];
const MESSAGES: Shapes = &[(1, 64), (64, 64), (1, 16 * KIB)];

#[rustfmt::skip]
#[expect(clippy::unit_arg, reason = "keeps the table short")]
const FEATURES: &[(&str, Per, Shapes, Style)] = &[
    ("echo-callback", Per::Use, SIZES, Echo),
    ("echo-task", Per::Use, SIZES, AsyncEcho),
    ("connect-callback", Per::Connection, ONE, Echo),
    ("connect-task", Per::Connection, ONE, AsyncEcho),
    ("udp-callback", Per::Use, &[(1, 64), (1, 1200)], Udp),
    ("move-callback", Per::Use, SIZES, Move),
    ("post-callback", Per::Use, COUNTS, Callback(|_, worker, job| {
        for _ in 0..job.count {
            worker.send(job.to, job.request.clone()).map_err(|refused| refused.why)?;
        }
        Ok(worker.post(job.to, |_, _| job.finish()).map_err(|refused| refused.why)?)
    })),
    ("post-handle", Per::Use, COUNTS, Thread(|handles, job| {
        let handle = &handles[job.to];
        for _ in 0..job.count {
            handle.send(job.request.clone()).map_err(|refused| refused.why)?;
        }
        Ok(handle.post(|_, _| job.finish()).map_err(|refused| refused.why)?)
    })),
    ("ask-task", Per::Use, JOBS, Task(|job| Box::pin(async move {
        for _ in 0..job.count {
            let index = task::ask(job.to, |_: &mut Features, worker| worker.index()).await?;
            assert_eq!(index, job.to);
        }
        Ok(job)
    }))),
    ("broadcast-callback", Per::Worker, JOBS, Callback(|_, worker, job| {
        (0..job.count).try_for_each(|_| worker.broadcast(|| job.request.clone()))?;
        Ok(worker.post(job.to, |_, _| job.finish()).map_err(|refused| refused.why)?)
    })),
    ("broadcast-handle", Per::Worker, JOBS, Thread(|handles, job| {
        (0..job.count).try_for_each(|_| handles[0].broadcast(|| job.request.clone()))?;
        Ok(handles[job.to].post(|_, _| job.finish()).map_err(|refused| refused.why)?)
    })),
    ("gather-callback", Per::Worker, JOBS, Callback(|_, worker, job| {
        for job in shares(job) {
            worker.gather(|_, worker| worker.index(), |_, worker, indices| {
                assert!(indices.is_ok_and(|all| all.into_iter().eq(0..worker.count())));
                finish_if_last(job);
            });
        }
        Ok(())
    })),
    ("publish-callback", Per::Delivery, MESSAGES, Callback(|_, worker, job| {
        (0..job.count).try_for_each(|_| Ok(_ = worker.publish(ROOM, job.request.clone())?))
    })),
    ("publish-task", Per::Delivery, MESSAGES, Task(|job| Box::pin(async move {
        for _ in 0..job.count {
            task::publish(ROOM, job.request.clone()).await?;
        }
        Ok(job)
    }))),
    ("publish-handle", Per::Delivery, MESSAGES, Thread(|handles, job| {
        (0..job.count).try_for_each(|_| Ok(_ = handles[0].publish(ROOM, job.request.clone())?))
    })),
    ("timer-callback", Per::Use, COUNTS, Callback(|_, worker, job| {
        shares(job).for_each(|job| _ = worker.after(NOW, |_, _| finish_if_last(job)));
        Ok(())
    })),
    ("timer-task", Per::Use, JOBS, Task(|job| Box::pin(async move {
        for _ in 0..job.count {
            task::sleep(NOW).await;
        }
        Ok(job)
    }))),
    ("timer-handle", Per::Use, COUNTS, Thread(|handles, job| {
        let handle = &handles[job.to];
        for _ in 1..job.count {
            handle.after(NOW, |_, _| ()).map_err(|refused| refused.why)?;
        }
        Ok(_ = handle.after(NOW, |_, _| job.finish()).map_err(|refused| refused.why)?)
    })),
    ("blocking-callback", Per::Use, JOBS, Callback(|_, worker, job| {
        for job in shares(job) {
            worker.spawn_blocking(|| (), |_, _, result| {
                check(result.map_err(Into::into));
                finish_if_last(job);
            });
        }
        Ok(())
    })),
    ("blocking-task", Per::Use, JOBS, Task(|job| Box::pin(async move {
        for result in Vec::from_iter((0..job.count).map(|_| task::spawn_blocking(|| ()))) {
            result.await?;
        }
        Ok(job)
    }))),
    ("log-callback", Per::Use, JOBS, Callback(|_, _, job| Ok(log(job).finish()))),
    ("log-task", Per::Use, JOBS, Task(|job| Box::pin(async { Ok(log(job)) }))),
    ("metric-callback", Per::Use, MANY, Callback(count)),
    ("snapshot-handle", Per::Worker, ONE, Thread(|handles, job| {
        assert!(handles[0].metrics().samples().next().is_some());
        Ok(job.finish())
    })),
];

pub fn all() -> impl Iterator<Item = Case> {
    FEATURES.iter().flat_map(|&(name, per, shapes, style)| {
        shapes.iter().map(move |&(count, size)| {
            let publishes = per == Per::Delivery;
            let work = Work {
                style,
                count,
                size,
                publishes,
            };
            Case { name, per, work }
        })
    })
}

impl Case {
    /// Such as `post-handle-256x64B`.
    pub fn name(&self) -> String {
        format!("{}-{}x{}", self.name, self.work.count, Size(self.work.size))
    }
}

/// A reference to the job for each use of the feature.
fn shares(job: Job) -> impl Iterator<Item = Rc<Job>> {
    let count = job.count;
    iter::repeat_n(Rc::new(job), count)
}

fn finish_if_last(share: Rc<Job>) {
    if let Some(job) = Rc::into_inner(share) {
        job.finish();
    }
}

fn log(job: Job) -> Job {
    (0..job.count).for_each(|line| tracing::info!(line, to = job.to, "request"));
    job
}

fn count(features: &mut Features, _: &mut Worker<Features>, job: Job) -> Result {
    for value in 0..job.count {
        features.counter.add(1);
        features.histogram.observe(value as f64);
    }
    job.finish();
    Ok(())
}
