//! Doubly linked lists whose entries all come from one dense, fixed table.

const NONE: u32 = u32::MAX;

/// An entry's place in the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Index(u32);

/// The two ends of one list.
pub(crate) struct List {
    first: u32,
    last: u32,
}

impl List {
    pub const EMPTY: Self = Self { first: NONE, last: NONE };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == NONE
    }
}

struct Entry<T> {
    value: Option<T>,
    previous: u32,
    next: u32,
}

/// The entries of all lists. Memory is reserved at once but touched only as it is needed, so every
/// shard can afford a table large enough for the whole pool.
pub(crate) struct Entries<T> {
    entries: Vec<Entry<T>>,
    /// The unused entries, linked by `next`.
    free: u32,
}

impl<T> Entries<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity), free: NONE }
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
        let previous = |index: Index| self.entries[index.0 as usize].previous;
        std::iter::successors(self.at(list.last), move |&(index, _)| self.at(previous(index)))
    }

    /// Adds `value` before the entry `before`, or at the end.
    #[inline]
    pub fn insert(&mut self, list: &mut List, before: Option<Index>, value: T) {
        let next = before.map_or(NONE, |index| index.0);
        let previous = self.entries.get(next as usize).map_or(list.last, |entry| entry.previous);
        let index = self.occupy(Entry { value: Some(value), previous, next });
        *self.entries.get_mut(previous as usize).map_or(&mut list.first, |it| &mut it.next) = index;
        *self.entries.get_mut(next as usize).map_or(&mut list.last, |it| &mut it.previous) = index;
    }

    #[inline]
    pub fn pop_front(&mut self, list: &mut List) -> Option<T> {
        let index = list.first;
        let entry = self.entries.get_mut(index as usize)?;
        let value = entry.value.take();
        list.first = std::mem::replace(&mut entry.next, self.free);
        self.free = index;
        let first = self.entries.get_mut(list.first as usize);
        *first.map_or(&mut list.last, |it| &mut it.previous) = NONE;
        value
    }

    #[inline]
    fn at(&self, index: u32) -> Option<(Index, &T)> {
        Some((Index(index), self.entries.get(index as usize)?.value.as_ref()?))
    }

    #[inline]
    fn occupy(&mut self, entry: Entry<T>) -> u32 {
        let index = self.free;
        let Some(unused) = self.entries.get_mut(index as usize) else {
            self.entries.push(entry);
            return self.entries.len() as u32 - 1;
        };
        self.free = std::mem::replace(unused, entry).next;
        index
    }
}
