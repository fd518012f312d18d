//! Calls on connected sockets.

use super::check::check;
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// Returns the length read, and whether control messages came with the bytes. Those are passed
/// descriptors, which the kernel closes, or credentials. Unlike the usual wrappers, this asks for
/// no address, which the kernel would have to copy.
#[inline(always)]
pub(crate) fn receive_past_descriptors(
    socket: &impl AsFd,
    buffer: &mut [u8],
) -> Result<(usize, bool), Errno> {
    let mut room = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    // SAFETY: all zeros is a valid header, which then points to `buffer` alone.
    let (len, flags) = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut room, 1);
        (
            check(libc::recvmsg(socket.as_fd().as_raw_fd(), &mut message, 0)),
            message.msg_flags,
        )
    };
    let len = len.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    Ok((len, flags & libc::MSG_CTRUNC != 0))
}

/// Receives at most `room` bytes into the spare capacity of `buffer`, which need not be cleared first.
pub(crate) fn receive_appending(
    socket: &impl AsFd,
    buffer: &mut Vec<u8>,
    room: usize,
) -> Result<usize, Errno> {
    let spare = &mut buffer.spare_capacity_mut()[..room];
    let ((received, _), _) = rustix::net::recv(socket, spare, rustix::net::RecvFlags::empty())?;
    let len = received.len();
    // SAFETY: the kernel has written that many bytes at the start of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + len) };
    Ok(len)
}

/// `SIOCOUTQ`: bytes that are unsent or unacknowledged.
pub(crate) fn send_queue_len(socket: BorrowedFd) -> io::Result<usize> {
    let mut len: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut len) })?;
    Ok(len as usize)
}
