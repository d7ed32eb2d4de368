//! Reads and changes a NIC's settings with the `SIOCETHTOOL` ioctl, as `ethtool` does.

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::io;
use std::os::fd::AsRawFd;

const GET_DRIVER: u32 = 0x03;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_SIZES: u32 = 0x37;
const GET_FEATURES: u32 = 0x3a;
const SET_FEATURES: u32 = 0x3b;
const STATISTICS_SET: u32 = 1;
const FEATURES_SET: u32 = 4;
const STRING_WORDS: usize = 8;
/// The kernel writes a whole set of names or counters without checking the buffer's size, and a set
/// can grow after it has been counted. So buffers get this many spare entries, which is more than
/// the largest number of queues could add.
const SPARE_ENTRIES: usize = 1 << 18;

/// An `ETHTOOL_*` command whose structure is a few 32-bit words.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub(crate) enum Ethtool {
    GetSettings = 0x01,
    GetCoalescing = 0x0e,
    GetRings = 0x10,
    SetRings = 0x11,
    SetTxChecksum = 0x17,
    GetFlags = 0x25,
    SetFlags = 0x26,
    GetChannels = 0x3c,
}

/// The words of a command's structure that follow the command word.
pub(crate) type EthtoolWords = [u32; 22];

/// Runs `command` with a structure that starts with `words`, and returns the kernel's.
pub(crate) fn ethtool(
    interface: &str,
    command: Ethtool,
    words: &[u32],
) -> io::Result<EthtoolWords> {
    // SAFETY: no `Ethtool` has a longer structure than `struct ethtool_coalesce`, of 23 words.
    let words = unsafe { call(interface, &[&[command as u32], words].concat(), 23) }?;
    Ok(std::array::from_fn(|i| words[i + 1]))
}

/// Sets the speed of a virtual interface, in Mbit/s. `u32::MAX` means that it is unknown.
pub(crate) fn ethtool_set_speed(interface: &str, mbps: u32) -> io::Result<()> {
    const SET_SETTINGS: u32 = 0x02;
    // SAFETY: `struct ethtool_cmd` has 11 words.
    let mut words = unsafe { call(interface, &[Ethtool::GetSettings as u32], 11) }?;
    words[0] = SET_SETTINGS;
    words[3] = words[3] & !0xffff | mbps & 0xffff;
    words[7] = words[7] & !0xffff | mbps >> 16;
    // SAFETY: as above.
    unsafe { call(interface, &words, 11) }.map(drop)
}

/// The driver's name, and the NIC's bus address.
pub(crate) fn ethtool_driver(interface: &str) -> io::Result<(String, String)> {
    // SAFETY: `struct ethtool_drvinfo` has 196 bytes.
    let words = unsafe { call(interface, &[GET_DRIVER], 49) }?;
    Ok((text(&words[1..][..STRING_WORDS]), text(&words[25..][..STRING_WORDS])))
}

/// The driver's own counters.
pub(crate) fn ethtool_statistics(interface: &str) -> io::Result<Vec<(String, u64)>> {
    let names = names(interface, STATISTICS_SET)?;
    let request = [GET_STATISTICS, names.len() as u32];
    // SAFETY: there are two words for each counter, and to spare.
    let words = unsafe { call(interface, &request, 2 + 2 * (names.len() + SPARE_ENTRIES)) }?;
    let counts =
        words[2..].as_chunks().0.iter().map(|&[low, high]| u64::from(high) << 32 | u64::from(low));
    Ok(names.into_iter().zip(counts).collect())
}

/// The names of the features that are on.
pub(crate) fn ethtool_features(interface: &str) -> io::Result<Vec<String>> {
    let names = names(interface, FEATURES_SET)?;
    let blocks = names.len().div_ceil(32);
    // SAFETY: the kernel fills no more than the blocks asked for, of four words each.
    let words = unsafe { call(interface, &[GET_FEATURES, blocks as u32], 2 + 4 * blocks) }?;
    let is_active = |bit: usize| words[2 + 4 * (bit / 32) + 2] >> (bit % 32) & 1 != 0;
    Ok(names.into_iter().enumerate().filter(|it| is_active(it.0)).map(|it| it.1).collect())
}

/// Asks for the `features` with these names to be on or off. The driver may decline some.
pub(crate) fn ethtool_set_features(
    interface: &str,
    features: &[String],
    on: bool,
) -> io::Result<()> {
    let names = names(interface, FEATURES_SET)?;
    let mut request = vec![SET_FEATURES, names.len().div_ceil(32) as u32];
    for block in names.chunks(32) {
        let chosen = block.iter().enumerate().filter(|(_, name)| features.contains(name));
        let mask = chosen.map(|(bit, _)| 1 << bit).sum();
        request.extend([mask, if on { mask } else { 0 }]);
    }
    // SAFETY: the kernel reads two words for each block, and writes nothing.
    unsafe { call(interface, &request, request.len()) }.map(drop)
}

fn names(interface: &str, set: u32) -> io::Result<Vec<String>> {
    // SAFETY: the answer has a word for each set asked about, after these four.
    let count = unsafe { call(interface, &[GET_SET_SIZES, 0, 1 << set, 0], 5) }?[4] as usize;
    let request = [GET_STRINGS, set, count as u32];
    // SAFETY: there is room for each name, and to spare.
    let words = unsafe { call(interface, &request, 3 + STRING_WORDS * (count + SPARE_ENTRIES)) }?;
    Ok(words[3..].chunks(STRING_WORDS).take(count).map(text).collect())
}

fn text(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
    bytes.take_while(|byte| *byte != 0).map(char::from).collect()
}

/// Passes the kernel `len` words that begin with `request`, and returns them.
///
/// # Safety
/// The kernel's answer to the request is no longer than that.
unsafe fn call(interface: &str, request: &[u32], len: usize) -> io::Result<Vec<u32>> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let mut words = vec![0; len];
    words[..request.len()].copy_from_slice(request);
    let mut request = super::interface_request(interface);
    request.ifr_ifru.ifru_data = words.as_mut_ptr().cast();
    // SAFETY: the name ends in a NUL, and the caller vouches for the length of `words`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } {
        0.. => Ok(words),
        _ => Err(io::Error::last_os_error()),
    }
}
