//! One end of a relay's channel. Workers write to it themselves, and a thread reads it.
//!
//! The thread always reads, since each stream's window bounds what can come.

use super::frames::Frame;
use super::stream::Stream;
use crate::saved::records::{self, Close};
use crate::sys::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use serde_bytes::ByteBuf;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

const READ_SIZE: usize = 64 << 10;
/// How long an exit waits for the last frames to be written.
const LAST_FRAMES: Duration = Duration::from_secs(2);

pub(crate) enum Role {
    /// This end serves the connections.
    Service,
    /// This end has their sockets. The closure runs if the other process ends with streams open.
    Relay(Box<dyn Fn() + Send + Sync>),
}

pub(crate) struct RelayChannel {
    socket: OwnedFd,
    /// Has the thread look at the state again.
    waker: OwnedFd,
    role: Role,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    streams: FxHashMap<u32, Stream>,
    input: Vec<u8>,
    output: Vec<u8>,
    /// The part of `output` that has been written.
    written: usize,
    /// The socket is neither read nor written, as another process has it or may get it.
    is_frozen: bool,
    /// The other end has closed, or a later process has taken this one.
    is_over: bool,
    /// In an upgrade: the number of the socket's descriptor, and the streams that go along.
    saved: Option<(u32, FxHashSet<u32>)>,
}

impl RelayChannel {
    /// The channel is frozen at first. Its thread ends once it has no stream left.
    pub(crate) fn start(
        socket: OwnedFd,
        saved: records::Relay,
        role: Role,
    ) -> io::Result<Arc<Self>> {
        let this = Arc::new(Self {
            socket,
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            role,
            state: Mutex::new(State {
                input: saved.input.into_vec(),
                output: saved.output.into_vec(),
                is_frozen: true,
                ..State::default()
            }),
        });
        let channel = this.clone();
        let thread = thread::Builder::new().name("tls-channel".into());
        thread.spawn(move || channel.run())?;
        Ok(this)
    }

    pub(super) fn open(&self, number: u32, state: records::Stream) {
        let stream = Stream::new(number, state, matches!(self.role, Role::Relay(_)));
        self.state().streams.insert(number, stream);
    }

    /// Runs `f` on an open stream, and writes the frames that `f` adds.
    pub(super) fn with<R>(&self, number: u32, f: impl FnOnce(&mut Stream, &mut Vec<u8>) -> R) -> R {
        let state = &mut *self.state();
        let was_empty = state.output.is_empty();
        let stream = state.streams.get_mut(&number);
        let result = f(
            stream.expect("a stream lasts as long as its socket"),
            &mut state.output,
        );
        if was_empty && !state.output.is_empty() {
            self.write(state);
            if !state.output.is_empty() {
                self.wake();
            }
        }
        result
    }

    pub(super) fn close(&self, number: u32) {
        self.with(number, |stream, out| stream.write_close(out));
        let mut state = self.state();
        state.streams.remove(&number);
        if state.streams.is_empty() {
            self.wake();
        }
    }

    /// Waits a little for the last frames to be written, since the process is about to end.
    pub(crate) fn await_output(&self) {
        let deadline = Instant::now() + LAST_FRAMES;
        let is_writing = |state: MutexGuard<State>| !(state.output.is_empty() || state.is_frozen);
        while is_writing(self.state()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes()); // A full counter wakes too.
    }
}

/// # Upgrades
impl RelayChannel {
    pub(crate) fn freeze(&self) {
        self.state().is_frozen = true;
    }

    pub(crate) fn thaw(&self) {
        let mut state = self.state();
        (state.is_frozen, state.saved) = (false, None);
        self.wake();
    }

    /// Notes that a stream goes to the new process, and returns the number of the channel's
    /// descriptor. The first call has `pass` send that descriptor.
    pub(super) fn save_stream<E>(
        &self,
        number: u32,
        pass: impl FnOnce(BorrowedFd) -> Result<u32, E>,
    ) -> Result<u32, E> {
        let saved = &mut self.state().saved;
        let (descriptor, streams) = match saved {
            Some(saved) => saved,
            None => saved.insert((pass(self.socket.as_fd())?, FxHashSet::default())),
        };
        streams.insert(number);
        Ok(*descriptor)
    }

