//! What a packet costs a worker on each I/O path, and which path each kind of NIC can use.
//!
//! These figures stand in until a running node has measured its own cost. None of them has been
//! measured on a physical NIC; `docs/results.md` has the nearest measurements.

use super::{Mode, layout};
use crate::units::Rate;
use std::time::Duration;

/// The Ethernet, IPv4, UDP and RoCE headers, and the ICRC.
const HEADERS: usize = 58;

/// The length of the largest RoCE data packet that fits in `mtu`, from its Ethernet header on.
pub fn full_packet_len(mtu: usize) -> usize {
    /// Linux leaves this much room for the longest headers when it chooses an RDMA MTU.
    const RESERVED: usize = 96;
    let payload = [4096, 2048, 1024, 512].into_iter().find(|it| it + RESERVED <= mtu);
    HEADERS + payload.unwrap_or(256)
}

/// The time that a worker is assumed to spend on one packet, from receiving it to sending it.
pub fn packet_time(mode: Mode) -> Duration {
    Duration::from_nanos(if mode.is_zero_copy() { 250 } else { 2000 })
}

/// The rate of a worker that spends `time` on each packet of `len` bytes. All the packets of one
/// queue pair go to one worker, so this is also the most that a queue pair can get.
pub fn worker_rate(time: Duration, len: usize) -> Rate {
    Rate::from_bps(8_000_000_000 * len as u64 / (time.as_nanos() as u64).max(1))
}

/// The path that avoids copies for Ethernet frames of up to `max_len` bytes, on a NIC with this
/// kernel `driver`, such as `mlx5`, `bnxt` or `ice`. It is AF_XDP wherever Linux 6.6 can do that
/// with pages of 4 KiB, because AF_XDP needs no special build.
pub fn best_mode(driver: &str, max_len: usize) -> Mode {
    match driver {
        "ice" | "i40e" => Mode::XdpZeroCopy,
        "mlx5" | "mlx5_core" if max_len <= layout::max_single_buffer_in(4096) => Mode::XdpZeroCopy,
        _ => Mode::Dpdk,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_intels_nics_avoid_copies_on_af_xdp_at_an_rdma_mtu_of_4096() {
        let modes = |mtu| ["mlx5", "bnxt", "ice"].map(|it| best_mode(it, full_packet_len(mtu)));
        assert_eq!(modes(4200), [Mode::Dpdk, Mode::Dpdk, Mode::XdpZeroCopy]);
        assert_eq!(modes(2200), [Mode::XdpZeroCopy, Mode::Dpdk, Mode::XdpZeroCopy]);
    }

    #[test]
    fn a_microsecond_for_each_1250_bytes_is_ten_gigabits() {
        assert_eq!(worker_rate(Duration::from_micros(1), 1250), Rate::from_mbps(10_000));
    }
}
