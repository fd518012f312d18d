//! Returning memory to the system that the allocator would keep.

/// Has the allocator return its free pages to the system. glibc does that by itself only at the top
/// of a heap, so one allocation that lives on keeps all below it resident. musl needs no telling.
pub(crate) fn release_free_pages() {
    // SAFETY: the call takes no pointer, and locks each heap while it works on that.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Moves `bytes` to a new buffer with this capacity, and returns the old pages to the system on the
/// way. `realloc` may keep both buffers whole in memory, and leave the old one resident afterwards.
pub(crate) fn move_in_steps(mut bytes: Vec<u8>, capacity: usize) -> Vec<u8> {
    const STEP: usize = 256 << 10;
    let mut moved = Vec::with_capacity(capacity);
    while moved.len() < bytes.len() {
        let end = bytes.len().min(moved.len() + STEP);
        moved.extend_from_slice(&bytes[moved.len()..end]);
        discard(&mut bytes[..end]);
    }
    moved
}

/// Returns the whole pages within `bytes` to the system. They read as zeros afterwards.
fn discard(bytes: &mut [u8]) {
    let page = rustix::param::page_size();
    let skipped = bytes.as_ptr().align_offset(page).min(bytes.len());
    let aligned = &mut bytes[skipped..];
    let len = aligned.len() / page * page;
    // SAFETY: these pages lie wholly in a slice that is borrowed exclusively, and may hold any bytes.
    // If the call fails, the pages only stay resident.
    unsafe { libc::madvise(aligned.as_mut_ptr().cast(), len, libc::MADV_DONTNEED) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_in_steps_keeps_each_byte() {
        for len in [0, 1, 4095, 256 << 10, (1 << 20) + 1] {
            let bytes = Vec::from_iter((0..len).map(|at| (at % 251 + 1) as u8));
            let moved = move_in_steps(bytes.clone(), len + 100);
            assert!(moved == bytes && moved.capacity() == len + 100);
        }
    }
}
