//! Provides doubly linked lists whose entries all come from one dense table of fixed size.
//!
//! A list takes its entries a block at a time. So packets that leave together have adjacent
//! entries, which can be prefetched well before they are needed. Following the links alone would
//! not allow that.

use spillway::sys::{large_table, prefetch};

const NONE: u32 = u32::MAX;
const BLOCK: u32 = 8;

/// An entry's place in the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Index(u32);

/// The two ends of one list. A list keeps the unused part of its block even while it is empty.
pub(crate) struct List {
    first: u32,
    last: u32,
    /// The next unused entry of the list's latest block, or a multiple of `BLOCK` if there is none.
    unused: u32,
}

impl List {
    pub const EMPTY: Self = Self { first: NONE, last: NONE, unused: 0 };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == NONE
    }
}

struct Entry<T> {
    value: Option<T>,
    /// This is not kept up to date in the first entry of a list.
    previous: u32,
    next: u32,
}

/// The entries of all lists. Memory is reserved at once but touched only as it is needed, so every
/// shard can afford a table large enough for the whole pool.
pub(crate) struct Entries<T> {
    entries: Vec<Entry<T>>,
    /// For each block in use, how many of its entries have yet to be taken out.
    pending: Vec<u8>,
    free_blocks: Vec<u32>,
}

impl<T> Entries<T> {
    /// Makes a table for up to `values` values in up to `lists` lists.
    pub fn with_capacity(values: usize, lists: usize) -> Self {
        // Each list has a partly used block at either end. Values that are inserted out of order
        // can leave more blocks partly used, hence the factor of 2.
        let blocks = 2 * values.div_ceil(BLOCK as usize) + 2 * lists;
        let entries = large_table(blocks * BLOCK as usize);
        Self {
            entries,
            pending: Vec::with_capacity(blocks),
            free_blocks: Vec::with_capacity(blocks),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, index: Index) -> &mut T {
        self.entries[index.0 as usize].value.as_mut().expect("a listed entry has a value")
    }

    #[inline]
    pub fn front(&self, list: &List) -> Option<(Index, &T)> {
        self.at(list.first)
    }

    /// The entries of `list`, from its end to its start.
    #[inline]
    pub fn backwards(&self, list: &List) -> impl Iterator<Item = (Index, &T)> {
        let first = list.first;
        let previous = move |index: Index| {
            self.at(self.entries[index.0 as usize].previous).filter(|_| index.0 != first)
        };
        std::iter::successors(self.at(list.last), move |&(index, _)| previous(index))
    }

    #[inline(always)]
    pub fn push_back(&mut self, list: &mut List, value: T) {
        let index =
            self.occupy(list, Entry { value: Some(value), previous: list.last, next: NONE });
        *self.entries.get_mut(list.last as usize).map_or(&mut list.first, |it| &mut it.next) =
            index;
        list.last = index;
    }

    #[inline(always)]
    pub fn insert_before(&mut self, list: &mut List, Index(next): Index, value: T) {
        let previous = if next == list.first { NONE } else { self.entries[next as usize].previous };
        let index = self.occupy(list, Entry { value: Some(value), previous, next });
        *self.entries.get_mut(previous as usize).map_or(&mut list.first, |it| &mut it.next) = index;
        self.entries[next as usize].previous = index;
    }

    #[inline(always)]
    pub fn pop_front(&mut self, list: &mut List) -> Option<T> {
        let index = list.first;
        let entry = self.entries.get_mut(index as usize)?;
        let value = entry.value.take();
        list.first = entry.next;
        if list.first == NONE {
            list.last = NONE;
        }
        let pending = &mut self.pending[(index / BLOCK) as usize];
        *pending -= 1;
        if *pending == 0 {
            self.free_blocks.push(index / BLOCK);
            self.prefetch_block_after(list.first);
        }
        value
    }

    /// Asks the CPU for the entries at the front of `list`.
    #[inline]
    pub fn prefetch_front(&self, list: &List) {
        self.prefetch(list.first, BLOCK / 2);
    }

    /// Asks the CPU for the entries that the next push will write to.
    #[inline]
    pub fn prefetch_back(&self, list: &List) {
        self.prefetch(list.last, 2);
    }

    #[inline]
    fn prefetch_block_after(&self, index: u32) {
        if let Some(last) = self.entries.get((index | (BLOCK - 1)) as usize) {
            self.prefetch(last.next, BLOCK);
        }
    }

    #[inline]
    fn prefetch(&self, from: u32, count: u32) {
        if from != NONE {
            let start = self.entries.as_ptr().wrapping_add(from as usize).cast::<u8>();
            let lines = (count as usize * size_of::<Entry<T>>()).div_ceil(64);
            (0..=lines).for_each(|line| prefetch(start.wrapping_add(64 * line)));
        }
    }

    #[inline]
    fn at(&self, index: u32) -> Option<(Index, &T)> {
        Some((Index(index), self.entries.get(index as usize)?.value.as_ref()?))
    }

    #[inline(always)]
    fn occupy(&mut self, list: &mut List, entry: Entry<T>) -> u32 {
        if list.unused.is_multiple_of(BLOCK) {
            let block = self.free_blocks.pop().unwrap_or_else(|| self.add_block());
            self.pending[block as usize] = BLOCK as u8;
            list.unused = block * BLOCK;
        }
        self.entries[list.unused as usize] = entry;
        list.unused += 1;
        list.unused - 1
    }

    #[cold]
    fn add_block(&mut self) -> u32 {
        self.entries.extend((0..BLOCK).map(|_| Entry { value: None, previous: NONE, next: NONE }));
        self.pending.push(0);
        self.pending.len() as u32 - 1
    }
}
