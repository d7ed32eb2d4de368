//! Maps the pool's memory, on the requested kind of page and NUMA node.

use crate::choice::choice;
use crate::host::MemoryBudget;
use crate::units::ByteCount;
use crate::{Error, Result, host, sys};
use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::mm::{Advice::LinuxPopulateWrite, madvise};

const HUGE_PAGE_BITS: u8 = 21;
const POPULATE_STEP: usize = 64 << 20;

choice! {
    /// Whether a pool is on huge pages. `Auto` uses reserved huge pages if enough are free, and
    /// otherwise asks for transparent ones.
    HugePages {
        /// Use reserved huge pages, or fail.
        On = "on",
        /// Ordinary pages.
        Off = "off"
    }
}

pub(super) struct Memory {
    /// The address of the first byte.
    start: usize,
    len: usize,
    is_huge: bool,
    /// `None` if the memory is lent.
    _map: Option<MmapRaw>,
}

/// Where a pool's memory comes from.
#[derive(Debug, Clone, Copy, Default)]
pub struct Placement {
    /// Whether to use huge pages.
    pub huge_pages: HugePages,
    /// The NUMA node to prefer.
    pub numa_node: Option<u32>,
}

impl Memory {
    /// Maps at least `len` bytes.
    pub fn map(len: usize, placement: Placement) -> Result<Self> {
        let memory = Self::map_pages(len, placement.huge_pages)?;
        if let Some(node) = placement.numa_node {
            sys::prefer_numa_node(memory.start(), memory.len(), node).map_err(|error| {
                Error::new(format!("cannot put the pool on NUMA node {node}: {error}"))
                    .fix("name one that `lscpu` lists with --numa-node, or pass --numa-node any")
            })?;
        }
        Ok(memory)
    }

    fn map_pages(len: usize, pages: HugePages) -> Result<Self> {
        let huge_len = len.next_multiple_of(1 << HUGE_PAGE_BITS);
        let huge = || MmapOptions::new().len(huge_len).huge(Some(HUGE_PAGE_BITS)).map_anon().ok();
        if let Some(map) = (pages != HugePages::Off).then(huge).flatten() {
            return Ok(Self::owning(map.into(), true));
        }
        if pages == HugePages::On {
            let needed = huge_len >> HUGE_PAGE_BITS;
            return Err(Error::new(format!("the pool needs {needed} free huge pages of 2 MiB"))
                .fix(format!("reserve them with `sysctl vm.nr_hugepages={needed}`, or leave out --huge-pages on")));
        }
        let len = len.next_multiple_of(rustix::param::page_size());
        let map = MmapOptions::new().len(len).map_anon().map_err(|error| {
            Error::new(format!("cannot map {} for the pool: {error}", ByteCount(len as u64)))
                .fix("pass a smaller --pool")
        })?;
        // A kernel built without transparent huge pages refuses this, which costs only speed.
        let _ =
            map.advise(if pages == HugePages::Off { Advice::NoHugePage } else { Advice::HugePage });
        Ok(Self::owning(map.into(), false))
    }

    fn owning(map: MmapRaw, is_huge: bool) -> Self {
        let lent = Self::lent(map.as_mut_ptr(), map.len(), is_huge);
        Self { _map: Some(map), ..lent }
    }

    /// Memory that something else has mapped. It starts at a page boundary.
    pub fn lent(start: *mut u8, len: usize, is_huge: bool) -> Self {
        Self { start: start.expose_provenance(), len, is_huge, _map: None }
    }

    pub fn populate(&self, progress: &mut dyn FnMut(ByteCount)) {
        for start in (0..self.len()).step_by(POPULATE_STEP) {
            let len = POPULATE_STEP.min(self.len() - start);
            // Before Linux 5.14 this fails, and pages come in when they are first used.
            // SAFETY: the range lies in the mapping, and this advice changes no content.
            let _ = unsafe { madvise(self.start().add(start).cast(), len, LinuxPopulateWrite) };
            progress(ByteCount((start + len) as u64));
        }
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_huge(&self) -> bool {
        self.is_huge
    }
}

/// Refuses a pool that is larger than the free memory. Mapping such a pool would succeed, and
/// touching its pages would then trigger the kernel's out-of-memory killer.
pub(super) fn check_available(size: ByteCount) -> Result<()> {
    // Reserved huge pages are set aside already, and are charged to no control group.
    let has_huge_pages = host::free_huge_pages().is_some_and(|free| free >= size);
    let physical = MemoryBudget::physical().filter(|_| !has_huge_pages);
    match physical.chain(MemoryBudget::address_space()).min() {
        Some(budget) if budget.bytes < size => {
            Err(budget.refusal(format!("a pool of {size} is"), "pass a smaller --pool"))
        }
        _ => Ok(()),
    }
}
