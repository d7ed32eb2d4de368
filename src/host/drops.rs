//! Adds up the frames that an interface, and the devices below it, have counted as lost.

use super::{netlink, stacking};
use netlink_packet_route::link::{LinkAttribute, LinkMessage};

/// Frames that were lost at an interface.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct InterfaceDrops {
    /// Frames that the NIC or the kernel dropped on the way in.
    pub rx_dropped: u64,
    /// Frames that arrived damaged, or were too long for the NIC.
    pub rx_errors: u64,
    /// Frames that the NIC, the kernel or a queueing discipline dropped on the way out.
    pub tx_dropped: u64,
    /// Frames that the NIC failed to send.
    pub tx_errors: u64,
}

/// Where a set of counters comes from, with the device's index. Each source may be reset, appear or
/// disappear independently of the others.
#[derive(Debug, Clone, Copy, PartialEq)]
enum CounterSource {
    Driver(u32),
    /// A bond's member while it is a backup. The kernel's receive drops are then left out.
    Backup(u32),
    Queueing(u32),
}

/// The drop counters of one interface and of the devices below it, at one moment.
#[derive(Debug, Clone, Default)]
pub(super) struct DropCounters(Vec<(CounterSource, InterfaceDrops)>);

impl DropCounters {
    /// A stacked device does not count what the NICs below it, or their queueing disciplines, lose,
    /// so those are read too. A bond does add up its members' counters, but its sum includes the
    /// LLDP frames that a backup member drops, so the members are read one by one instead.
    pub fn of(link: &LinkMessage, all: &[LinkMessage]) -> Self {
        let (own, below) = (InterfaceDrops::of(link, true), stacking::all_below(link, all));
        let is_bond = stacking::is_bond(link);
        let own = match is_bond {
            true => InterfaceDrops { tx_dropped: own.tx_dropped, ..InterfaceDrops::default() },
            false => own,
        };
        let mut counters = vec![(CounterSource::Driver(link.header.index), own)];
        for nic in below.iter().filter(|it| stacking::lower_devices(it, all).is_empty()) {
            let is_backup = stacking::is_backup(nic);
            let source = if is_backup { CounterSource::Backup } else { CounterSource::Driver };
            // A frame that the kernel dropped because nothing wanted it may have been for another
            // device on the same NIC. So such drops count only for a bond's active members.
            let drops = InterfaceDrops::of(nic, is_bond && !is_backup);
            counters.push((source(nic.header.index), InterfaceDrops { tx_dropped: 0, ..drops }));
        }
        let of_queueing = |(index, tx_dropped)| {
            (
                CounterSource::Queueing(index),
                InterfaceDrops { tx_dropped, ..InterfaceDrops::default() },
            )
        };
        if !below.is_empty() {
            let indexes = Vec::from_iter(below.iter().map(|it| it.header.index));
            counters.extend(netlink::queueing_drops(&indexes).into_iter().map(of_queueing));
        }
        Self(counters)
    }

    /// The frames lost since the `earlier` counters were read. A device that has joined since then
    /// starts from its present counts. A counter that has fallen is taken to have been reset.
    pub fn since(&self, earlier: &Self) -> InterfaceDrops {
        let mut total = InterfaceDrops::default();
        for (source, now) in &self.0 {
            let before = earlier.0.iter().find(|it| it.0 == *source).map_or(*now, |it| it.1);
            total += now.combine(before, |now, before| now.checked_sub(before).unwrap_or(now));
        }
        total
    }
}

impl InterfaceDrops {
    fn of(link: &LinkMessage, with_kernels_drops: bool) -> Self {
        let Some(stats) = link.attributes.iter().find_map(|attribute| match attribute {
            LinkAttribute::Stats64(stats) => Some(stats),
            _ => None,
        }) else {
            return Self::default();
        };
        // Drivers count a full ring under any of these three counters, and some under two at once.
        let missed = stats.rx_missed_errors.max(stats.rx_fifo_errors).max(stats.rx_over_errors);
        // Not every driver adds these errors to `rx_errors`.
        let damaged = stats.rx_length_errors + stats.rx_crc_errors + stats.rx_frame_errors;
        Self {
            rx_dropped: missed + if with_kernels_drops { stats.rx_dropped } else { 0 },
            rx_errors: stats.rx_errors.max(damaged),
            tx_dropped: stats.tx_dropped,
            tx_errors: stats.tx_errors,
        }
    }

    fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            rx_dropped: each(self.rx_dropped, other.rx_dropped),
            rx_errors: each(self.rx_errors, other.rx_errors),
            tx_dropped: each(self.tx_dropped, other.tx_dropped),
            tx_errors: each(self.tx_errors, other.tx_errors),
        }
    }
}

impl std::ops::AddAssign for InterfaceDrops {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, |a, b| a + b);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_after_a_reset_are_counted_and_a_new_members_old_drops_are_not() {
        let reading = |counts: &[(u32, u64)]| {
            let drops = |tx_dropped| InterfaceDrops { tx_dropped, ..InterfaceDrops::default() };
            DropCounters(
                counts.iter().map(|it| (CounterSource::Queueing(it.0), drops(it.1))).collect(),
            )
        };
        let before = reading(&[(1, 500), (2, 10), (3, 70)]);
        assert_eq!(reading(&[(1, 198), (2, 12), (4, 9000)]).since(&before).tx_dropped, 200);
    }
}
