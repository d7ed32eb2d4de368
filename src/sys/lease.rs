//! A watchdog process takes a network device down when this process stops renewing a lease on it.
//!
//! The kernel cannot expire a route within a second, and a process that is stopped, swapped out or
//! dumping core cannot remove its own routes. So the timer runs in a process of its own.

use super::interface_request;
use super::thread_exit::ThreadExit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use rustix::process::{Pid, WaitOptions, setsid, waitpid};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// The watchdog waits for a renewal in this many equal polls. If the whole machine is paused, only
/// one of them times out, so the lease survives. After each it checks that the parent is alive,
/// which is every 5 ms with a lease of 150 ms.
const POLLS_PER_LEASE: u32 = 30;

/// The parent's end of the lease. Each byte that it sends to the watchdog renews the lease, and
/// each byte that it receives reports that the lease has lapsed.
pub(crate) struct DeviceLease {
    socket: UnixStream,
    child: Pid,
}

impl DeviceLease {
    /// The lease starts with its first renewal, and ends for good with the calling thread. The
    /// child has a copy of this process's memory and descriptors, so call this before there is a
    /// pool or a port.
    pub fn new(device: &str, length: Duration) -> io::Result<Self> {
        let (socket, child_end) = UnixStream::pair()?;
        let poll_timeout =
            Timespec::try_from(length / POLLS_PER_LEASE).map_err(io::Error::other)?;
        let no_flags = interface_request(device);
        let parent_exit = ThreadExit::of_this_thread()?;
        // SAFETY: the child waits for no lock that another thread may have held, allocates
        // nothing, and ends without running any destructor.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    drop(socket);
                    ignore_signals();
                    supervise(&child_end, &parent_exit, &poll_timeout, &no_flags);
                    libc::_exit(0)
                }
                child => Ok(Self { socket, child: Pid::from_raw_unchecked(child) }),
            }
        }
    }

    pub fn renew(&self) {
        // If the child has ended, `has_lapsed` says so.
        let _ = net::send(&self.socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Whether the device has been taken down since the last call. Fails if the child has ended.
    pub fn has_lapsed(&self) -> io::Result<bool> {
        match net::recv(&self.socket, &mut [0; 64], RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(io::ErrorKind::BrokenPipe.into()),
            Ok(_) => Ok(true),
            Err(Errno::AGAIN) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for DeviceLease {
    fn drop(&mut self) {
        // Both fail only if the child has gone already.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = waitpid(Some(self.child), WaitOptions::empty());
    }
}

/// Signals sent to the parent's service or terminal reach the child too. The child blocks them,
/// because it must outlive the parent to take the device down.
fn ignore_signals() {
    let _ = setsid();
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call fills in the set that the second reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

/// The child's main loop. When the parent ends, it takes the device down and returns.
fn supervise(
    socket: &UnixStream,
    parent_exit: &ThreadExit,
    poll_timeout: &Timespec,
    no_flags: &libc::ifreq,
) {
    let take_down = || {
        // SAFETY: this call, which any socket takes, reads an `ifreq` and follows no pointer in it.
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, no_flags) };
    };
    'renewed: while rustix::io::read(socket, &mut [0; 256]).is_ok_and(|len| len > 0) {
        for _ in 0..POLLS_PER_LEASE {
            if poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(poll_timeout)) != Ok(0) {
                continue 'renewed;
            }
            if parent_exit.has_happened() {
                break 'renewed;
            }
        }
        take_down();
        let _ = net::send(socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }
    take_down();
}
