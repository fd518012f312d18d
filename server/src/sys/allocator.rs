//! Returning memory to the system that the allocator would keep.

/// Has the allocator return the free pages between its allocations to the system. Without this, one
/// allocation that lives on keeps all below it resident in glibc. musl needs no telling.
pub(crate) fn release_free_pages() {
    // SAFETY: the call takes no pointer, and locks each heap while it works on that.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Has glibc return the free top of the calling thread's heap, which [`release_free_pages`] leaves out.
/// From then on, each heap of the process keeps at most `kept` bytes there. By itself glibc raises that
/// amount to twice the largest buffer that it has seen, up to 64 MiB for each thread.
#[cfg(target_env = "gnu")]
pub(crate) fn release_top_of_heap(kept: usize) {
    /// glibc looks at the top when it frees 64 KiB or more, and maps 128 KiB or more apart from the heap.
    const TRIGGER: usize = 96 << 10;
    static THRESHOLDS: super::mutex::Mutex<()> = super::mutex::Mutex::new(());
    let (_guard, kept) = (
        THRESHOLDS.lock(),
        kept.clamp(128 << 10, 64 << 20) as libc::c_int,
    );
    // SAFETY: `mallopt` takes only numbers, and `free` gets what `malloc` has just returned.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, kept.min(32 << 20));
        libc::mallopt(libc::M_TRIM_THRESHOLD, 0);
        libc::free(std::hint::black_box(libc::malloc(TRIGGER)));
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept);
    }
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn release_top_of_heap(_: usize) {}

/// Moves `bytes` to a new buffer with this capacity, and returns the old pages to the system on the
/// way. `realloc` may keep both buffers whole in memory, and leave the old one resident afterwards.
pub(crate) fn move_in_steps(mut bytes: Vec<u8>, capacity: usize) -> Vec<u8> {
    const STEP: usize = 256 << 10;
    let mut moved = Vec::with_capacity(capacity);
    while moved.len() < bytes.len() {
        let end = bytes.len().min(moved.len() + STEP);
        moved.extend_from_slice(&bytes[moved.len()..end]);
        // The last step has left the page in which it ended.
        discard(&mut bytes[end.saturating_sub(2 * STEP)..end]);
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
