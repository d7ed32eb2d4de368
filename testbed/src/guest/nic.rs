//! Describes the NICs that QEMU emulates and for which Linux has an XDP driver.

use super::programs::{self, QEMU};
use crate::live::output;
use serde::Serialize;
use spillway::wire::Mac;
use std::fmt;

/// Options for virtio-net. Offloads are off, so that frames cross the lab whole and with their
/// checksums, as on a cable. The IOMMU option makes the driver map memory for DMA, which zero-copy
/// needs.
const VIRTIO: &str = "csum=off,gso=off,host_tso4=off,host_tso6=off,host_ecn=off,\
    host_ufo=off,guest_csum=off,guest_tso4=off,guest_tso6=off,guest_ecn=off,guest_ufo=off,\
    rx_queue_size=1024,disable-legacy=on,iommu_platform=on";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Nic {
    /// virtio-net with one queue
    Virtio,
    /// virtio-net with four queues
    VirtioMq,
    /// VMware's NIC
    Vmxnet3,
    /// Intel's 82576, which needs QEMU 8.0 or later
    Igb,
}

impl Nic {
    fn model(self) -> &'static str {
        match self {
            Self::Virtio | Self::VirtioMq => "virtio-net-pci",
            Self::Vmxnet3 => "vmxnet3",
            Self::Igb => "igb",
        }
    }

    pub fn is_in_qemu(self) -> bool {
        output(programs::command(QEMU).args(["-device", &format!("{},help", self.model())]))
            .is_ok_and(|options| options.contains("netdev"))
    }

    /// Whether the NIC stops taking frames from the guest when its tap is full.
    pub fn has_back_pressure(self) -> bool {
        matches!(self, Self::Virtio | Self::VirtioMq)
    }

    /// Whether a node gets zero-copy with it, in the kernel of this `release`, such as `6.12.38-amd64`.
    pub fn has_zero_copy(self, release: &str) -> bool {
        let numbers = release.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u32>);
        !matches!(self, Self::Vmxnet3 | Self::VirtioMq) && numbers.ge([6, 14])
    }

    /// The number of cores for the guest. A driver uses no more queues than the guest has cores.
    pub(super) fn cores(self) -> &'static str {
        if self == Self::Virtio { "1" } else { "2" }
    }

    /// QEMU's arguments for this NIC, on a tap that QEMU creates. The device is called `nic-TAP`.
    pub(super) fn arguments(self, tap: &str, mac: Mac) -> [String; 4] {
        let (of_tap, of_device) = match self {
            Self::Virtio => (",sndbuf=262144", format!(",{VIRTIO}")),
            Self::VirtioMq => (",sndbuf=262144,queues=4", format!(",{VIRTIO},mq=on,vectors=10")),
            Self::Vmxnet3 | Self::Igb => ("", String::new()),
        };
        [
            "-netdev".into(),
            format!("tap,id={tap},ifname={tap},script=no,downscript=no{of_tap}"),
            "-device".into(),
            format!("{},id=nic-{tap},netdev={tap},mac={mac},romfile={of_device}", self.model()),
        ]
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(clap::ValueEnum::to_possible_value(self).expect("none is hidden").get_name())
    }
}
