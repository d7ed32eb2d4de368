//! The few system calls and instructions that have no safe wrapper.

mod cache_line;
mod read_ahead;

pub use cache_line::prefetch;
pub(crate) use cache_line::{evict, fetch};
pub(crate) use read_ahead::ReadAhead;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// An `ETHTOOL_*` command whose structure is a few 32-bit words.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub(crate) enum Ethtool {
    GetSettings = 0x01,
    SetTxChecksum = 0x17,
    GetFlags = 0x25,
    SetFlags = 0x26,
    GetChannels = 0x3c,
}

/// Runs `command` with `value` as its first argument. Returns the words after the command's own.
pub(crate) fn ethtool(interface: &str, command: Ethtool, value: u32) -> io::Result<[u32; 15]> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let mut words = [0; 16];
    words[..2].copy_from_slice(&[command as u32, value]);
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
    };
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *slot = byte as libc::c_char;
    }
    // SAFETY: the name ends in a NUL, and `words` is larger than the structure of any `Ethtool`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } {
        0 => Ok(std::array::from_fn(|i| words[i + 1])),
        _ => Err(io::Error::last_os_error()),
    }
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

/// Has the pages of a mapping that are not yet in memory come from this NUMA node, if it has any free.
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

/// An empty vector that will be read all over, and so is on transparent huge pages where it can be.
pub fn large_table<T>(capacity: usize) -> Vec<T> {
    let table = Vec::<T>::with_capacity(capacity);
    let (page, start) = (rustix::param::page_size(), table.as_ptr().addr());
    let len = (capacity * size_of::<T>()).saturating_sub(start.next_multiple_of(page) - start)
        / page
        * page;
    // SAFETY: the range lies in the vector's memory, and this advice changes no content.
    unsafe {
        libc::madvise(
            table.as_ptr().with_addr(start.next_multiple_of(page)).cast_mut().cast(),
            len,
            libc::MADV_HUGEPAGE,
        )
    };
    table
}
