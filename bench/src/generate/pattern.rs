//! Decides the sender, receiver and timing of each generated packet.

use super::Settings;
use clap::ValueEnum;
use spillway::wire::Address;
use std::time::Duration;

/// The lowest queue pair numbers are reserved for management.
const FIRST_QP: u32 = 0x11;
const MAX_QP: u32 = 0xff_ffff;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Pattern {
    /// Every host sends to one receiver, all at once
    Incast,
    /// Every host sends to every other
    AllToAll,
    /// One host after another sends to one receiver for --burst, with --gap of silence between
    Bursts,
}

/// Describes one packet to generate.
pub(super) struct PacketSpec {
    pub source: Address,
    pub destination: Address,
    pub qp: u32,
    /// The number of packets that its flow has sent before it.
    pub number: u64,
    /// The idle time before the packet.
    pub gap: Duration,
}

impl Settings {
    pub(super) fn flows(&self) -> u64 {
        let peers = if self.pattern == Pattern::AllToAll { self.hosts - 1 } else { 1 };
        u64::from(self.hosts) * u64::from(peers) * u64::from(self.qps)
    }

    /// Describes packet `index` of the capture. A burst has `per_burst` packets.
    pub(super) fn packet_spec(&self, index: u64, per_burst: u64) -> PacketSpec {
        let (hosts, qps) = (u64::from(self.hosts), u64::from(self.qps));
        let (flow, number, gap) = match self.pattern {
            Pattern::Bursts => {
                let (burst, within) = (index / per_burst, index % per_burst);
                let of_host = burst / hosts * per_burst + within;
                let gap = if within == 0 && burst > 0 { self.gap } else { Duration::ZERO };
                (burst % hosts + of_host % qps * hosts, of_host / qps, gap)
            }
            _ => (index % self.flows(), index / self.flows(), Duration::ZERO),
        };
        let sender = flow % hosts;
        let destination = match self.pattern {
            Pattern::AllToAll => self.host((sender + 1 + flow / hosts % (hosts - 1)) % hosts),
            _ => self.address(2, 1),
        };
        let qp = FIRST_QP + (flow % u64::from(MAX_QP - FIRST_QP)) as u32;
        PacketSpec { source: self.host(sender), destination, qp, number, gap }
    }

    /// Hosts are in 198.19.0.0/16, at 250 to a /24.
    fn host(&self, number: u64) -> Address {
        self.address(256 + (number / 250) as u16, (number % 250) as u8 + 1)
    }

    fn address(&self, network: u16, host: u8) -> Address {
        let [high, low] = network.to_be_bytes();
        match self.ipv6 {
            true => Address([0x20, 1, 0xd, 0xb8, high, low, 0, 0, 0, 0, 0, 0, 0, 0, 0, host]),
            false => [198, 18 + high, low, host].into(),
        }
    }
}
