//! Opens ports on DPDK, whose drivers read and write the pool directly, at any MTU.
//!
//! The server must still get its own traffic, such as ARP, ND, BGP and BFD. There are two ways:
//!
//! - A *bifurcated* driver, such as mlx5, shares its NIC with the kernel. Flow rules give DPDK only
//!   the bulk of the node's traffic (`rules.rs`). A packet socket on the kernel's interface finds the
//!   rest of it, such as the replies to markers.
//! - Any other device is DPDK's alone, and a tap stands for it in the kernel. The ports pass the
//!   server's frames between the two.
//!
//! Either way the rest of the program sees an ordinary interface, with addresses and a carrier.

mod arguments;
mod device;
mod eal;
mod huge_pages;
mod mempool;
mod nic;
mod pci;
mod port;
mod rules;
mod shim;

pub use arguments::DeviceArguments;
pub use device::DpdkDevice;
pub use huge_pages::{FreeHugePages, huge_pages_for};
pub(super) use nic::Nic;
pub use shim::{IS_LINKED, NicDrops};

use super::layout::receive_frames;
use super::{Attachment, Mode, Opened, Options, Port, packet};
use crate::host::{Host, Interface};
use crate::units::ByteCount;
use crate::{Error, Result};
use mempool::Mempool;
use port::{DpdkPort, HostPath};
use std::sync::Arc;

/// Fails unless this build has DPDK.
pub fn check_linked() -> Result<()> {
    IS_LINKED.then_some(()).ok_or_else(|| {
        Error::new("this program was built without DPDK").fix(
            "install the package spillway-dpdk, or install libdpdk-dev and build with \
             `cargo build --release --features dpdk`",
        )
    })
}

pub(super) fn open(
    interfaces: &[Interface],
    options: &Options,
    host: &Arc<Host>,
    progress: &mut dyn FnMut(ByteCount),
) -> Result<Opened> {
    check_linked()?;
    let devices = match options.dpdk_devices.is_empty() {
        true => interfaces.iter().map(DpdkDevice::behind).collect::<Result<_>>()?,
        false => options.dpdk_devices.clone(),
    };
    let is_huge = eal::start(&devices, options)?;
    let max_frame_len = interfaces.iter().map(Interface::max_frame_len).max().unwrap_or(0);
    let mempool = Mempool::new(options, max_frame_len, is_huge, progress)?;
    let pool = Arc::clone(&mempool.pool);

    let found = devices.into_iter().zip(interfaces).map(|(it, own)| nic::Found::new(it, own));
    let found = found.collect::<Result<Vec<_>>>()?;
    let queues = nic::queue_count(&found, options.dpdk_queues)?;
    let all_queues = usize::from(queues) * found.len();
    let rx_ring = receive_frames(pool.frames(), pool.frame_len(), all_queues, options)?;
    let reasons = found.iter().filter_map(nic::Found::mtu_note).collect();
    let start = |found: nic::Found<'_>| found.start(mempool, queues, rx_ring, options, host);
    let nics = found.into_iter().map(start).collect::<Result<Vec<_>>>()?;

    let ports_of = |(index, (nic, interface)): (usize, (&Arc<Nic>, &Interface))| {
        let paths = match nic.tap() {
            Some(tap) => Vec::from_iter((0..queues).map(|_| HostPath::Tap(Arc::clone(tap)))),
            None => (packet::beside_dpdk(interface, &pool, host, options, queues.into())?)
                .into_iter()
                .map(HostPath::Kernel)
                .collect(),
        };
        let port = |(queue, path)| -> Box<dyn Port> {
            let supply = mempool.supply(
                all_queues,
                index * usize::from(queues) + usize::from(queue),
                options.tx_ring,
            );
            Box::new(DpdkPort::new(nic, queue, supply, path, host, options))
        };
        Ok((0..).zip(paths).map(port).collect())
    };
    let ports = nics.iter().zip(interfaces).enumerate().map(ports_of).collect::<Result<_>>()?;
    Ok(Opened {
        pool,
        ports,
        mode: Mode::Dpdk,
        reasons,
        attachment: Attachment::of_nics(nics),
        staged_queues: 0,
        kernel_memory: ByteCount(0),
    })
}
