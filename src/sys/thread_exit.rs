//! Lets a forked process see at once that a thread of its parent has ended.
//!
//! A socket or a pipe says so too late. The kernel first unmaps a dying process's memory and
//! releases its AF_XDP sockets, which takes from tens of milliseconds up. It marks a robust mutex as
//! abandoned before any of that.

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use std::io;
use std::mem::MaybeUninit;

/// A robust mutex in shared memory, which the watched thread holds until it ends. The page is never
/// unmapped, because that thread's list of robust mutexes points into it.
pub(super) struct ThreadExit(*mut libc::pthread_mutex_t);

impl ThreadExit {
    /// Watches the calling thread.
    pub fn of_this_thread() -> io::Result<Self> {
        let (len, access) =
            (size_of::<libc::pthread_mutex_t>(), ProtFlags::READ | ProtFlags::WRITE);
        let check = |code| if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) };
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the mapping is new, aligned and large enough for a mutex. The attributes and the
        // mutex are each initialised before any other call uses them.
        unsafe {
            let mutex = mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::SHARED)?.cast();
            check(libc::pthread_mutexattr_init(attributes))?;
            check(libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED))?;
            check(libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST))?;
            check(libc::pthread_mutex_init(mutex, attributes))?;
            check(libc::pthread_mutex_lock(mutex))?;
            Ok(Self(mutex))
        }
    }

    /// Whether the thread has ended. It is true only once, for one caller.
    pub fn has_happened(&self) -> bool {
        // SAFETY: the mutex is initialised, and stays mapped for as long as the process lives.
        unsafe { libc::pthread_mutex_trylock(self.0) == libc::EOWNERDEAD }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_happens_when_the_watched_thread_ends_and_not_before() {
        let watched = std::thread::spawn(|| {
            let exit = ThreadExit::of_this_thread().unwrap();
            assert!(!exit.has_happened());
            exit.0.expose_provenance()
        });
        let mutex = std::ptr::with_exposed_provenance_mut(watched.join().unwrap());
        assert!(ThreadExit(mutex).has_happened());
    }
}
