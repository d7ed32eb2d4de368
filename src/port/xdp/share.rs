//! Shares the frames for receiving among the RX queues, in proportion to their traffic.
//!
//! A NIC may have a queue for each core, and still hash all of one switch's tunnel to a single
//! queue. So a ring starts small, and grows with its share of the packets. The kernel never gives
//! back an unused frame, so a ring shrinks only as packets use its frames up.

use crate::Result;
use crate::port::{Options, layout};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A ring's share is recomputed each time that its queue has received this many packets.
const REVIEW_EVERY: usize = 256;

/// The sizes that a ring can have, in frames, among the rings on one UMEM.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RingSizes {
    /// The size until the ring's queue has received a packet.
    pub idle: usize,
    /// The size while the pool is nearly used up.
    pub when_pool_low: usize,
    /// The size that a ring is guaranteed once its queue has received a packet.
    pub guaranteed: usize,
    /// The largest size.
    pub most: usize,
    /// How many frames all the rings together may have on top of their guaranteed sizes.
    pub spare: usize,
}

impl RingSizes {
    /// The sizes for `queues` rings on a pool of `frames`.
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
        let when_pool_low = layout::frames_when_pool_low(frames, queues, even);
        Ok(match queues {
            _ if options.rx_ring.is_some() => Self::fixed(even),
            1 => Self { when_pool_low, ..Self::fixed(even) },
            _ => {
                let idle = when_pool_low.min(even / 2);
                let spare = queues * (even - idle);
                let most = (even + spare).min(layout::MAX_RING);
                Self { idle, when_pool_low, guaranteed: even, most, spare }
            }
        })
    }

    /// The sizes for `queues` rings that only receive, and that share a staging UMEM of `frames`.
    pub fn on_staging(frames: usize, queues: usize) -> Self {
        let guaranteed = frames / queues / 3;
        // An eighth of the frames is left for the packets that are being copied to the pool.
        let spare = frames * 7 / 8 - queues * guaranteed;
        Self { most: (guaranteed + spare).min(layout::MAX_RING), spare, ..Self::fixed(guaranteed) }
    }

    pub fn fixed(frames: usize) -> Self {
        Self { idle: frames, when_pool_low: frames, guaranteed: frames, most: frames, spare: 0 }
    }
}

/// The spare frames that the rings on one UMEM share.
pub(super) struct RingBudget {
    sizes: RingSizes,
    unclaimed: AtomicUsize,
    /// How many packets all the rings together have received. The count wraps.
    packets: AtomicUsize,
}

impl RingBudget {
    pub fn new(sizes: RingSizes) -> Arc<Self> {
        Arc::new(Self { sizes, unclaimed: sizes.spare.into(), packets: 0.into() })
    }
}

/// One ring's part of a [`RingBudget`].
pub(super) struct RingShare {
    budget: Arc<RingBudget>,
    frames: usize,
    /// How many of the budget's spare frames this ring has taken.
    claimed: usize,
    /// How many packets this ring has received since its last review.
    packets: usize,
    /// The budget's packet count at that review.
    all_packets: usize,
}

impl RingShare {
    pub fn of(budget: &Arc<RingBudget>) -> Self {
        let frames = budget.sizes.idle;
        Self { budget: Arc::clone(budget), frames, claimed: 0, packets: 0, all_packets: 0 }
    }

    /// How many frames the ring should have.
    #[inline]
    pub fn frames(&self) -> usize {
        self.frames
    }

    /// Records that the queue has received `packets`, and that its ring has `in_ring` frames left.
    #[inline]
    pub fn on_received(&mut self, packets: usize, in_ring: usize) {
        if packets > 0 {
            self.frames = self.frames.max(self.budget.sizes.guaranteed);
            self.packets += packets;
            if self.packets >= REVIEW_EVERY {
                self.review(in_ring);
            }
        }
    }

    #[cold]
    fn review(&mut self, in_ring: usize) {
        let RingBudget { sizes, unclaimed, packets } = &*self.budget;
        let own = std::mem::take(&mut self.packets);
        let total = packets.fetch_add(own, Relaxed).wrapping_add(own);
        let of_all = total.wrapping_sub(std::mem::replace(&mut self.all_packets, total)).max(own);
        let due = (sizes.idle + sizes.spare * own / of_all).min(sizes.most);
        let [wanted, kept] = [due, in_ring].map(|it| it.saturating_sub(sizes.guaranteed));
        // Leave a quarter of the spare frames, in case the traffic moves to another queue.
        let allowed = |free: usize| wanted.min((free + self.claimed) * 3 / 4);
        let claim = |free| allowed(free).max(kept.min(self.claimed));
        let free = unclaimed.update(Relaxed, Relaxed, |free| free + self.claimed - claim(free));
        (self.frames, self.claimed) = (sizes.guaranteed + allowed(free), claim(free));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::port::Intake;
    use crate::units::ByteCount;

    /// The rings of 63 queues on the default pool, each with the frames that it has.
    fn rings() -> (RingSizes, Vec<(RingShare, usize)>) {
        let options = Options::new(Intake::Deflected, ByteCount(256 << 20));
        let sizes = RingSizes::on_pool((256 << 20) / 2368, 2368, 63, &options).unwrap();
        let budget = RingBudget::new(sizes);
        (sizes, (0..63).map(|_| (RingShare::of(&budget), sizes.idle)).collect())
    }

    fn receive((share, frames): &mut (RingShare, usize), batches: usize) {
        for _ in 0..batches {
            share.on_received(64, *frames - 64);
            *frames = share.frames().max(*frames - 64);
        }
    }

    #[test]
    fn the_one_busy_queue_gets_the_frames_and_gives_them_back_when_traffic_spreads() {
        let (sizes, mut rings) = rings();
        receive(&mut rings[40], 8);
        assert!(rings[40].1 > 20 * sizes.guaranteed && rings[41].1 == sizes.idle, "{sizes:?}");
        assert!(rings.iter().map(|it| it.1).sum::<usize>() <= 63 * sizes.guaranteed);
        (0..400).for_each(|_| rings.iter_mut().for_each(|ring| receive(ring, 1)));
        assert!(rings.iter().all(|it| it.1 == sizes.guaranteed));
    }

    #[test]
    fn traffic_that_wanders_over_every_queue_takes_a_bounded_number_of_frames() {
        let (sizes, mut rings) = rings();
        rings.iter_mut().for_each(|ring| receive(ring, 100));
        assert!(rings[1].1 > 4 * sizes.guaranteed && rings[62].1 >= sizes.guaranteed);
        assert!(rings.iter().map(|it| it.1).sum::<usize>() <= 63 * sizes.guaranteed + sizes.spare);
    }
}
