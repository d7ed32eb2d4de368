//! Lets a thread sleep until a packet arrives, another thread wakes it, or a deadline passes.

use crate::units::Time;
use crate::{Context, Result};
use rustix::event::{EventfdFlags, eventfd};
use std::num::NonZeroU64;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// Wakes a [`Waiter`] from another thread.
#[derive(Clone)]
pub struct Doorbell(Arc<OwnedFd>);

impl Doorbell {
    /// A new doorbell.
    pub fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self(Arc::new(fd.context("cannot make an eventfd")?)))
    }

    /// Ends the current wait, or else the next one.
    pub fn ring(&self) {
        // The write fails only if the eventfd's counter is full, and then a wake-up is already
        // pending.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// Waits on a doorbell and some sockets, without allocating.
pub struct Waiter {
    doorbell: Doorbell,
    sockets: Vec<OwnedFd>,
    /// The sockets, then the doorbell.
    polled: Vec<libc::pollfd>,
}

impl Waiter {
    /// A waiter for `doorbell` and `sockets`.
    pub fn new<'a>(
        doorbell: Doorbell,
        sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> Result<Self> {
        let sockets = sockets.into_iter().map(|socket| socket.try_clone_to_owned());
        let sockets = sockets.collect::<Result<Vec<_>, _>>().context("cannot watch a socket")?;
        let polled = (sockets.iter().chain([&*doorbell.0]))
            .map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 })
            .collect();
        Ok(Self { doorbell, sockets, polled })
    }

    /// Cuts the calling thread's timer slack to 1 µs. By default the kernel may add 50 µs to each
    /// wait.
    pub fn sharpen_timers() {
        // If this fails, pacing still works, but in larger steps.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1000));
    }

    /// Sleeps until `deadline` at the latest. `now` is the caller's last reading of the clock.
    pub fn wait_until(&mut self, now: Time, deadline: Time) {
        if deadline <= now {
            return;
        }
        let left = deadline - Time::now();
        let timeout =
            libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() };
        let (fds, count) = (self.polled.as_mut_ptr(), self.polled.len() as libc::nfds_t);
        // SAFETY: `fds` points to `count` entries, and `timeout` outlives the call.
        if unsafe { libc::ppoll(fds, count, &raw const timeout, std::ptr::null()) } <= 0 {
            return;
        }
        // Clear socket errors and the doorbell. If left unread, they would end every later wait at
        // once.
        for (socket, polled) in self.sockets.iter().zip(&self.polled) {
            if polled.revents & libc::POLLERR != 0 {
                let _ = rustix::net::sockopt::socket_error(socket);
            }
        }
        if self.polled[self.sockets.len()].revents != 0 {
            let _ = rustix::io::read(self.doorbell.0.as_fd(), &mut [0; 8]);
        }
    }
}
