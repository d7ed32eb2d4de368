//! Finds how much memory is left under the limits of the process's control group and its ancestors.

use super::memory::number_after;
use std::fs;
use std::path::{Path, PathBuf};

/// Version 1 writes "no limit" as a number above this.
const NO_LIMIT: u64 = 1 << 62;

/// Where one version of control groups keeps its figures.
struct Hierarchy {
    /// The controller's name in `/proc/self/cgroup`, which is also the directory that it is mounted
    /// on.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The keys in `memory.stat` that count memory which the kernel frees before it kills a
    /// process.
    reclaimable: &'static [&'static str],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: &["active_file ", "inactive_file ", "slab_reclaimable "],
    },
    Hierarchy {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file ", "total_inactive_file "],
    },
];

/// The bytes that are left under the tightest limit on this process, and the file that sets it.
pub(super) fn memory_left() -> Option<(u64, PathBuf)> {
    tightest(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

fn tightest(memberships: &str, mounts: &Path) -> Option<(u64, PathBuf)> {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let is_named = |it: &&Hierarchy| controllers.split(',').any(|name| name == it.controller);
        let hierarchy = HIERARCHIES.iter().find(is_named)?;
        // A container may have its own group mounted as the root, which is the last ancestor.
        let groups = Path::new(group).ancestors();
        groups.filter_map(|it| hierarchy.left(&mounts.join(hierarchy.controller).join(it))).min()
    };
    memberships.lines().filter_map(of_line).min()
}

impl Hierarchy {
    fn left(&self, group: &Path) -> Option<(u64, PathBuf)> {
        let read = |file| fs::read_to_string(group.join(file)).ok();
        let number = |file| read(file)?.trim().parse::<u64>().ok();
        let limit = number(self.limit).filter(|limit| *limit < NO_LIMIT)?;
        let stat = read("memory.stat").unwrap_or_default();
        let reclaimable = self.reclaimable.iter().filter_map(|key| number_after(&stat, key)).sum();
        let used = number(self.usage)?.saturating_sub(reclaimable);
        Some((limit.saturating_sub(used), group.join(self.limit)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is left, and the limit's file, given each file's path and content.
    fn left(memberships: &str, files: &[(&str, &str)]) -> Option<(u64, String)> {
        let mounts = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = mounts.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let (bytes, file) = tightest(memberships, mounts.path())?;
        Some((bytes, file.strip_prefix(&mounts).unwrap().display().to_string()))
    }

    #[test]
    fn the_ancestor_with_the_least_left_counts_and_its_page_cache_is_free() {
        let files = [
            ("a/b/c/memory.max", "max\n"),
            ("a/b/c/memory.current", "100\n"),
            ("a/b/memory.max", "600\n"),
            ("a/b/memory.current", "100\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "anon 700\nfile 200\ninactive_file 150\nactive_file 50\n"),
        ];
        assert_eq!(left("0::/a/b/c\n", &files), Some((300, "a/memory.max".into())));
        assert_eq!(left("0::/other\n", &files), None);
    }

    #[test]
    fn version_1_is_read_too_even_where_a_container_sees_its_group_as_the_root() {
        let memberships = "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n";
        let files = |limit| {
            [
                ("memory/memory.limit_in_bytes", limit),
                ("memory/memory.usage_in_bytes", "500\n"),
                ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
            ]
        };
        assert_eq!(left(memberships, &files("1000\n")).unwrap().0, 600);
        assert_eq!(left(memberships, &files("300\n")).unwrap().0, 0);
        assert_eq!(left(memberships, &files("9223372036854771712\n")), None);
    }
}
