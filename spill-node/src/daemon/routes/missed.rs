//! Decides which of the kernel's drops on arrival were packets that the node should have carried.
//!
//! An interface's counters also rise for frames that were never the node's: those of an unknown
//! protocol or VLAN, and on packet sockets even frames that the node has received. So they count
//! only while senders confirm the loss, by going back to a packet that never reached the node.

use crate::protocol::Status;
use spillway::units::Time;
use std::time::Duration;

/// The counters of the node's own sockets. `not_allowed` is left out: refusing a packet is no fault.
const AT_SOCKETS: [&str; 4] = ["rx_dropped", "rx_ring_full", "invalid_descriptors", "no_socket"];
const AT_INTERFACE: [&str; 2] = ["interface_rx_dropped", "interface_rx_errors"];
/// How long after a loss the node may first read it. Drivers update their counters every second or
/// two, and the node reads them every second.
const COUNTER_LAG: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Missed {
    /// The interfaces' running total, and the part of it that senders have confirmed.
    counted: u64,
    confirmed: u64,
    /// How often senders have gone back to a packet that was lost before the node, and when last.
    go_backs: u64,
    went_back_at: Option<Time>,
}

impl Missed {
    /// The running total of the packets that the node's ports have missed.
    pub fn total(&mut self, now: Time, status: &Status) -> u64 {
        let ports = || status.ports.iter();
        let at_sockets = ports().flat_map(|it| AT_SOCKETS.map(|name| it.kernel_drops.get(name)));
        let at_interface =
            ports().flat_map(|it| AT_INTERFACE.map(|name| it.interface_losses.get(name)));
        let counted: u64 = at_interface.flatten().sum();
        let more = counted.saturating_sub(std::mem::replace(&mut self.counted, counted));
        let go_backs = status.losses.before_node;
        if std::mem::replace(&mut self.go_backs, go_backs) < go_backs {
            self.went_back_at = Some(now);
        }
        if self.went_back_at.is_some_and(|at| now - at <= COUNTER_LAG) {
            self.confirmed += more;
        }
        at_sockets.flatten().sum::<u64>() + self.confirmed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::PortStatus;

    #[test]
    fn an_interfaces_drops_count_only_while_senders_resend_and_refusals_never() {
        let mut missed = Missed::default();
        let mut at = |second, dropped, go_backs| {
            let port = PortStatus {
                kernel_drops: [("rx_ring_full".into(), 7), ("not_allowed".into(), 900)].into(),
                interface_losses: [("interface_rx_dropped".into(), dropped)].into(),
                ..PortStatus::default()
            };
            let mut status = Status { ports: vec![port], ..Status::default() };
            status.losses.before_node = go_backs;
            missed.total(Time::ZERO + Duration::from_secs(second), &status)
        };
        assert_eq!([at(1, 500, 0), at(2, 500, 3), at(4, 600, 3), at(9, 900, 3)], [7, 7, 107, 107]);
    }
}
