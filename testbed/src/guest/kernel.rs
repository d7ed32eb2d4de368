//! Fetches Debian's kernels and unpacks them, without installing them. The cache keeps each kernel
//! with only the modules that guests need.

use super::archive::Archive;
use super::programs::command;
use crate::live::output;
use spillway::{Context, Error, Result};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt, io};

/// The modules that guests need. A module that a kernel has built in, or lacks, is skipped.
const MODULES: &str = "virtio_pci virtio_net crc32_generic ib_uverbs rdma_ucm rdma_rxe sch_tbf \
    sch_prio sch_red sch_netem sch_ingress cls_flower cls_matchall act_gact act_mirred act_skbedit \
    ip_gre ipip tun veth vxlan vmxnet3 igb bonding 8021q vfio_pci vfio_iommu_type1";

const IMAGE: &str = "linux-image-";
/// Debian's newer kernels have their files in these packages, and almost none in `linux-image`.
const PARTS: [&str; 3] = ["linux-base-", "linux-binary-", "linux-modules-"];

/// Where a kernel comes from.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Source {
    /// The newest kernel that apt has in a series, such as 6.1.
    Series(String),
    Package(PathBuf),
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_number = |part: &str| part.parse::<u8>().is_ok();
        match text.trim().split_once('.') {
            Some((major, minor)) if is_number(major) && is_number(minor) => {
                Ok(Self::Series(text.trim().into()))
            }
            _ if text.ends_with(".deb") && Path::new(text).is_file() => {
                Ok(Self::Package(text.into()))
            }
            _ => Err(Error::new(format!(
                "{text:?} is neither a kernel series nor a package that exists"
            ))
            .fix("give a series like 6.12, or the path of a linux-image .deb")),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Series(series) => f.pad(series),
            Self::Package(path) => path.file_name().unwrap_or_default().display().fmt(f),
        }
    }
}

/// A kernel in the cache.
pub(crate) struct Kernel {
    pub source: Source,
    entry: PathBuf,
}

impl Kernel {
    pub fn default_cache() -> PathBuf {
        let in_home = || Some(env::home_dir()?.join(".cache"));
        let base = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
        base.or_else(in_home).unwrap_or_else(env::temp_dir).join("spillway")
    }

    /// Takes the kernel from `cache`, and first adds it there if necessary. `None` means that apt
    /// has no such series. This may use the network, so call it before the lab leaves the machine's
    /// network.
    pub fn get(source: &Source, cache: &Path, progress: &dyn Fn(String)) -> Result<Option<Self>> {
        let mut key = crc32fast::Hasher::new();
        key.update(MODULES.as_bytes());
        let name = match source {
            Source::Series(series) => series.as_str(),
            Source::Package(path) => {
                key.update(&fs::read(path).context(format!("cannot read {}", path.display()))?);
                "package"
            }
        };
        let entry = cache.join(format!("kernel-{name}-{:08x}", key.finalize()));
        if entry.is_dir() {
            return Ok(Some(Self { source: source.clone(), entry }));
        }
        // The entry is built in another directory and then renamed, so that an interrupted run
        // leaves no partial entry.
        let work = UnpackDirectory::claim(cache).map_err(|error| {
            Error::new(format!("cannot write to {}: {error}", cache.display()))
                .fix("name another directory with --cache")
        })?;
        let packages = match source {
            Source::Package(path) => with_parts(path),
            Source::Series(series) => {
                let Some(name) = newest(series)? else { return Ok(None) };
                progress(format!("fetching {name}"));
                with_parts(&download(&name, &work.path)?)
            }
        };
        progress(format!("unpacking Linux {source}"));
        let built =
            unpack(&packages, &work.path).map_err(|error| error.within(packages[0].display()))?;
        match fs::rename(built, &entry) {
            // Another lab process may have created the entry first.
            Err(error) if !entry.is_dir() => {
                Err(error).context(format!("cannot make {}", entry.display()))
            }
            _ => Ok(Some(Self { source: source.clone(), entry })),
        }
    }

    pub(super) fn vmlinuz(&self) -> PathBuf {
        self.entry.join("vmlinuz")
    }

    pub(super) fn modules(&self) -> PathBuf {
        self.entry.join("modules.cpio")
    }
}

/// The directory of a cache in which kernels are unpacked, locked for one process at a time. The
/// next process to claim it removes whatever a killed run has left there.
struct UnpackDirectory {
    path: PathBuf,
    _lock: File,
}

impl UnpackDirectory {
    fn claim(cache: &Path) -> io::Result<Self> {
        fs::create_dir_all(cache)?;
        let (lock, path) = (File::open(cache)?, cache.join("unpacking-kernel"));
        lock.lock()?;
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).map(|()| Self { path, _lock: lock })
    }
}

impl Drop for UnpackDirectory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn newest(series: &str) -> Result<Option<String>> {
    let pattern = format!("^linux-image-{}\\.[0-9]", series.replace('.', "\\."));
    let list = output(command("apt-cache").args(["search", "--names-only", &pattern]))?;
    Ok(pick(&list).map(String::from))
}

/// The newest kernel in the output of `apt-cache search`, other than cloud and real-time kernels.
fn pick(list: &str) -> Option<&str> {
    let numbers = |name: &&str| {
        Vec::from_iter(
            name.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse::<u32>().ok()),
        )
    };
    let is_ordinary = |name: &&str| {
        name.strip_suffix("-amd64")
            .is_some_and(|it| !it.ends_with("-cloud") && !it.ends_with("-rt"))
    };
    list.lines().filter_map(|line| line.split(' ').next()).filter(is_ordinary).max_by_key(numbers)
}

