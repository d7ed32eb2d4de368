//! Reads the value of `--dpdk-device`, which DPDK calls a device's *devargs*.

use super::pci::PciAddress;
use crate::{Error, Result};
use std::fmt;
use std::os::unix::fs::FileTypeExt;
use std::str::FromStr;

/// A PCI address or the name of a virtual device, followed by the driver's own `key=value` pairs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceArguments {
    pub(super) name: String,
    pub(super) pci: Option<PciAddress>,
    pairs: Vec<String>,
}

impl DeviceArguments {
    pub(super) fn of_pci(address: PciAddress) -> Self {
        Self { name: address.to_string(), pci: Some(address), pairs: Vec::new() }
    }

    /// Whether the device is a NIC, and not a virtual device such as memif.
    pub fn is_pci(&self) -> bool {
        self.pci.is_some()
    }

    /// Removes the socket file of a vhost or memif server, if no process listens on it. One that was
    /// killed leaves the file, and DPDK then cannot make it again.
    pub(super) fn remove_stale_socket(&self) {
        let Some(path) = self.own_socket() else { return };
        let is_socket = std::fs::metadata(path).is_ok_and(|it| it.file_type().is_socket());
        // A live socket of another type refuses this too, but with another error.
        let answer = std::os::unix::net::UnixDatagram::unbound().and_then(|it| it.connect(path));
        if is_socket && answer.is_err_and(|it| it.kind() == std::io::ErrorKind::ConnectionRefused) {
            let _ = std::fs::remove_file(path);
        }
    }

    fn own_socket(&self) -> Option<&str> {
        let value = |key| self.pairs.iter().find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
        match &self.name {
            name if name.contains("vhost") && value("client") != Some("1") => value("iface"),
            name if name.contains("memif") && value("role") == Some("server") => {
                value("socket").filter(|_| value("socket-abstract") == Some("no"))
            }
            _ => None,
        }
    }
}

impl FromStr for DeviceArguments {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let name = parts.next().unwrap_or_default();
        let name = name.trim_start_matches("pci:").trim_start_matches("vdev:");
        let pairs = Vec::from_iter(parts.map(String::from));
        if let Some(other) = pairs.iter().find(|it| PciAddress::parse(it).is_some()) {
            return Err(Error::new(format!("{other} is a second device"))
                .fix("give --dpdk-device once for each device"));
        }
        let is_virtual = name.starts_with("net_") || name.starts_with("virtio_user");
        match PciAddress::parse(name) {
            _ if text.contains('\0') => Err(Error::new("the text has a NUL").fix("remove it")),
            Some(address) => Ok(Self { pairs, ..Self::of_pci(address) }),
            None if is_virtual => Ok(Self { name: name.into(), pci: None, pairs }),
            None => Err(Error::new(format!(
                "{name:?} is neither a PCI address nor a virtual device"
            ))
            .fix("write it like 0000:3b:00.0, net_memif0,role=server or net_vhost0,iface=PATH")),
        }
    }
}

impl fmt::Display for DeviceArguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.pairs.iter().try_for_each(|pair| write!(f, ",{pair}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixListener;

    fn read(text: &str) -> Result<String> {
        text.parse::<DeviceArguments>().map(|it| it.to_string())
    }

    #[test]
    fn a_device_is_read_as_lspci_or_dpdk_writes_it() {
        for typed in ["0000:3b:00.1", "3B:00.1", " pci:0000:3b:00.1, "] {
            assert_eq!(read(typed).unwrap(), "0000:3b:00.1");
        }
        assert_eq!(read("net_memif0, role=server").unwrap(), "net_memif0,role=server");
    }

    #[test]
    fn an_interface_or_a_list_in_place_of_a_device_is_refused_with_the_fix() {
        assert!(read("eth2").unwrap_err().remedy().unwrap().contains("0000:3b:00.0"));
        assert!(read("3b:00.0,3b:00.1").unwrap_err().remedy().unwrap().contains("once for each"));
    }

    #[test]
    fn a_servers_socket_file_is_removed_only_once_nothing_listens_on_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let device: DeviceArguments =
            format!("net_vhost0,iface={}", path.display()).parse().unwrap();
        let listener = UnixListener::bind(&path).unwrap();
        device.remove_stale_socket();
        assert!(path.exists());
        drop(listener);
        device.remove_stale_socket();
        assert!(!path.exists());
    }
}
