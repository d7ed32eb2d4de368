//! Estimates how much traffic a node can carry, given its links and its workers.

use super::ServedInterface;
use crate::settings::Settings;
use spillway::port::Mode;
use spillway::units::Rate;

/// The packets a second that a worker is assumed to carry: with zero-copy, and without.
const WORKER_PACKETS: (u64, u64) = (4_000_000, 500_000);
/// The Ethernet, IPv4, UDP and RoCE headers, and the ICRC.
const HEADERS: usize = 58;

/// The length of the largest RoCE data packet that fits in `mtu`, from its Ethernet header on.
pub(super) fn full_packet_len(mtu: usize) -> usize {
    /// Linux leaves this much room for the longest headers when it chooses an RDMA MTU.
    const RESERVED: usize = 96;
    let payload = [4096, 2048, 1024, 512].into_iter().find(|it| it + RESERVED <= mtu);
    HEADERS + payload.unwrap_or(256)
}

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    /// The total rate of the ports that have a carrier, or of the workers, whichever is less.
    pub total: Rate,
    /// The most that one worker carries, on all ports together.
    pub of_worker: Rate,
}

impl Capacity {
    pub fn of(settings: &Settings, ports: &[ServedInterface], mode: Mode, workers: usize) -> Self {
        let live = ports.iter().filter(|port| port.current.has_carrier);
        let links = live.map(|port| port.rate(settings).bps()).sum();
        let mtu = ports.iter().map(|port| port.current.mtu).min().unwrap_or_default();
        let packets = if mode == Mode::XdpZeroCopy { WORKER_PACKETS.0 } else { WORKER_PACKETS.1 };
        let assumed = packets * 8 * full_packet_len(mtu) as u64;
        let of_worker = settings.routes.worker_rate.unwrap_or(Rate::from_bps(assumed));
        let total = Rate::from_bps(of_worker.bps().saturating_mul(workers as u64).min(links));
        Self { total, of_worker }
    }
}
