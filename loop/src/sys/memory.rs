//! Returning memory to the kernel.

/// Like `Vec::shrink_to_fit`, but the unused pages go back to the kernel even if the allocator
/// keeps their addresses, as glibc does in the middle of its heap.
pub(crate) fn release_spare_capacity<T>(items: &mut Vec<T>) {
    // SAFETY: `sysconf` takes no pointer, and has no other precondition.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let spare = items.spare_capacity_mut();
    let (len, start) = (size_of_val(spare), spare.as_mut_ptr().cast::<u8>());
    let skipped = start.addr().next_multiple_of(page) - start.addr();
    let whole_pages = len.saturating_sub(skipped) / page * page;
    if whole_pages > 0 {
        // SAFETY: these pages lie wholly in the vector's spare capacity, which is borrowed
        // exclusively and may hold any bytes. If the call fails, the pages only stay resident.
        unsafe { libc::madvise(start.add(skipped).cast(), whole_pages, libc::MADV_DONTNEED) };
    }
    items.shrink_to_fit();
}
