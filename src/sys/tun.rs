//! Makes tun and tap devices. One that is not persistent lasts as long as its file is open.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

/// Makes a tun device. The kernel puts a free number in place of `%d` in `pattern`, and the
/// resulting name is returned too.
pub(crate) fn make_tun(pattern: &str) -> io::Result<(File, String)> {
    let (file, request) = attach(pattern, libc::IFF_TUN)?;
    let name = request.ifr_name.iter().take_while(|byte| **byte != 0);
    Ok((file, name.map(|byte| char::from(*byte as u8)).collect()))
}

/// Attaches to the persistent tap `name`, or else makes a tap. Also returns whether it is new.
pub(crate) fn open_tap(name: &str) -> io::Result<(File, bool)> {
    let (file, mut request) = attach(name, libc::IFF_TAP)?;
    // SAFETY: this call writes an `ifreq`, with its flags.
    let flags = unsafe {
        check(libc::ioctl(file.as_raw_fd(), libc::TUNGETIFF, &raw mut request))?;
        request.ifr_ifru.ifru_flags
    };
    Ok((file, i32::from(flags) & libc::IFF_PERSIST == 0))
}

pub(crate) fn make_tap_persistent(tap: &File) -> io::Result<()> {
    // SAFETY: this call takes a number, and reads no memory.
    check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETPERSIST, 1usize) })
}

pub(crate) fn set_tap_carrier(tap: &File, is_on: bool) -> io::Result<()> {
    let value = libc::c_int::from(is_on);
    // SAFETY: this call reads an `int`.
    check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETCARRIER, &raw const value) })
}

fn attach(name: &str, kind: libc::c_int) -> io::Result<(File, libc::ifreq)> {
    let mut options = OpenOptions::new();
    let file =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let mut request = super::interface_request(name);
    request.ifr_ifru.ifru_flags = (kind | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: this call reads and writes an `ifreq`, and follows no pointer in it.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    Ok((file, request))
}

fn check(outcome: libc::c_int) -> io::Result<()> {
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
