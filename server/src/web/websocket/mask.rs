//! The XOR with which a client masks its payloads.

/// A masking key. Its first byte applies to the first byte of the payload.
pub(super) type Key = [u8; 4];

/// The key for the part of a payload that begins at `offset`.
pub(super) fn key_at(key: Key, offset: usize) -> Key {
    (u32::from_le_bytes(key).rotate_right(offset as u32 % 4 * 8)).to_le_bytes()
}

/// Copies `from` to `to`, which is as long, and masks or unmasks it on the way.
#[inline(always)]
pub(super) fn copy(key: Key, from: &[u8], to: &mut [u8]) {
    let to = &mut to[..from.len()];
    let (from, to) = copy_blocks::<64>(key, from, to);
    let (from, to) = copy_blocks::<16>(key, from, to);
    let (from, to) = copy_blocks::<4>(key, from, to);
    for ((to, from), key) in to.iter_mut().zip(from).zip(key) {
        *to = from ^ key;
    }
}

/// Copies all whole blocks of `N` bytes, and returns the rest. The fixed size of a block lets the
/// compiler use vector instructions for it.
#[inline(always)]
fn copy_blocks<'a, 'b, const N: usize>(
    key: Key,
    from: &'a [u8],
    to: &'b mut [u8],
) -> (&'a [u8], &'b mut [u8]) {
    let key = u32::from_ne_bytes(key);
    let ((from, from_rest), (to, to_rest)) = (from.as_chunks::<N>(), to.as_chunks_mut::<N>());
    for (to, from) in to.iter_mut().zip(from) {
        let mut block = *from;
        for word in block.as_chunks_mut().0 {
            *word = (u32::from_ne_bytes(*word) ^ key).to_ne_bytes();
        }
        *to = block;
    }
    (from_rest, to_rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_of_a_payload_is_masked_as_it_would_be_byte_by_byte() {
        let (key, plain) = ([0x11, 0x82, 0x43, 0xf4], Vec::from_iter(0..=255u8));
        let masked = Vec::from_iter((0..256).map(|at| plain[at] ^ key[at % 4]));
        for (start, len) in (0..9).flat_map(|start| (0..240).map(move |len| (start, len))) {
            let mut part = vec![0; len];
            copy(key_at(key, start), &plain[start..][..len], &mut part);
            assert_eq!(part, masked[start..][..len]);
        }
    }
}
