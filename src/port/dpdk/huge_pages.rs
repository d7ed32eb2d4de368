//! Finds whether enough huge pages are free for DPDK, which takes the whole pool from one NUMA node.

use crate::units::ByteCount;
use crate::{Error, Result};
use std::path::Path;

/// What DPDK needs besides the pool, mostly for the devices' rings.
const OVERHEAD: u64 = 64 << 20;
pub(super) const HUGE_PAGE: u64 = 2 << 20;
const NODES: &str = "/sys/devices/system/node";

pub(super) fn memory_for(pool: ByteCount) -> ByteCount {
    ByteCount((pool.0 + OVERHEAD).next_multiple_of(HUGE_PAGE))
}

/// How many pages of 2 MiB a node with this `pool` takes.
pub fn huge_pages_for(pool: ByteCount) -> u64 {
    memory_for(pool).0 / HUGE_PAGE
}

/// For each NUMA node, the bytes in its free huge pages of any size.
#[derive(Debug, Clone, Default)]
pub struct FreeHugePages(Vec<u64>);

impl FreeHugePages {
    /// Asks the kernel. One without NUMA has only the machine's total.
    pub fn read() -> Self {
        let nodes =
            (0..).map_while(|node| free_in(format!("{NODES}/node{node}/hugepages").as_ref()));
        match Vec::from_iter(nodes) {
            nodes if nodes.is_empty() => {
                Self(Vec::from_iter(free_in("/sys/kernel/mm/hugepages".as_ref())))
            }
            nodes => Self(nodes),
        }
    }

    /// Fails unless one NUMA node has enough for this `pool`. The fix names the `wanted` node.
    pub fn check(&self, pool: ByteCount, wanted: Option<u32>) -> Result<()> {
        let (needed, node) = (memory_for(pool), wanted.unwrap_or(0));
        if self.0.iter().any(|free| *free >= needed.0) {
            return Ok(());
        }
        let free = ByteCount(self.0.get(node as usize).copied().unwrap_or(0));
        // The sysctl spreads its pages evenly over the nodes.
        let (place, setting) = match self.0.len() {
            ..=1 => (String::new(), "the sysctl vm.nr_hugepages".into()),
            _ => (
                format!(" on NUMA node {node}"),
                format!("{NODES}/node{node}/hugepages/hugepages-2048kB/nr_hugepages"),
            ),
        };
        let pages = (needed.0 - free.0).div_ceil(HUGE_PAGE);
        Err(Error::new(format!("DPDK needs {needed} of huge pages{place}, and {free} are free"))
            .fix(format!("raise {setting} by {pages} pages, or pass a smaller --pool")))
    }
}

/// `folder` has a folder for each size of page, with a name like `hugepages-2048kB`.
fn free_in(folder: &Path) -> Option<u64> {
    let bytes = |size: std::fs::DirEntry| {
        let name = size.file_name().into_string().ok()?;
        let kib: u64 = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let free = std::fs::read_to_string(size.path().join("free_hugepages")).ok()?;
        Some(free.trim().parse::<u64>().ok()? * kib * 1024)
    };
    Some(folder.read_dir().ok()?.flatten().filter_map(bytes).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_that_are_spread_over_two_nodes_are_not_enough() {
        let check = |mib: &[u64]| {
            FreeHugePages(mib.iter().map(|it| it << 20).collect())
                .check(ByteCount(256 << 20), Some(1))
        };
        assert_eq!(check(&[320, 0]), Ok(()));
        let error = check(&[160, 160]).unwrap_err();
        assert!(
            error.remedy().unwrap().contains("node1/hugepages/hugepages-2048kB/nr_hugepages by 80")
        );
    }
}
