//! Pairs each device that DPDK is to drive with its interface in the kernel.

use super::pci::{self, PciAddress};
use super::{DeviceArguments, check_linked};
use crate::host::{Driver, Interface, Tap};
use crate::units::Rate;
use crate::{Error, Result};
use std::sync::Arc;

/// A virtual device has no line rate, and the one that it reports is arbitrary. This is more than a
/// core can copy into it.
const VIRTUAL_SPEED: Rate = Rate::from_mbps(100_000);

/// A device for DPDK, before DPDK has started.
#[derive(Debug, Clone)]
pub struct DpdkDevice {
    pub(super) arguments: DeviceArguments,
    /// What stands for the device in the kernel, unless its driver is bifurcated.
    pub(super) tap: Option<Arc<Tap>>,
}

impl DpdkDevice {
    /// Pairs the interfaces with the devices in order, and opens or makes the taps among them. Call
    /// this before the interfaces are looked up. With no `devices` it does nothing.
    pub fn prepare(interfaces: &[String], devices: &[DeviceArguments]) -> Result<Vec<Self>> {
        Self::check_pairs(interfaces.len(), devices)?;
        interfaces.iter().zip(devices).map(|(name, device)| Self::new(name, device)).collect()
    }

    /// Fails unless there are no `devices`, or a different one for each of the `interfaces`.
    pub fn check_pairs(interfaces: usize, devices: &[DeviceArguments]) -> Result<()> {
        let is_repeat = |i: &usize| devices[..*i].iter().any(|it| it.name == devices[*i].name);
        if let Some(i) = (0..devices.len()).find(is_repeat) {
            return Err(Error::new(format!("{} is named twice", devices[i].name))
                .fix("name each device once; virtual devices differ in their final number"));
        }
        match devices.len() {
            count if count == 0 || count == interfaces => Ok(()),
            count => Err(Error::new(format!(
                "the number of DPDK devices, {count}, is not that of the interfaces, {interfaces}"
            ))
            .fix("give one --dpdk-device for each interface, in the same order")),
        }
    }

    /// Fails unless DPDK could drive `device`, or the NIC behind the interface `name` if no device is
    /// given. It changes nothing.
    pub fn check(name: &str, device: Option<&DeviceArguments>) -> Result<()> {
        check_linked()?;
        match device {
            None => Self::behind(&Interface::find(name)?).map(drop),
            Some(device) if is_behind(name, device) => Ok(()),
            Some(device) => device.pci.map_or(Ok(()), PciAddress::check_free),
        }
    }

    fn new(name: &str, device: &DeviceArguments) -> Result<Self> {
        Self::check(name, Some(device))?;
        let tap =
            (!is_behind(name, device)).then(|| Tap::open(name, device.speed())).transpose()?;
        Ok(Self { arguments: device.clone(), tap: tap.map(Arc::new) })
    }

    /// The NIC behind an interface whose driver is bifurcated.
    pub(super) fn behind(interface: &Interface) -> Result<Self> {
        let (Driver { name: driver, bus, .. }, name) = (Driver::of(interface), &interface.name);
        match PciAddress::parse(&bus) {
            Some(address) if pci::is_bifurcated(&driver) => {
                Ok(Self { arguments: DeviceArguments::of_pci(address), tap: None })
            }
            Some(address) => Err(Error::new(format!(
                "the driver of {name}, {driver}, cannot share its NIC with DPDK"
            ))
            .fix(format!(
                "take the NIC from the kernel, and pass --dpdk-device {address}: \
                 ip link set {name} down && {}",
                address.how_to_bind()
            ))),
            None => {
                Err(Error::new(format!("{name} is no NIC that DPDK can find by its interface"))
                    .fix("name the device with --dpdk-device, or leave out --io dpdk"))
            }
        }
    }
}

impl DeviceArguments {
    /// The tap that a node would make for this device.
    pub fn new_tap(&self, name: &str) -> Interface {
        let mut tap = Interface::default();
        (tap.name, tap.mtu, tap.speed) = (name.into(), Tap::MTU as usize, self.speed());
        (tap.rx_queues, tap.tx_queues) = (1, 1);
        tap
    }

    /// The NUMA node that the device is attached to, if it is known.
    pub fn numa_node(&self) -> Option<u32> {
        self.pci?.numa_node()
    }

    /// The device's speed, as far as it is known before DPDK has started.
    fn speed(&self) -> Option<Rate> {
        self.pci.map_or(Some(VIRTUAL_SPEED), PciAddress::bandwidth)
    }
}

/// Whether `device` is the NIC behind the bifurcated interface `name`. It is then named only to pass
/// options to its driver.
fn is_behind(name: &str, device: &DeviceArguments) -> bool {
    let found = Interface::find(name).and_then(|it| DpdkDevice::behind(&it));
    found.is_ok_and(|it| it.arguments.pci == device.pci)
}
