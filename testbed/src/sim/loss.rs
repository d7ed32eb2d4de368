//! Loses packets at random on one direction of a link, singly or in bursts.
//!
//! This is Gilbert's model with two states: the link loses every packet or none, and after each
//! packet it may change state.

use crate::model::variation::chance;
use spillway::wire::{Encapsulation, Ip, protocol};

pub(super) struct RandomLoss {
    /// The probability of a loss after a packet that passed, and after one that was lost.
    after_pass: f64,
    after_loss: f64,
    is_losing: bool,
    seed: (u32, usize),
    packets: u64,
    pub lost: u64,
}

impl RandomLoss {
    /// Loses `share` of all packets, in bursts of `burst` packets on average. With a `burst` of 1,
    /// each packet's fate is independent of the last one's.
    pub fn new(share: f64, burst: f64, seed: (u32, usize)) -> Self {
        let after_loss = share.max(1.0 - 1.0 / burst);
        let after_pass = share * (1.0 - after_loss) / (1.0 - share);
        Self { after_pass, after_loss, is_losing: false, seed, packets: 0, lost: 0 }
    }

    /// Whether the link loses this frame. Only RoCE and pings can be lost, since the run's accounts
    /// do not follow the switches' own messages.
    pub fn loses(&mut self, head: &[u8], len: usize) -> bool {
        let is_ping = |ip: Ip| matches!(ip.protocol, protocol::ICMP | protocol::ICMPV6);
        let is_exposed = Encapsulation::parse(head, len).is_ok_and(|it| {
            it.roce(head).is_ok()
                || Ip::parse(it.inner.ether_type, &head[it.start..]).is_ok_and(is_ping)
        });
        is_exposed && self.loses_next()
    }

    fn loses_next(&mut self) -> bool {
        self.packets += 1;
        let probability = if self.is_losing { self.after_loss } else { self.after_pass };
        self.is_losing = chance((self.seed, self.packets)) < probability;
        self.lost += u64::from(self.is_losing);
        self.is_losing
    }
}

#[cfg(test)]
mod tests {
    use super::RandomLoss;

    #[test]
    fn the_share_lost_and_the_mean_burst_are_those_that_were_asked_for() {
        for burst in [1.0, 4.0] {
            let mut link = RandomLoss::new(0.01, burst, (0, 0));
            let fates = Vec::from_iter((0..1_000_000).map(|_| link.loses_next()));
            let bursts = fates.chunk_by(|a, b| a == b).filter(|run| run[0]).count();
            let [share, mean] = [1_000_000, bursts].map(|per| link.lost as f64 / per as f64);
            assert!((share / 0.01 - 1.0).abs() < 0.08, "{share}");
            assert!((mean / burst - 1.0).abs() < 0.05, "{mean}");
        }
    }
}
