//! Finds from sysfs whether DPDK can drive a PCI device, since DPDK's own errors do not say why not.

use crate::port::retry_while_busy;
use crate::units::Rate;
use crate::{Error, Result};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const DEVICES: &str = "/sys/bus/pci/devices";

/// Whether DPDK shares a NIC with this kernel driver, and so leaves the NIC its interface.
pub(super) fn is_bifurcated(driver: &str) -> bool {
    driver == "mlx5_core"
}

/// A domain, bus, slot and function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct PciAddress(u32, u8, u8, u8);

impl PciAddress {
    /// Reads `0000:3b:00.0`, or `3b:00.0` as lspci shows it.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, slot) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        let [bus, slot, function] = [bus, slot, function].map(|it| u8::from_str_radix(it, 16).ok());
        Some(Self(u32::from_str_radix(domain, 16).ok()?, bus?, slot?, function?))
    }

    /// The commands that hand the device to DPDK.
    pub fn how_to_bind(self) -> String {
        format!("modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {self}")
    }

    /// Fails unless the device is bound to vfio-pci, is behind an IOMMU, and is free.
    pub fn check_free(self) -> Result<()> {
        let group = self.iommu_group(Path::new(DEVICES))?;
        let is_busy = |error: &io::Error| error.kind() == ErrorKind::ResourceBusy;
        match retry_while_busy(is_busy, || File::open(&group)) {
            Ok(_) => Ok(()),
            Err(error) if is_busy(&error) => {
                Err(Error::new(format!("{self} is in use by another process"))
                    .fix(format!("stop that process; `fuser -v {}` names it", group.display())))
            }
            Err(error) => Err(Error::new(format!("cannot open {}: {error}", group.display()))
                .fix("run as root, or give this user and its service access to that file")),
        }
    }

    /// The file through which vfio-pci gives access to the device.
    fn iommu_group(self, devices: &Path) -> Result<PathBuf> {
        let own = devices.join(self.to_string());
        let target =
            |link| Some(own.join(link).read_link().ok()?.file_name()?.to_str()?.to_owned());
        if !own.exists() {
            return Err(Error::new(format!("there is no PCI device {self}"))
                .fix("name a NIC that `lspci -D` lists"));
        }
        match (target("driver").as_deref(), target("iommu_group")) {
            (Some(driver), _) if is_bifurcated(driver) => {
                Err(Error::new(format!("{self} keeps its kernel interface under DPDK"))
                    .fix(format!("name that with --iface; `ls {}/net` shows it", own.display())))
            }
            // Without an IOMMU a frame would have to lie within one physical page.
            (_, None) => Err(Error::new(format!("{self} is not behind an IOMMU")).fix(
                "turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on iommu=pt",
            )),
            (Some("vfio-pci"), Some(group)) => Ok(Path::new("/dev/vfio").join(group)),
            (driver, _) => Err(Error::new(format!(
                "{self} is bound to {}, and DPDK needs vfio-pci",
                driver.unwrap_or("no driver")
            ))
            .fix(self.how_to_bind())),
        }
    }

    /// What the device's PCIe link carries. It stands for the NIC's speed until DPDK has started.
    pub fn bandwidth(self) -> Option<Rate> {
        let number = |file| self.read(file)?.split_whitespace().next()?.parse::<f64>().ok();
        let gbps = number("current_link_speed")? * number("current_link_width")?;
        // Encoding and headers take about a fifth: 16 lanes of 32 GT/s carry 400 Gbit/s.
        (gbps > 0.0).then(|| Rate::from_mbps((gbps * 781.25) as u64))
    }

    pub fn numa_node(self) -> Option<u32> {
        self.read("numa_node")?.trim().parse().ok()
    }

    fn read(self, file: &str) -> Option<String> {
        fs::read_to_string(format!("{DEVICES}/{self}/{file}")).ok()
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(domain, bus, slot, function) = self;
        write!(f, "{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_with(links: &[(&str, &str)]) -> Result<PathBuf> {
        let devices = tempfile::tempdir().unwrap();
        let own = devices.path().join("0000:3b:00.0");
        for (link, target) in links {
            fs::create_dir_all(&own).unwrap();
            std::os::unix::fs::symlink(format!("../../{target}"), own.join(link)).unwrap();
        }
        PciAddress(0, 0x3b, 0, 0).iommu_group(devices.path())
    }

    #[test]
    fn each_state_of_a_device_that_dpdk_cannot_drive_gets_its_own_fix() {
        let group = ("iommu_group", "17");
        assert_eq!(group_with(&[("driver", "vfio-pci"), group]), Ok("/dev/vfio/17".into()));
        for (links, fix) in [
            (&[][..], "lspci"),
            (&[("driver", "bnxt_en"), group], "--bind vfio-pci 0000:3b:00.0"),
            (&[group], "--bind vfio-pci"),
            (&[("driver", "bnxt_en")], "intel_iommu=on"),
            (&[("driver", "mlx5_core")], "--iface"),
        ] {
            let error = group_with(links).unwrap_err();
            assert!(error.remedy().unwrap().contains(fix), "{error}");
        }
    }
}
