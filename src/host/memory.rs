//! How much memory the machine has to spare.

use crate::units::ByteCount;

/// What could be used without swapping, if the kernel says.
pub fn free_memory() -> Option<ByteCount> {
    Some(ByteCount(read("MemAvailable:")? * 1024))
}

/// The reserved huge pages that are not in use.
pub fn free_huge_pages() -> Option<ByteCount> {
    Some(ByteCount(read("HugePages_Free:")? * read("Hugepagesize:")? * 1024))
}

fn read(key: &str) -> Option<u64> {
    let info = std::fs::read_to_string("/proc/meminfo").ok()?;
    info.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
