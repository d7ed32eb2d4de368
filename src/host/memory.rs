//! Finds how much memory the machine has free, and how much of that this process may take.

use super::cgroup;
use crate::Error;
use crate::units::ByteCount;
use rustix::process::{Resource, getrlimit};
use std::fmt::Display;

/// Each limit on a process's mappings: the resource, the line of `/proc/self/status` that counts
/// against it, and the command that sets it.
const RESOURCE_LIMITS: [(Resource, &str, &str); 2] =
    [(Resource::As, "VmSize:", "`ulimit -v`"), (Resource::Data, "VmData:", "`ulimit -d`")];

/// The memory that could be used without swapping and within the limits of the process's control
/// groups, if the kernel reports it. Unlike `ulimit`, this bound also applies to what the kernel
/// allocates for the process.
pub fn free_memory() -> Option<ByteCount> {
    MemoryBudget::physical().min().map(|budget| budget.bytes)
}

/// The reserved huge pages that are not in use.
pub fn free_huge_pages() -> Option<ByteCount> {
    Some(ByteCount(meminfo("HugePages_Free:")? * meminfo("Hugepagesize:")? * 1024))
}

/// How much more this process can allocate and use: [`free_memory`], or less under `ulimit`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemoryBudget {
    /// The amount.
    pub bytes: ByteCount,
    /// The setting that imposes the bound. `None` if the bound is the machine's free memory.
    limit: Option<String>,
}

impl MemoryBudget {
    /// The budget at this moment. It is `u64::MAX` bytes if the kernel reports no bound.
    pub fn now() -> Self {
        let unlimited = Self { bytes: ByteCount(u64::MAX), limit: None };
        Self::physical().chain(Self::address_space()).min().unwrap_or(unlimited)
    }

    /// The error for something that does not fit. `subject` is like "the frames take", and
    /// `fix` says how to need less.
    pub fn refusal(&self, subject: impl Display, fix: impl Display) -> Error {
        let cause = format!("{subject} more than the {} that is free", self.bytes);
        match &self.limit {
            Some(limit) => Error::new(format!("under the memory limit of {limit}, {cause}"))
                .fix(format!("{fix}, or raise that limit")),
            None => Error::new(cause).fix(fix),
        }
    }

    /// The machine's free memory, and the memory left in the process's control groups.
    pub(crate) fn physical() -> impl Iterator<Item = Self> {
        let machine = meminfo("MemAvailable:").map(|kib| (kib * 1024, None));
        let group = cgroup::memory_left().map(|(left, file)| (left, Some(file)));
        machine.into_iter().chain(group).map(|(left, file)| Self {
            bytes: ByteCount(left),
            limit: file.map(|file| file.display().to_string()),
        })
    }

    /// The memory left under each `ulimit`. A mapping counts against these even while it is
    /// untouched.
    pub(crate) fn address_space() -> impl Iterator<Item = Self> {
        RESOURCE_LIMITS.into_iter().filter_map(|(resource, key, command)| {
            let (limit, used) = (getrlimit(resource).current?, read("/proc/self/status", key)?);
            let bytes = ByteCount(limit.saturating_sub(used * 1024));
            Some(Self { bytes, limit: Some(command.into()) })
        })
    }
}

fn meminfo(key: &str) -> Option<u64> {
    read("/proc/meminfo", key)
}

fn read(file: &str, key: &str) -> Option<u64> {
    number_after(&std::fs::read_to_string(file).ok()?, key)
}

/// The number that follows `key` at the start of a line.
pub(super) fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
