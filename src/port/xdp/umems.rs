//! Chooses which RX queues are bound to which UMEM, and estimates the kernel memory that this
//! takes.
//!
//! A UMEM is memory that is registered for AF_XDP. For each queue that is bound to one, the kernel
//! keeps a record of every frame in it. So only some queues are *direct*, which means bound to the
//! pool. The others are *staged*: they have a small UMEM, and copy to and from the pool.

use crate::pool::Pool;
use crate::port::{Options, layout};
use crate::units::ByteCount;
use crate::{Error, Result};

/// The kernel's record of one frame, in bytes. Each queue has one for every frame of its UMEM, so a
/// 16 GiB pool of 4,096-byte frames costs 512 MiB a queue.
const KERNEL_BYTES_PER_FRAME: u64 = 128;
/// The kernel keeps one queue's records in one allocation, which must be under 2 GiB.
pub(super) const MAX_FRAMES: u64 = i32::MAX as u64 / KERNEL_BYTES_PER_FRAME;
/// The most staged queues that share one UMEM. A busy queue can use most of that UMEM.
const GROUP: usize = 8;
/// By default in copy mode, the kernel's records may take this percentage of the pool's size. With
/// the rings and the list of pinned pages, the total comes to a quarter.
const KERNEL_PERCENT: u64 = 23;

/// The inputs for choosing a [`UmemLayout`].
pub(super) struct UmemRequest<'a> {
    pub options: &'a Options,
    pub frame_len: usize,
    pub is_zero_copy: bool,
    /// For each queue, in the order in which they are bound, whether it will send.
    pub sends: Vec<bool>,
    /// The memory that is free for the kernel, once the pool has been made.
    pub free: Option<ByteCount>,
}

/// The UMEMs to create, and the queues that are bound to each.
#[derive(Debug)]
pub(super) struct UmemLayout {
    /// The pool's size, after the staging UMEMs have been taken out of it.
    pub pool: ByteCount,
    /// How many queues, from the first on, are direct.
    pub direct: usize,
    /// For each further UMEM, how many of the next queues are bound to it.
    pub groups: Vec<usize>,
    /// The size that each staged queue adds to its UMEM.
    pub staging: ByteCount,
    pub kernel_memory: ByteCount,
    /// Whether a lack of free memory made some queues staged that would otherwise be direct.
    pub is_memory_limited: bool,
}

impl UmemRequest<'_> {
    /// Chooses the layout with the wanted number of direct queues. If that number is a default and
    /// too little memory is free for it, fewer queues are direct.
    pub fn choose(&self) -> Result<UmemLayout> {
        let (pool, queues) = (self.options.pool.0, self.sends.len());
        let ring = layout::receive_frames(
            pool as usize / self.frame_len,
            self.frame_len,
            queues,
            self.options,
        )?;
        // A staged queue gets its receive ring's frames, and a third more for sending.
        let staging = ByteCount((ring * self.frame_len * 4 / 3) as u64).max(Pool::MIN_SIZE);
        // List the layouts from the most direct queues to the fewest, for as long as staging leaves
        // the pool at least half its size.
        let choices = (1..=queues).rev().map_while(|direct| self.with(direct, staging));
        let mut choices = Vec::from_iter(choices);
        // Staging would undo zero-copy, and a small pool costs the kernel less than staging would.
        let saves_memory = !self.is_zero_copy && staging.0 < self.records(pool);
        let wanted = match self.options.direct_queues {
            Some(direct) => choices.iter().position(|it| it.direct == direct.clamp(1, queues)),
            None if saves_memory => {
                let is_within_limit =
                    |it: &UmemLayout| it.kernel_memory.0 <= pool * KERNEL_PERCENT / 100;
                choices.iter().position(is_within_limit).or(Some(choices.len() - 1))
            }
            None => Some(0),
        };
        let wanted = wanted.ok_or_else(|| {
            Error::new("the pool is too small to stage that many queues")
                .fix("pass a larger --pool or --direct-queues")
        })?;
        choices.truncate(self.options.direct_queues.map_or(queues, |_| wanted + 1));
        let free = self.free.unwrap_or(ByteCount(u64::MAX));
        // A tenth is left for the rings, and for the process itself.
        match choices[wanted..].iter().position(|it| it.kernel_memory.0 <= free.0 / 10 * 9) {
            Some(fewer) => Ok(UmemLayout { is_memory_limited: fewer > 0, ..choices.swap_remove(wanted + fewer) }),
            None => Err(Error::new(format!(
                "the kernel needs {} to bind {queues} RX queues to a pool of {}, and only {free} is free beside the pool",
                choices[choices.len() - 1].kernel_memory,
                self.options.pool,
            ))
            .fix("pass a smaller --pool or --direct-queues, or give the NIC fewer queues with `ethtool -L`")),
        }
    }

    fn with(&self, direct: usize, staging: ByteCount) -> Option<UmemLayout> {
        let staged = &self.sends[direct..];
        let pool = self.options.pool.0.checked_sub(staged.len() as u64 * staging.0);
        let pool = pool.filter(|left| *left >= self.options.pool.0 / 2)?;
        // A queue that sends has a UMEM to itself, and so does every queue if the ring size is
        // fixed.
        let can_share = |a: &bool, b: &bool| !a && !b && self.options.rx_ring.is_none();
        let groups =
            Vec::from_iter(staged.chunk_by(can_share).flat_map(|it| group_sizes(it.len())));
        let for_group = |&queues: &usize| queues as u64 * self.records(queues as u64 * staging.0);
        let kernel = direct as u64 * self.records(pool) + groups.iter().map(for_group).sum::<u64>();
        let (pool, kernel_memory) = (ByteCount(pool), ByteCount(kernel));
        Some(UmemLayout { pool, direct, groups, staging, kernel_memory, is_memory_limited: false })
    }

    /// The bytes of kernel memory that one queue costs on a UMEM of `bytes`.
    fn records(&self, bytes: u64) -> u64 {
        bytes / self.frame_len as u64 * KERNEL_BYTES_PER_FRAME
    }
}

