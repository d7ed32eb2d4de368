//! Sharing the frames for receiving among RX queues, by their traffic.
//!
//! A NIC may have a queue for each core, and yet hash all of one switch's tunnel to a single one.
//! So a ring starts small, and grows with its share of the packets. The kernel never gives back a
//! frame that it has been lent, so a ring shrinks only as packets use it up.

use crate::Result;
use crate::port::{Options, layout};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How many packets a queue receives between two looks at its share.
const REVIEW_EVERY: usize = 256;

/// The sizes that a ring can have, in frames, among the rings on one UMEM.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RingSizes {
    /// Until its queue has had a packet.
    pub idle: usize,
    /// While the pool is nearly used up.
    pub lean: usize,
    /// What it is sure of once it has had a packet.
    pub assured: usize,
    pub most: usize,
    /// What all the rings together may have on top of that.
    pub spare: usize,
}

impl RingSizes {
    /// For each of `queues` on a pool of `frames`.
    pub fn on_pool(
        frames: usize,
        frame_len: usize,
        queues: usize,
        options: &Options,
    ) -> Result<Self> {
        if queues == 0 {
            return Ok(Self::default());
        }
        let even = layout::receive_frames(frames, frame_len, queues, options)?;
        let lean = layout::lean_frames(frames, queues, even);
        Ok(match queues {
            _ if options.rx_ring.is_some() => Self::fixed(even),
            1 => Self { lean, ..Self::fixed(even) },
            _ => {
                let idle = lean.min(even / 2);
                let spare = queues * (even - idle);
                let most = (even + spare).min(layout::MAX_RING);
                Self { idle, lean, assured: even, most, spare }
            }
        })
    }

    /// For each of `queues` that have a UMEM of `frames` to themselves, and only receive.
    pub fn on_staging(frames: usize, queues: usize) -> Self {
        let assured = frames / queues / 3;
        // An eighth is for the packets that are being copied out.
        let spare = frames * 7 / 8 - queues * assured;
        Self { most: (assured + spare).min(layout::MAX_RING), spare, ..Self::fixed(assured) }
    }

    pub fn fixed(frames: usize) -> Self {
        Self { idle: frames, lean: frames, assured: frames, most: frames, spare: 0 }
    }
}

/// What the rings on one UMEM share.
pub(super) struct Budget {
    sizes: RingSizes,
    unclaimed: AtomicUsize,
    /// The packets that all of them have had. It wraps.
    packets: AtomicUsize,
}

impl Budget {
    pub fn new(sizes: RingSizes) -> Arc<Self> {
        Arc::new(Self { sizes, unclaimed: sizes.spare.into(), packets: 0.into() })
    }
}

/// One ring's part of a [`Budget`].
pub(super) struct Share {
    budget: Arc<Budget>,
    frames: usize,
    claimed: usize,
    /// Its own packets since the last review, and the budget's count at that review.
    packets: usize,
    all_packets: usize,
}

impl Share {
    pub fn of(budget: &Arc<Budget>) -> Self {
        let frames = budget.sizes.idle;
        Self { budget: Arc::clone(budget), frames, claimed: 0, packets: 0, all_packets: 0 }
    }

    /// How many frames the ring should have.
    #[inline]
    pub fn frames(&self) -> usize {
        self.frames
    }

    /// The queue has brought `packets`, and its ring has `in_ring` frames left.
    #[inline]
    pub fn on_received(&mut self, packets: usize, in_ring: usize) {
        if packets > 0 {
            self.frames = self.frames.max(self.budget.sizes.assured);
            self.packets += packets;
            if self.packets >= REVIEW_EVERY {
                self.review(in_ring);
            }
        }
    }

    #[cold]
    fn review(&mut self, in_ring: usize) {
        let Budget { sizes, unclaimed, packets } = &*self.budget;
        let own = std::mem::take(&mut self.packets);
        let total = packets.fetch_add(own, Relaxed).wrapping_add(own);
        let of_all = total.wrapping_sub(std::mem::replace(&mut self.all_packets, total)).max(own);
        let due = (sizes.idle + sizes.spare * own / of_all).min(sizes.most);
        let [wanted, kept] = [due, in_ring].map(|it| it.saturating_sub(sizes.assured));
        // It leaves a quarter, for the day when the traffic moves to another queue.
        let allowed = |free: usize| wanted.min((free + self.claimed) * 3 / 4);
        let claim = |free| allowed(free).max(kept.min(self.claimed));
        let free = unclaimed.update(Relaxed, Relaxed, |free| free + self.claimed - claim(free));
        (self.frames, self.claimed) = (sizes.assured + allowed(free), claim(free));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::port::Intake;
    use crate::units::ByteCount;

    /// The rings of 63 queues on the default pool, each with the frames that it has.
    fn rings() -> (RingSizes, Vec<(Share, usize)>) {
        let options = Options::new(Intake::Deflected, ByteCount(256 << 20));
        let sizes = RingSizes::on_pool((256 << 20) / 2368, 2368, 63, &options).unwrap();
        let budget = Budget::new(sizes);
        (sizes, (0..63).map(|_| (Share::of(&budget), sizes.idle)).collect())
    }

    fn receive((share, frames): &mut (Share, usize), batches: usize) {
        for _ in 0..batches {
            share.on_received(64, *frames - 64);
            *frames = share.frames().max(*frames - 64);
        }
    }

    #[test]
    fn the_one_busy_queue_gets_the_frames_and_gives_them_back_when_traffic_spreads() {
        let (sizes, mut rings) = rings();
        receive(&mut rings[40], 8);
        assert!(rings[40].1 > 20 * sizes.assured && rings[41].1 == sizes.idle, "{sizes:?}");
        assert!(rings.iter().map(|it| it.1).sum::<usize>() <= 63 * sizes.assured);
        (0..400).for_each(|_| rings.iter_mut().for_each(|ring| receive(ring, 1)));
        assert!(rings.iter().all(|it| it.1 == sizes.assured));
    }

    #[test]
    fn traffic_that_wanders_over_every_queue_takes_a_bounded_number_of_frames() {
        let (sizes, mut rings) = rings();
        rings.iter_mut().for_each(|ring| receive(ring, 100));
        assert!(rings[1].1 > 4 * sizes.assured && rings[62].1 >= sizes.assured);
        assert!(rings.iter().map(|it| it.1).sum::<usize>() <= 63 * sizes.assured + sizes.spare);
    }
}