    /// The channel's record, if any of its streams has been saved. The record closes the others.
    pub(crate) fn save(&self) -> Option<records::Relay> {
        let state = self.state();
        let (descriptor, saved) = state.saved.as_ref()?;
        let mut output = state.output[state.written..].to_vec();
        let others = state
            .streams
            .iter()
            .filter(|(number, _)| !saved.contains(number));
        others.for_each(|(_, stream)| stream.write_abandonment(&mut output));
        Some(records::Relay {
            descriptor: *descriptor,
            input: ByteBuf::from(state.input.clone()),
            output: output.into(),
        })
    }

    /// Leaves a channel that has been saved to the new process, and goes on with any other.
    pub(crate) fn commit(&self) {
        let mut state = self.state();
        if state.saved.is_some() {
            state.end("the connection was left behind in an upgrade");
        }
        drop(state);
        self.thaw();
    }
}

/// # The thread
impl RelayChannel {
    fn run(&self) {
        let mut buffer = vec![0; READ_SIZE];
        loop {
            let mut state = self.state();
            if !(state.is_frozen || state.is_over) {
                self.read(&mut state, &mut buffer);
                self.write(&mut state);
            }
            let is_done = state.streams.is_empty() && state.output.is_empty() && !state.is_frozen;
            if is_done || state.is_over {
                return;
            }
            let mut interest = PollFlags::IN;
            interest.set(PollFlags::OUT, !state.output.is_empty());
            let mut fds = [
                PollFd::new(&self.waker, PollFlags::IN),
                PollFd::new(&self.socket, interest),
            ];
            let watched = if state.is_frozen { 1 } else { 2 };
            drop(state);
            let _ = poll(&mut fds[..watched], None); // A signal may interrupt the wait.
            if !fds[0].revents().is_empty() {
                let _ = rustix::io::read(&self.waker, &mut [0; 8]);
            }
        }
    }

    fn read(&self, state: &mut State, buffer: &mut [u8]) {
        let outcome = match net::recv(&self.socket, &mut *buffer, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Ok((0, _)) | Err(_) => Err("the other process of a TLS relay has ended".into()),
            Ok((len, _)) => state.accept(&buffer[..len]),
        };
        if let Err(error) = outcome
            && state.end(&error.to_string())
            && let Role::Relay(on_loss) = &self.role
        {
            on_loss();
        }
    }

    /// After an error the output is dropped. The other end's last frames are still read.
    fn write(&self, state: &mut State) {
        if state.is_frozen || state.output.is_empty() {
            return;
        }
        let rest = &state.output[state.written..];
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        state.written += match state.is_over {
            true => rest.len(),
            false => match net::send(&self.socket, rest, flags) {
                Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
                sent => sent.unwrap_or(rest.len()),
            },
        };
        if state.written >= state.output.len() / 2 {
            state.output.drain(..mem::take(&mut state.written));
            if state.output.is_empty() {
                state.output.shrink_to(2 * READ_SIZE);
            }
        }
    }
}

impl State {
    fn accept(&mut self, bytes: &[u8]) -> crate::error::Result {
        self.input.extend_from_slice(bytes);
        let mut rest = &self.input[..];
        while let Some((number, frame)) = Frame::take(&mut rest)? {
            // A stream that this end has closed may still get what was under way.
            if let Some(stream) = self.streams.get_mut(&number) {
                stream.accept(frame);
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }

    /// Resets the streams that the other end has not closed. True if there was one.
    fn end(&mut self, why: &str) -> bool {
        (self.is_over, self.output, self.written) = (true, Vec::new(), 0);
        let open = self
            .streams
            .values_mut()
            .filter(|stream| stream.state().close.is_none());
        let reset = open.map(|stream| stream.accept(Frame::Close(Close::Reset(why.into()))));
        reset.count() > 0
    }
}
