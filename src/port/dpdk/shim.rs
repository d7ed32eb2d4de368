//! Declares the types and functions of `shim.c`, which documents them.
//!
//! This is the only code that depends on the cargo feature `dpdk`. All the rest is compiled, linted
//! and unit-tested in every build.

use super::rules::Rule;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;

/// Whether this build is linked to DPDK.
pub const IS_LINKED: bool = cfg!(feature = "dpdk");

#[repr(C)]
pub(super) struct Description {
    pub driver: *const c_char,
    pub if_index: u32,
    pub max_queues: u16,
    pub max_mtu: u16,
    pub mac: [u8; 6],
    pub has_rss: bool,
}

#[repr(C)]
pub(super) struct Setup {
    pub mempool: *mut c_void,
    pub queues: u16,
    pub rx_ring: u16,
    pub tx_ring: u16,
    pub mtu: u16,
    pub is_isolated: bool,
}

/// A packet as DPDK has it.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Mbuf {
    pub address: usize,
    pub offset: u16,
    pub len: u16,
}

/// The frames that a NIC under DPDK has lost.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct NicDrops {
    /// Frames for which an RX queue had no room.
    pub missed: u64,
    /// Frames that arrived damaged, or were too long for the NIC.
    pub rx_errors: u64,
    /// Frames that the NIC failed to send.
    pub tx_errors: u64,
}

/// A mempool's function that takes or gives the mbufs at some addresses.
type Exchange = unsafe extern "C" fn(*mut c_void, *mut usize, c_uint) -> c_int;

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        #[cfg(feature = "dpdk")]
        unsafe extern "C" {
            $(pub(super) fn $name($($argument: $kind),*) $(-> $result)?;)*
        }
        $(
            #[cfg(not(feature = "dpdk"))]
            pub(super) unsafe fn $name($(_: $kind),*) $(-> $result)? {
                unreachable!("a build without DPDK refuses to open it")
            }
        )*
    };
}

functions! {
    fn spill_init(count: c_int, arguments: *mut *mut c_char) -> c_int;
    fn rte_eal_get_runtime_dir() -> *const c_char;
    fn spill_reserve(len: usize, numa_node: c_int) -> *mut u8;
    fn spill_mempool(
        start: *mut u8, frames: c_uint, frame_len: c_uint, take: Exchange, give: Exchange
    ) -> *mut c_void;
    fn spill_probe(arguments: *const c_char) -> c_int;
    fn spill_next_port(name: *const c_char, port: u16) -> c_int;
    fn spill_describe(port: u16, device: *mut Description) -> c_int;
    fn spill_configure(port: u16, setup: *mut Setup) -> c_int;
    fn spill_start(port: u16) -> c_int;
    fn spill_admit(port: u16, mac: *mut [u8; 6], is_promiscuous: bool) -> c_int;
    fn spill_close(port: u16);
    fn spill_link(port: u16) -> u32;
    fn spill_count(port: u16, drops: *mut NicDrops);
    fn spill_receive(
        port: u16, queue: u16, packets: *mut Mbuf, limit: u16, too_long: *mut u64
    ) -> u16;
    fn spill_send(port: u16, queue: u16, packets: *const Mbuf, count: u16) -> u16;
    fn spill_add_rule(
        port: u16, rule: *const Rule, queues: u16, reason: *mut *const c_char
    ) -> *mut c_void;
    fn spill_remove_rule(port: u16, flow: *mut c_void);
}

/// Turns a negative errno into an error.
pub(super) fn checked(outcome: c_int) -> io::Result<u16> {
    u16::try_from(outcome).map_err(|_| io::Error::from_raw_os_error(-outcome))
}
