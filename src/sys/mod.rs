//! Safe wrappers for the few system calls and processor instructions that no dependency wraps.

mod allocator;
mod cache_line;
mod ethtool;
mod freeze;
mod lease;
mod read_ahead;
mod thread_exit;
mod tun;
mod vectors;
mod write_behind;

pub use allocator::ExitingAllocator;
pub use cache_line::prefetch;
pub(crate) use cache_line::{evict, fetch};
pub(crate) use ethtool::{
    Ethtool, EthtoolWords, ethtool, ethtool_driver, ethtool_features, ethtool_set_features,
    ethtool_set_speed, ethtool_statistics,
};
pub use freeze::Frozen;
pub(crate) use lease::DeviceLease;
pub(crate) use read_ahead::ReadAhead;
pub(crate) use tun::{make_tap_persistent, make_tun, open_tap, set_tap_carrier};
pub use vectors::with_wide_vectors;
pub use write_behind::WriteBehind;

use rustix::thread::UnshareFlags;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// An empty ioctl request for the interface `name`. The name is cut to fit, and ends in a NUL.
fn interface_request(name: &str) -> libc::ifreq {
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: std::ptr::null_mut() };
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request
}

/// Moves the calling thread into a new network namespace.
pub fn unshare_network() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can break Rust's guarantees.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Moves the process, which must have only one thread, into a new user namespace.
pub fn unshare_user() -> io::Result<()> {
    // SAFETY: as in `unshare_network`.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }?)
}

/// Sets a socket option whose value is an `int`.
pub(crate) fn set_option(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: i32,
) -> io::Result<()> {
    // SAFETY: the value is as long as is claimed, and outlives the call.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), 4) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Asks the kernel to take the mapping's pages from this NUMA node, while the node has free memory.
/// Pages that are already in memory do not move.
pub(crate) fn prefer_numa_node(start: *mut u8, len: usize, node: u32) -> io::Result<()> {
    let mut nodes = [0u64; 16];
    *nodes.get_mut(node as usize / 64).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % 64);
    let bits = 64 * nodes.len() + 1;
    // SAFETY: a policy changes no memory's content, and `nodes` has all but the last of `bits`.
    match unsafe {
        libc::syscall(libc::SYS_mbind, start, len, libc::MPOL_PREFERRED, nodes.as_ptr(), bits, 0)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An empty vector for a table that is read at random. Beyond its first 2 MiB it is put on
/// transparent huge pages where possible, which saves TLB misses. So a table that stays nearly empty
/// does not take a whole huge page.
pub fn large_table<T>(capacity: usize) -> Vec<T> {
    let table = Vec::<T>::with_capacity(capacity);
    let (page, end) =
        (rustix::param::page_size(), table.as_ptr().addr() + capacity * size_of::<T>());
    let start = (table.as_ptr().addr() + (2 << 20)).next_multiple_of(page);
    let len = end.saturating_sub(start) / page * page;
    // SAFETY: the range is empty or lies in the vector's memory, and this advice changes no content.
    unsafe {
        libc::madvise(table.as_ptr().with_addr(start).cast_mut().cast(), len, libc::MADV_HUGEPAGE)
    };
    table
}
