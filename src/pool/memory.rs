//! The pool's mapping.

use crate::units::ByteCount;
use crate::{Error, Result};
use memmap2::{Advice, MmapOptions, MmapRaw};

const HUGE_PAGE_BITS: u8 = 21;
const POPULATE_STEP: usize = 64 << 20;

pub(super) struct Memory {
    map: MmapRaw,
    is_huge: bool,
}

impl Memory {
    /// Maps at least `len` bytes: on huge pages where enough are reserved, else transparent ones.
    pub fn map(len: usize) -> Result<Self> {
        let huge_len = len.next_multiple_of(1 << HUGE_PAGE_BITS);
        if let Ok(map) = MmapOptions::new().len(huge_len).huge(Some(HUGE_PAGE_BITS)).map_anon() {
            return Ok(Self { map: map.into(), is_huge: true });
        }
        let len = len.next_multiple_of(rustix::param::page_size());
        let map = MmapOptions::new().len(len).map_anon().map_err(|error| {
            Error::new(format!("cannot map {} for the pool: {error}", ByteCount(len as u64)))
                .fix("pass a smaller --pool")
        })?;
        // Only speed depends on this, and a kernel may be built without it.
        let _ = map.advise(Advice::HugePage);
        Ok(Self { map: map.into(), is_huge: false })
    }

    pub fn populate(&self, progress: &mut dyn FnMut(ByteCount)) {
        for start in (0..self.len()).step_by(POPULATE_STEP) {
            let len = POPULATE_STEP.min(self.len() - start);
            // Before Linux 5.14 this fails, and pages come in when they are first used.
            let _ = self.map.advise_range(Advice::PopulateWrite, start, len);
            progress(ByteCount((start + len) as u64));
        }
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn is_huge(&self) -> bool {
        self.is_huge
    }
}

/// Mapping more than there is succeeds, and populating it then calls in the out-of-memory killer.
pub(super) fn check_available(size: ByteCount) -> Result<()> {
    let Ok(info) = std::fs::read_to_string("/proc/meminfo") else { return Ok(()) };
    let read = |key: &str| {
        let line = info.lines().find_map(|line| line.strip_prefix(key))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    let Some(ordinary) = read("MemAvailable:") else { return Ok(()) };
    let huge = read("HugePages_Free:").unwrap_or(0) * read("Hugepagesize:").unwrap_or(0);
    match ByteCount(ordinary.max(huge) * 1024) {
        available if available < size => {
            Err(Error::new(format!("a pool of {size} is more than the {available} that is free"))
                .fix("pass a smaller --pool"))
        }
        _ => Ok(()),
    }
}
