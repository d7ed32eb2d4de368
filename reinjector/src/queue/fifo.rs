//! Provides first-in, first-out lists whose entries all come from one table of fixed size.
//!
//! A list is a chain of blocks, and its entries are adjacent within each block. So packets that
//! leave together can be read as a slice, and prefetched well before they are needed. Inserting in
//! the middle shifts the later entries, which suits a packet that was overtaken by only a few.

use spillway::sys::{large_table, prefetch};

const NONE: u32 = u32::MAX;
const BLOCK: u32 = 16;

/// An entry's place in the table. It is valid until its list changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Index(u32);

/// The two ends of one list. Once it has had an entry, a list keeps a block even while it is empty.
pub(crate) struct Fifo {
    first: u32,
    /// The unused entry that follows the last.
    end: u32,
}

impl Fifo {
    pub const EMPTY: Self = Self { first: NONE, end: NONE };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == self.end
    }
}

/// The first entries of a block's neighbours. `previous` is out of date in a list's first block.
#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

/// The entries of all the lists. Memory is reserved at once but touched only as it is needed, so every
/// shard can afford a table large enough for the whole pool.
pub(crate) struct Fifos<T> {
    /// An entry that is not between the ends of a list owns nothing.
    entries: Vec<T>,
    /// Indexed by block.
    links: Vec<Links>,
    /// The first entry of each free block.
    free_blocks: Vec<u32>,
}

