//! The C library's allocator.

/// Has the allocator return its free pages to the system. glibc does that by itself only at the top
/// of a heap, so one allocation that lives on keeps all below it resident. musl needs no telling.
pub(crate) fn release_free_pages() {
    // SAFETY: the call takes no pointer, and locks each heap while it works on that.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