/// Splits `queues` into groups of nearly equal size. A small last group would leave its queues far
/// less room than the others have.
fn group_sizes(queues: usize) -> impl Iterator<Item = usize> {
    let groups = queues.div_ceil(GROUP);
    (0..groups).map(move |index| (queues - index).div_ceil(groups))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::port::Intake;

    /// For a pool of 16 GiB and 64 queues, of which two send.
    fn choose(is_zero_copy: bool, direct: Option<usize>, free_mib: u64) -> Result<UmemLayout> {
        let mut options = Options::new(Intake::Deflected, ByteCount(16 << 30));
        options.direct_queues = direct;
        let frame_len = if is_zero_copy { 4096 } else { 2368 };
        let (sends, free) = ((0..64).map(|it| it < 2).collect(), Some(ByteCount(free_mib << 20)));
        UmemRequest { options: &options, frame_len, is_zero_copy, sends, free }.choose()
    }

    #[test]
    fn fewer_queues_are_direct_where_the_kernels_records_would_not_fit() {
        let unlimited = choose(true, None, 64 << 10).unwrap();
        assert_eq!(
            (unlimited.direct, unlimited.kernel_memory.0, unlimited.is_memory_limited),
            (64, 32 << 30, false)
        );
        let limited = choose(true, None, 8 << 10).unwrap();
        // Nine tenths of the free memory may be used, and one more direct queue would take 512 MiB.
        let unused = ((8u64 << 30) / 10 * 9).checked_sub(limited.kernel_memory.0);
        assert!(limited.is_memory_limited && unused.is_some_and(|it| it < 512 << 20));
        assert_eq!(limited.direct + limited.groups.iter().sum::<usize>(), 64);
    }

    #[test]
    fn a_layout_that_does_not_fit_free_memory_is_refused_with_a_fix() {
        for (direct, free_mib) in [(Some(64), 8 << 10), (None, 100)] {
            let error = choose(true, direct, free_mib).unwrap_err().to_string();
            assert!(error.contains("64 RX queues") && error.contains("--direct-queues"), "{error}");
        }
    }

    #[test]
    fn copy_mode_keeps_kernel_memory_under_a_quarter_and_gives_a_sender_its_own_umem() {
        assert!(choose(false, None, 64 << 10).unwrap().kernel_memory.0 < 4 << 30);
        assert_eq!(choose(false, Some(1), 64 << 10).unwrap().groups[..2], [1, GROUP]);
    }

    #[test]
    fn no_group_of_staged_queues_is_much_smaller_than_the_others() {
        assert_eq!(Vec::from_iter(group_sizes(61)), [8, 8, 8, 8, 8, 7, 7, 7]);
        assert_eq!(Vec::from_iter(group_sizes(9)), [5, 4]);
        assert!((1..200).all(|queues| group_sizes(queues).sum::<usize>() == queues));
    }
}