impl<T: Default> Fifos<T> {
    /// Makes a table for up to `values` values in up to `lists` lists.
    pub fn with_capacity(values: usize, lists: usize) -> Self {
        // Each list has a partly used block at either end.
        let blocks = values.div_ceil(BLOCK as usize) + 2 * lists;
        Self {
            entries: large_table(blocks * BLOCK as usize),
            links: Vec::with_capacity(blocks),
            free_blocks: Vec::with_capacity(blocks),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, index: Index) -> &mut T {
        &mut self.entries[index.0 as usize]
    }

    #[inline]
    pub fn front(&self, list: &Fifo) -> Option<(Index, &T)> {
        (!list.is_empty()).then(|| self.at(list.first))
    }

    /// Takes back the block that an empty list keeps.
    pub fn release(&mut self, list: Fifo) {
        self.free_blocks.extend((list.first != NONE).then_some(list.first & !(BLOCK - 1)));
    }

    /// The entries of `list`, from its end to its start.
    #[inline]
    pub fn backwards(&self, list: &Fifo) -> impl Iterator<Item = (Index, &T)> {
        let first = list.first;
        let before = move |&index: &u32| (index != first).then(|| self.before(index));
        std::iter::successors(before(&list.end), before).map(|index| self.at(index))
    }

    #[inline(always)]
    pub fn push_back(&mut self, list: &mut Fifo, value: T) {
        let mut end = list.end;
        let entry = match self.entries.get_mut(end as usize) {
            Some(entry) => entry,
            None => {
                end = self.start(list);
                &mut self.entries[end as usize]
            }
        };
        *entry = value;
        list.end = end + 1;
        if (end + 1).is_multiple_of(BLOCK) {
            self.extend(list);
        }
    }

    /// Adds a value before the entry `next`, or else at the end.
    #[inline(always)]
    pub fn insert(&mut self, list: &mut Fifo, next: Option<Index>, value: T) {
        match next {
            None => self.push_back(list, value),
            Some(next) => self.insert_before(list, next, value),
        }
    }

    #[cold]
    fn insert_before(&mut self, list: &mut Fifo, Index(next): Index, value: T) {
        if next == list.first {
            if list.first.is_multiple_of(BLOCK) {
                let block = self.take_block();
                self.link(block, list.first);
            }
            list.first = self.before(list.first);
            self.entries[list.first as usize] = value;
            return;
        }
        let mut index = list.end;
        self.push_back(list, value);
        while index != next {
            let earlier = self.before(index);
            self.entries.swap(std::mem::replace(&mut index, earlier) as usize, earlier as usize);
        }
    }

    #[inline(always)]
    pub fn pop_front(&mut self, list: &mut Fifo) -> Option<T> {
        let value = std::mem::take(self.front_block(list).first_mut()?);
        self.advance(list, 1);
        Some(value)
    }

    /// The entries at the front of `list` that lie in one block. After taking values from them, call
    /// [`Self::advance`] with their number.
    #[inline(always)]
    pub fn front_block(&mut self, list: &Fifo) -> &mut [T] {
        let len = list.end.wrapping_sub(list.first).min(BLOCK - list.first % BLOCK);
        self.entries
            .get_mut(list.first as usize..list.first as usize + len as usize)
            .unwrap_or_default()
    }

    /// Moves the front of `list` past `count` entries that have been taken, all from one block.
    #[inline(always)]
    pub fn advance(&mut self, list: &mut Fifo, count: usize) {
        list.first += count as u32;
        if count > 0 && list.first.is_multiple_of(BLOCK) {
            self.free_blocks.push(list.first - BLOCK);
            list.first = self.links(list.first - BLOCK).next;
            self.prefetch(self.links(list.first).next, BLOCK);
        }
    }

    /// Asks the CPU for the entries at the front of `list`.
    #[inline]
    pub fn prefetch_front(&self, list: &Fifo) {
        self.prefetch(list.first, BLOCK / 2);
    }

    /// Asks the CPU for the entry that the next push will write to.
    #[inline]
    pub fn prefetch_back(&self, list: &Fifo) {
        prefetch(self.entries.as_ptr().wrapping_add(list.end as usize));
    }

    #[inline(always)]
    fn prefetch(&self, from: u32, count: u32) {
        if from != NONE {
            let start = self.entries.as_ptr().wrapping_add(from as usize).cast::<u8>();
            let lines = (count as usize * size_of::<T>()).div_ceil(64);
            (0..=lines).for_each(|line| prefetch(start.wrapping_add(64 * line)));
        }
    }

    #[inline]
    fn at(&self, index: u32) -> (Index, &T) {
        (Index(index), &self.entries[index as usize])
    }

    #[inline]
    fn links(&self, index: u32) -> Links {
        self.links[(index / BLOCK) as usize]
    }

    fn before(&self, index: u32) -> u32 {
        if index.is_multiple_of(BLOCK) { self.links(index).previous + BLOCK - 1 } else { index - 1 }
    }

    /// Gives a list its first block, and returns that block's first entry.
    #[cold]
    fn start(&mut self, list: &mut Fifo) -> u32 {
        list.first = self.take_block();
        list.first
    }

    /// Adds a block to a list whose last block has just been filled.
    #[cold]
    fn extend(&mut self, list: &mut Fifo) {
        let block = self.take_block();
        self.link(list.end - BLOCK, block);
        list.end = block;
    }

    #[inline]
    fn link(&mut self, previous: u32, next: u32) {
        self.links[(previous / BLOCK) as usize].next = next;
        self.links[(next / BLOCK) as usize].previous = previous;
    }

    #[inline]
    fn take_block(&mut self) -> u32 {
        let block = self.free_blocks.pop().unwrap_or_else(|| self.add_block());
        self.links[(block / BLOCK) as usize].next = NONE;
        block
    }

    #[cold]
    fn add_block(&mut self) -> u32 {
        self.entries.extend((0..BLOCK).map(|_| T::default()));
        self.links.push(Links { previous: NONE, next: NONE });
        self.entries.len() as u32 - BLOCK
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::VecDeque;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lists_that_share_a_table_behave_like_deques_and_stay_within_it(
            steps in prop::collection::vec((0..2usize, 0..4u8, 0..40usize), 1..200),
        ) {
            const MOST: usize = 100;
            let mut entries = Fifos::with_capacity(2 * MOST, 2);
            let (capacity, mut values) = (entries.links.capacity(), 0..);
            let mut lists = [(); 2].map(|()| (Fifo::EMPTY, VecDeque::new()));
            for (which, action, count) in steps {
                let (list, model) = &mut lists[which];
                for value in values.by_ref().take(count.min(MOST - model.len()) + usize::from(action == 0)) {
                    let from_back = if action == 1 { model.len().saturating_sub(1) } else { count };
                    let next = entries.backwards(list).nth(from_back).map(|(index, _)| index);
                    match (action, next) {
                        (0, _) => prop_assert_eq!(entries.pop_front(list), model.pop_front()),
                        (1 | 2, Some(next)) => {
                            entries.insert_before(list, next, value);
                            model.insert(model.len() - 1 - from_back, value);
                        }
                        _ => {
                            entries.push_back(list, value);
                            model.push_back(value);
                        }
                    }
                }
                prop_assert!(entries.backwards(list).map(|it| it.1).eq(model.iter().rev()));
                prop_assert_eq!(list.is_empty(), model.is_empty());
            }
            prop_assert!(entries.links.len() <= capacity);
        }
    }
}
