//! Remembers exactly which PSNs a mirror has not shown.
//!
//! A node on the path takes any gap for the cause of the next go-back. A mirror that misses packets
//! always has a recent gap, and every loss would then seem to have happened before this point.

use spillway::wire::Psn;

const BLOCKS: usize = 1 << 14;
const PSNS_IN_BLOCK: u32 = u64::BITS;
/// Only the start of a longer gap is remembered, since that is where a sender goes back to.
const LONGEST: u32 = 64 * PSNS_IN_BLOCK;

/// A bit for each of 64 PSNs of one connection.
#[derive(Clone, Copy, Default)]
struct Block {
    tag: u64,
    missing: u64,
}

/// The gaps of all a worker's connections. A later gap may displace an earlier one.
pub(super) struct GapTable(Box<[Block]>);

impl GapTable {
    pub fn new() -> Self {
        Self(vec![Block::default(); BLOCKS].into())
    }

    /// Notes that the `count` PSNs before `end` are missing. `connection` is a hash.
    pub fn add(&mut self, connection: u64, count: u32, end: Psn) {
        let start = end + count.wrapping_neg();
        for psn in (0..count.min(LONGEST)).map(|offset| start + offset) {
            let (block, tag, bit) = self.find(connection, psn);
            *block = Block { tag, missing: bit | if block.tag == tag { block.missing } else { 0 } };
        }
    }

    /// Notes that `psn` has come, and returns whether it was missing.
    pub fn fill(&mut self, connection: u64, psn: Psn) -> bool {
        let (block, tag, bit) = self.find(connection, psn);
        let was_missing = block.tag == tag && block.missing & bit != 0;
        block.missing &= if was_missing { !bit } else { u64::MAX };
        was_missing
    }

    fn find(&mut self, connection: u64, psn: Psn) -> (&mut Block, u64, u64) {
        let tag = connection.wrapping_add((psn.get() / PSNS_IN_BLOCK).into());
        (&mut self.0[tag as usize % BLOCKS], tag, 1 << (psn.get() % PSNS_IN_BLOCK))
    }
}
