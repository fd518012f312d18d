//! The control messages that come and go with a datagram; see cmsg(3).

use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo};
use std::ffi::c_void;

/// Headers and values begin at multiples of this.
const ALIGNMENT: usize = size_of::<usize>();
const HEADER: usize = size_of::<cmsghdr>().next_multiple_of(ALIGNMENT);

/// The value of one type of control message.
///
/// # Safety
///
/// The type has no padding, and any bytes are a valid value.
pub(super) unsafe trait Value: Copy {
    /// The message's level and type.
    const KIND: (c_int, c_int);
}

/// The size into which the kernel is to cut a packet that is sent.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct SegmentSize(pub(super) u16);

/// The size of the datagrams that the kernel has coalesced into a packet that was received.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct CoalescedSize(pub(super) c_int);

// SAFETY: three 32-bit integers.
unsafe impl Value for in_pktinfo {
    const KIND: (c_int, c_int) = (libc::IPPROTO_IP, libc::IP_PKTINFO);
}

// SAFETY: 16 bytes and a 32-bit integer.
unsafe impl Value for in6_pktinfo {
    const KIND: (c_int, c_int) = (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO);
}

// SAFETY: one integer.
unsafe impl Value for SegmentSize {
    const KIND: (c_int, c_int) = (libc::SOL_UDP, libc::UDP_SEGMENT);
}

// SAFETY: one integer.
unsafe impl Value for CoalescedSize {
    const KIND: (c_int, c_int) = (libc::SOL_UDP, libc::UDP_GRO);
}

/// A buffer of `N` bytes for control messages.
#[repr(C, align(8))]
pub(super) struct ControlBuffer<const N: usize>([u8; N]);

impl<const N: usize> ControlBuffer<N> {
    #[inline]
    pub(super) fn new() -> Self {
        Self([0; N])
    }

    #[inline]
    pub(super) fn as_mut_ptr(&mut self) -> *mut c_void {
        self.0.as_mut_ptr().cast()
    }

    /// Writes a message at the offset `at`, and returns the offset for the next.
    #[inline]
    pub(super) fn write<T: Value>(&mut self, at: usize, value: T) -> usize {
        let len = HEADER + size_of::<T>();
        let message = self.0[at..][..len].as_mut_ptr();
        // SAFETY: all zeros is a valid header. `message` has room for a header and a value, and
        // neither has padding, so the buffer stays initialised.
        unsafe {
            let mut header: cmsghdr = std::mem::zeroed();
            (header.cmsg_len, (header.cmsg_level, header.cmsg_type)) = (len as _, T::KIND);
            message.cast::<cmsghdr>().write_unaligned(header);
            message.add(HEADER).cast::<T>().write_unaligned(value);
        }
        at + len.next_multiple_of(ALIGNMENT)
    }

    /// Looks for a whole message of type `T` in the first `len` bytes.
    #[inline]
    pub(super) fn find<T: Value>(&self, len: usize) -> Option<T> {
        let mut rest = self.0.get(..len)?;
        loop {
            let header = rest.get(..HEADER)?.as_ptr().cast::<cmsghdr>();
            // SAFETY: the slice is as long as a header, which holds only integers.
            let header = unsafe { header.read_unaligned() };
            let len: usize = header.cmsg_len as _;
            let value = rest.get(HEADER..len)?;
            if (header.cmsg_level, header.cmsg_type) == T::KIND {
                let value = value.get(..size_of::<T>())?.as_ptr().cast::<T>();
                // SAFETY: the slice is as long as a `T`, for which any bytes are valid.
                return Some(unsafe { value.read_unaligned() });
            }
            rest = rest.get(len.next_multiple_of(ALIGNMENT)..)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_found_behind_another_unless_it_is_cut_off() {
        let mut buffer = ControlBuffer::<64>::new();
        let second = buffer.write(0, SegmentSize(1));
        let end = buffer.write(second, CoalescedSize(2));
        let find = |len| buffer.find(len).map(|CoalescedSize(size)| size);
        assert_eq!(
            [end, second + HEADER + 3, second, 0].map(find),
            [Some(2), None, None, None]
        );
        assert!(buffer.find::<in_pktinfo>(64).is_none());
    }
}
