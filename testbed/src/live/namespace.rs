//! Creates and enters network namespaces. They have no names, so none is left behind.

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use spillway::{Context, Result, sys};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{panic, thread};

/// A network namespace. It lasts while this value, or a socket or a process in it, does.
pub struct Namespace(File);

impl Namespace {
    /// A new namespace, with no interface up and no route.
    pub fn new() -> Result<Self> {
        let make = || {
            sys::unshare_network()?;
            // IPv4 settings are inherited from the machine, which may be a router. If forwarding
            // cannot be turned off, the new namespace still has no route on which to forward.
            let _ = fs::write("/proc/sys/net/ipv4/ip_forward", "0");
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        on_new_thread(make).context("cannot make a network namespace")
    }

    /// Turns IPv6 off on the interfaces that are created in this namespace from now on.
    pub(crate) fn disable_ipv6(&self) -> Result<()> {
        // The write fails if the kernel has no IPv6 or the setting is read-only. That is harmless:
        // the kernel's few IPv6 packets then only show in counters.
        self.enter(|| {
            let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
            Ok(())
        })
    }

    /// Runs `work` inside the namespace. The sockets and processes that `work` creates stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| {
            self.move_in()?;
            work()
        })
    }

    /// A path by which other processes can enter the namespace.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Moves the calling thread into the namespace, and does not move it back.
    pub(crate) fn move_in(&self) -> Result<()> {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
            .context("cannot enter a network namespace")
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Runs `work` on a new thread. A network namespace is a property of a thread, so this keeps the
/// caller's namespace unchanged.
fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap_or_else(|it| panic::resume_unwind(it)))
}
