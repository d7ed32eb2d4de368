//! Moves memory into and out of the processor's caches. On a processor without the instruction for
//! a hint, that hint does nothing.

/// Starts to fetch the cache line that `address` is in. The address need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Brings `bytes` into the cache by reading them. Prefetch hints would not do, because a processor
/// drops hints when too many are outstanding.
#[inline]
pub(crate) fn fetch(bytes: &[u8]) {
    let (lines, rest) = bytes.as_chunks::<64>();
    // SAFETY: the byte is borrowed. Only a volatile read is sure to be made.
    let read = |byte: &u8| _ = unsafe { std::ptr::read_volatile(byte) };
    lines.iter().for_each(|line| read(&line[0]));
    rest.last().into_iter().for_each(read);
}

/// Pushes `bytes` out of every cache.
pub(crate) fn evict(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for byte in bytes.iter().step_by(64).chain(bytes.last()) {
        // SAFETY: the byte is borrowed, so it is mapped.
        unsafe { std::arch::x86_64::_mm_clflush(byte) };
    }
    let _ = bytes;
}
