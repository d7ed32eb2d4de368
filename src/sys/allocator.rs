//! An allocator that ends the program with an error message, instead of an abort, when memory runs
//! out.

use std::alloc::{GlobalAlloc, Layout, System};

const OUT_OF_MEMORY: &str = "\
error: out of memory: the system refused an allocation
  fix: raise `ulimit -v` and `ulimit -d`, or ask for less: a smaller pool, capture or scenario
";

/// The system's allocator, for a program that cannot go on without the memory that it asks for.
/// Commands check their large needs against a [`MemoryBudget`](crate::host::MemoryBudget) first,
/// and this catches what those checks cannot foresee.
pub struct ExitingAllocator;

// SAFETY: every call goes to `System` unchanged, and none unwinds.
unsafe impl GlobalAlloc for ExitingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is that of `System`.
        or_exit(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        or_exit(unsafe { System.realloc(old, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(old, layout) }
    }
}

/// Exits if `memory` is null. This runs inside the allocator, so it must not allocate, take a lock
/// or run exit handlers.
#[inline]
fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        // SAFETY: the text is as long as is claimed, and `_exit` has no precondition.
        unsafe {
            libc::write(libc::STDERR_FILENO, OUT_OF_MEMORY.as_ptr().cast(), OUT_OF_MEMORY.len());
            libc::_exit(libc::EXIT_FAILURE);
        }
    }
    memory
}