/// The newest series that apt has, like 6.12.
pub(crate) fn newest_series() -> Result<Option<String>> {
    let list = output(command("apt-cache").args(["search", "--names-only", "^linux-image-[0-9]"]))?;
    let series = |name: &str| {
        let mut numbers = name.strip_prefix(IMAGE)?.split(|c: char| !c.is_ascii_digit());
        Some(format!("{}.{}", numbers.next()?, numbers.next()?))
    };
    Ok(pick(&list).and_then(series))
}

/// A `linux-image` package, and those of its [`PARTS`] that are in the same directory.
fn with_parts(image: &Path) -> Vec<PathBuf> {
    let name = image.file_name().unwrap_or_default().to_string_lossy();
    let parts = PARTS.iter().map(|part| image.with_file_name(name.replacen(IMAGE, part, 1)));
    [image.into()].into_iter().chain(parts.filter(|it| it != image && it.is_file())).collect()
}

fn download(name: &str, directory: &Path) -> Result<PathBuf> {
    let needs = output(command("apt-cache").args(["depends", name]))?;
    let parts = PARTS.iter().map(|part| name.replacen(IMAGE, part, 1));
    let mut apt = command("apt-get");
    apt.args(["download", "-qq", name]).args(parts.filter(|part| needs.contains(part)));
    output(apt.current_dir(directory)).map_err(|error| {
        error.fix("run `sudo apt-get update`, or pass a linux-image .deb as the kernel")
    })?;
    first_in(directory, name)
}

/// Makes a cache entry under `work`.
fn unpack(packages: &[PathBuf], work: &Path) -> Result<PathBuf> {
    let (root, entry) = (work.join("root"), work.join("entry"));
    for package in packages {
        output(command("dpkg-deb").args(["--extract", "--"]).arg(package).arg(&root))?;
    }
    let base = if root.join("usr/lib/modules").is_dir() { root.join("usr") } else { root.clone() };
    let tree = first_in(&base.join("lib/modules"), "")?;
    let release = tree.file_name().unwrap_or_default();
    let vmlinuz =
        first_in(&root.join("boot"), "vmlinuz").or_else(|_| first_in(&tree, "vmlinuz"))?;
    fs::create_dir(&entry)
        .and_then(|()| fs::copy(vmlinuz, entry.join("vmlinuz")))
        .context("cannot copy the kernel")?;

    let index = || output(command("depmod").arg("--basedir").arg(&base).arg(release));
    index()?;
    let index_file =
        fs::read_to_string(tree.join("modules.dep")).context("cannot read modules.dep")?;
    let (all, needed) =
        (index_file.lines().filter_map(|line| line.split(':').next()), needed(&index_file));
    // The modules that are not needed are removed and the index is rebuilt, so that a guest can
    // search it quickly.
    (all.filter(|file| !needed.contains(file)))
        .try_for_each(|file| fs::remove_file(tree.join(file)))
        .context("cannot remove a module")?;
    index()?;

    let mut archive =
        Archive::new(File::create(entry.join("modules.cpio")).context("cannot keep its modules")?);
    for file in needed.into_iter().chain(["modules.dep", "modules.alias", "modules.builtin"]) {
        archive.copy(&tree.join(file), &Path::new("lib/modules").join(release).join(file))?;
    }
    archive.finish().map(|_| entry)
}

/// The files of [`MODULES`] and of all that they depend on. `index` is a `modules.dep`.
fn needed(index: &str) -> BTreeSet<&str> {
    let is_wanted = |line: &&str| {
        let name = line.split(".ko").next().and_then(|path| path.rsplit('/').next());
        name.is_some_and(|name| MODULES.split(' ').any(|it| it == name.replace('-', "_")))
    };
    index
        .lines()
        .filter(is_wanted)
        .flat_map(|line| line.split([':', ' ']))
        .filter(|it| !it.is_empty())
        .collect()
}

fn first_in(directory: &Path, prefix: &str) -> Result<PathBuf> {
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    found.map(|entry| entry.path()).ok_or_else(|| {
        Error::new("it holds no kernel with its modules").fix(
            "give a package like linux-image-6.1.0-50-amd64, not a meta-package, with any linux-base, linux-binary and linux-modules packages that it needs beside it",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_ordinary_kernel_is_picked_by_its_numbers() {
        let list = "linux-image-6.1.0-9-amd64 - a\nlinux-image-6.1.0-10-amd64 - b\n\
            linux-image-6.1.0-11-cloud-amd64 - c\nlinux-image-6.1.0-11-rt-amd64 - d\n\
            linux-image-6.1.0-11-amd64-dbg - e\n";
        assert_eq!((pick(list), pick("")), (Some("linux-image-6.1.0-10-amd64"), None));
    }

    #[test]
    fn a_module_brings_its_dependencies_and_no_others() {
        let index =
            "net/ip_gre.ko.xz: net/gre.ko.xz\nnet/gre.ko.xz:\nnet/ip6_gre.ko.xz: net/ip6.ko.xz\n";
        assert_eq!(needed(index), BTreeSet::from(["net/gre.ko.xz", "net/ip_gre.ko.xz"]));
    }
}
