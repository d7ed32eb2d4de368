//! Starts DPDK's environment (the EAL), with arguments that are worked out from the node's own.
//!
//! DPDK keeps all its state in memory here, so a process that is killed leaves no file behind.

use super::DpdkDevice;
use super::huge_pages::{FreeHugePages, memory_for};
use super::shim::{self, checked};
use crate::host::allowed_cores;
use crate::pool::HugePages;
use crate::port::Options;
use crate::units::ByteCount;
use crate::{Error, Result};
use std::ffi::{CStr, CString};

/// Starts the EAL, which a process can do once. Returns whether its memory is on huge pages.
pub(super) fn start(devices: &[DpdkDevice], options: &Options) -> Result<bool> {
    let nics = devices.iter().map(|it| &it.arguments).filter(|it| it.is_pci());
    let nics = Vec::from_iter(nics.map(ToString::to_string));
    let enough = FreeHugePages::read().check(options.pool, numa_node(options));
    let (is_huge, needed) = (
        choose_pages(options.placement.huge_pages, !nics.is_empty(), enough)?,
        memory_for(options.pool),
    );
    let arguments = arguments(&nics, &allowed_cores(), (!is_huge).then_some(needed));
    // DPDK may keep pointers into its arguments.
    let raw = arguments.into_iter().map(|it| CString::new(it).expect("it has no NUL").into_raw());
    let raw = Vec::from_iter(raw).leak();
    // SAFETY: `raw` has that many C strings, which are never freed.
    let outcome = checked(unsafe { shim::spill_init(raw.len() as i32, raw.as_mut_ptr()) });
    remove_files();
    outcome.map(|_| is_huge).map_err(|error| {
        Error::new(format!("DPDK did not start: {error}")).fix(
            "see its own messages above; it needs root, or CAP_IPC_LOCK and its devices' files",
        )
    })
}

/// A NIC needs huge pages: on small ones the IOMMU would run out of mappings. A virtual device does
/// not.
fn choose_pages(choice: HugePages, has_nic: bool, enough: Result<()>) -> Result<bool> {
    match choice {
        HugePages::Off => Ok(false),
        HugePages::Auto if !has_nic => Ok(enough.is_ok()),
        _ => enough.map(|()| true),
    }
}

/// The NUMA node that the pool should be on.
pub(super) fn numa_node(options: &Options) -> Option<u32> {
    options.placement.numa_node.or_else(|| options.dpdk_devices.first()?.arguments.numa_node())
}

/// `small_pages` is how much ordinary memory to take, in place of huge pages.
fn arguments(nics: &[String], cores: &[usize], small_pages: Option<ByteCount>) -> Vec<String> {
    let cores = Vec::from_iter(cores.iter().map(usize::to_string)).join(",");
    let common = [
        "spillway".into(),
        // DPDK pins the calling thread to these. The workers are the node's own threads.
        format!("--lcores=0@({cores})"),
        format!("--file-prefix=spillway-{}", std::process::id()),
        "--iova-mode=va".into(),
        // memif and vhost share the pool with their peer, as one file.
        "--single-file-segments".into(),
        "--no-telemetry".into(),
        "--log-level=*:error".into(),
    ];
    let memory = match small_pages {
        Some(size) => vec!["--no-huge".into(), "--no-shconf".into(), format!("-m{}", size.0 >> 20)],
        None => vec!["--in-memory".into()],
    };
    let allowed = nics.iter().map(|nic| format!("--allow={nic}"));
    let pci = allowed.chain(nics.is_empty().then(|| "--no-pci".into()));
    common.into_iter().chain(memory).chain(pci).collect()
}

/// Removes DPDK's empty runtime folder, and the socket that mlx5 makes for a debugging tool.
fn remove_files() {
    // SAFETY: it returns a C string in static memory, which is empty if DPDK made no folder.
    let folder = unsafe { CStr::from_ptr(shim::rte_eal_get_runtime_dir()) };
    let _ = rustix::fs::rmdir(folder);
    let _ = std::fs::remove_file(format!("/var/tmp/dpdk_net_mlx5_{}", std::process::id()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nic_or_the_operator_insists_on_huge_pages() {
        let too_few = || Err(Error::new("too few"));
        assert_eq!(choose_pages(HugePages::Auto, false, too_few()), Ok(false));
        assert_eq!(choose_pages(HugePages::Auto, true, Ok(())), Ok(true));
        assert_eq!(choose_pages(HugePages::Off, true, Ok(())), Ok(false));
        assert!(choose_pages(HugePages::Auto, true, too_few()).is_err());
        assert!(choose_pages(HugePages::On, false, too_few()).is_err());
    }
}
