//! The server of the features' cases, which does a feature's work before it echoes each request.

use std::sync::mpsc::{self, Sender};

use coreloop::config::Listen;
use coreloop::metrics::{Counter, Histogram};
use coreloop::task::{AsyncConn, AsyncService};
use coreloop::{Bytes, Conn, Handle, Input, Reply, Result, Server, Service, Worker};
use futures_util::future::LocalBoxFuture;

use crate::harness::runner::{self, or_exit};
use crate::servers::ANY_PORT;
use crate::servers::coreloop::{Echo, server};

/// The topic to which every client of a feature that publishes is subscribed.
pub const ROOM: &str = "room";

/// How a server treats a request.
#[derive(Clone, Copy)]
pub enum Style {
    Echo,
    AsyncEcho,
    Udp,
    /// Echoes, and moves the connection to the next worker.
    Move,
    Callback(fn(&mut Features, &mut Worker<Features>, Job) -> Result),
    /// Spawns a task, which gives the job back when it is done.
    Task(fn(Job) -> LocalBoxFuture<'static, Result<Job>>),
    /// Passes the job to a plain thread, which has each worker's handle.
    Thread(fn(&[Handle<Features>], Job) -> Result),
}

/// The work for one request.
pub struct Job {
    /// How often to use the feature.
    pub count: usize,
    /// The worker to address. Each request of a worker has the next one.
    pub to: usize,
    pub request: Bytes,
    /// Absent if the request is to be published, and so reaches its sender in that way.
    reply: Option<Reply>,
}

impl Job {
    /// Echoes the request.
    pub fn finish(self) {
        if let Some(reply) = self.reply {
            reply.send(self.request);
        }
    }
}

/// What a server is to do.
#[derive(Clone, Copy)]
pub struct Work {
    pub style: Style,
    pub count: usize,
    /// Bytes per request.
    pub size: usize,
    /// A connection's first request is echoed, and subscribes it. The style must publish the others.
    pub publishes: bool,
}

pub struct Features {
    pub counter: Counter,
    pub histogram: Histogram,
    work: Work,
    next: usize,
    thread: Sender<Job>,
}

/// Runs until the process is killed.
pub fn serve(work: Work, workers: usize) -> anyhow::Result<()> {
    let mut config = runner::config(workers);
    config.log.file = Some("/dev/null".into());
    coreloop::install_log(&config.log)?;
    let listen = |address: &str| server(config.clone(), Listen::new("main", address));
    match work.style {
        Style::Echo => run(listen(ANY_PORT), |_| Ok(Echo::<_, false>(|_| ())), |_| ()),
        Style::AsyncEcho => run(listen(ANY_PORT), |_| Ok(AsyncService::new(echo)), |_| ()),
        Style::Udp => {
            let server = listen(&format!("udp:{ANY_PORT}"));
            run(server, |_| Ok(Echo::<_, false>(|_| ())), |_| ())
        }
        _ => {
            let (thread, jobs) = mpsc::channel();
            let make = move |worker: &mut Worker<Features>| Features::new(worker, work, &thread);
            run(listen(ANY_PORT), make, |handles| {
                let handles = Vec::from_iter(handles.iter().map(Handle::waiting));
                if let Style::Thread(work) = work.style {
                    jobs.iter().for_each(|job| check(work(&handles, job)));
                }
            })
        }
    }
}

fn run<S: Service>(
    server: Server,
    make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    on_main_thread: impl FnOnce(&[Handle<S>]),
) -> anyhow::Result<()> {
    let running = server.start(make)?;
    eprintln!("listen={}", running.address());
    on_main_thread(running.workers());
    Ok(running.join()?)
}

async fn echo(mut conn: AsyncConn) -> Result {
    loop {
        let request = conn.chunk().await?;
        conn.write(request);
    }
}

/// Ends the process with the error, which the log would swallow.
pub fn check<T>(result: Result<T>) -> T {
    or_exit(result.map_err(|error| anyhow::anyhow!("{error}")))
}

impl Features {
    fn new(worker: &mut Worker<Self>, work: Work, thread: &Sender<Job>) -> Result<Self> {
        let bounds = [1.0, 10.0, 100.0];
        Ok(Self {
            counter: worker.registrar().counter("uses_total", "Uses.", &[])?,
            histogram: (worker.registrar()).histogram("sizes", "Sizes.", &[], &bounds)?,
            work,
            next: worker.index(),
            thread: thread.clone(),
        })
    }
}

impl Service for Features {
    type Session = ();
    type Event = Bytes;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(request) = input.take(self.work.size) else {
            return Ok(());
        };
        let (index, workers) = (conn.worker().index(), conn.worker().count());
        if let Style::Move = self.work.style {
            conn.write(request);
            return Ok(conn.move_to((index + 1) % workers)?);
        }
        if self.work.publishes && conn.subscriptions().len() == 0 {
            conn.subscribe(ROOM)?;
            conn.write(request);
            return Ok(());
        }
        self.next = (self.next + 1) % workers;
        let job = Job {
            count: self.work.count,
            to: self.next,
            request: Bytes::copy_from_slice(request),
            reply: (!self.work.publishes).then(|| conn.defer()),
        };
        match self.work.style {
            Style::Callback(work) => check(work(self, &mut conn.worker(), job)),
            Style::Task(work) => drop((conn.worker()).spawn(async move {
                check(work(job).await).finish();
            })?),
            _ => self.thread.send(job).map_err(|_| "the thread has ended")?,
        }
        Ok(())
    }
}
