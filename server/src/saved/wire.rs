//! Records on a Unix socket: the kind, the number of descriptors, the length, and the record itself.

use super::records::{self, Record};
use crate::error::Result;
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

/// The kernel's limit on the descriptors of one message.
pub(crate) const MAX_DESCRIPTORS: usize = 253;
const HEADER: usize = 10;
const CONTROL: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));
/// How often to wait a millisecond while the user has too many descriptors in flight.
const RETRIES: usize = 1000;

pub(crate) struct Message {
    pub(crate) kind: u8,
    pub(crate) body: Vec<u8>,
    pub(crate) descriptors: Vec<OwnedFd>,
}

impl Message {
    /// Fails unless the message is a `T`.
    pub(crate) fn expect<'a, T: Record + serde::Deserialize<'a>>(&'a self) -> Result<T> {
        if self.kind != T::KIND {
            return Err(format!(
                "a record of kind {} came in place of {}",
                self.kind,
                T::KIND
            )
            .into());
        }
        records::decode(&self.body)
    }
}

pub(crate) fn send<R: Record>(channel: &UnixStream, record: &R) -> Result {
    let mut body = Vec::new();
    records::encode(record, &mut body)?;
    Ok(send_encoded(channel, R::KIND, &body, &[])?)
}

pub(crate) fn send_encoded(
    channel: &UnixStream,
    kind: u8,
    body: &[u8],
    mut descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let mut header = [0; HEADER];
    (header[0], header[1]) = (kind, descriptors.len() as u8);
    header[2..].copy_from_slice(&(body.len() as u64).to_be_bytes());
    let mut slices = &mut [IoSlice::new(&header), IoSlice::new(body)][..];
    let mut retries = 0;
    while !slices.is_empty() {
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        match net::sendmsg(channel, slices, &mut control, SendFlags::NOSIGNAL) {
            Ok(sent) => {
                IoSlice::advance_slices(&mut slices, sent);
                descriptors = &[];
            }
            Err(Errno::INTR) => {}
            Err(Errno::TOOMANYREFS) if retries < RETRIES => {
                retries += 1;
                thread::sleep(Duration::from_millis(1));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The kind of the next record, which stays in the channel. `None` at the channel's end.
pub(crate) fn peek(channel: &UnixStream, flags: RecvFlags) -> io::Result<Option<u8>> {
    let mut kind = [0];
    let peek = || net::recv(channel, &mut kind, flags | RecvFlags::PEEK);
    let (len, _) = rustix::io::retry_on_intr(peek)?;
    Ok((len > 0).then_some(kind[0]))
}

pub(crate) fn receive(mut channel: &UnixStream) -> io::Result<Message> {
    let (mut header, mut space) = ([0; HEADER], [MaybeUninit::uninit(); CONTROL]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let first = rustix::io::retry_on_intr(|| {
        let room = &mut [IoSliceMut::new(&mut header)];
        net::recvmsg(channel, room, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            descriptors.extend(passed);
        }
    }
    channel.read_exact(&mut header[first.bytes..])?;
    let [kind, count, len @ ..] = header;
    if descriptors.len() != usize::from(count) {
        return Err(io::Error::other(
            "the open-file limit leaves no room for the connections",
        ));
    }
    let (len, mut body) = (u64::from_be_bytes(len), Vec::new());
    body.try_reserve_exact(len as usize)?;
    if channel.take(len).read_to_end(&mut body)? as u64 != len {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(Message {
        kind,
        body,
        descriptors,
    })
}
