//! Turns off the NIC's offloads that would change frames before a node sees them.

use super::Interface;
use crate::sys::{ethtool_features, ethtool_set_features};

/// Offloads that stay off until this is dropped. A process that is killed leaves them off.
#[derive(Default)]
pub struct OffloadsOff {
    /// Each device, with the offloads that it had on before.
    devices: Vec<(String, Vec<String>)>,
}

impl OffloadsOff {
    /// These take VLAN tags off before XDP sees the frame, which would then return untagged.
    pub const STRIPPING: &[&str] = &["rx-vlan-hw-parse", "rx-vlan-stag-hw-parse"];
    /// These merge TCP segments before a packet socket sees them, into frames too long to send.
    pub const MERGING: &[&str] = &["rx-gro", "rx-gro-hw", "rx-lro"];

    /// Turns `offloads` off on `interface` and on the devices below it, as far as that is allowed.
    pub fn add(&mut self, interface: &Interface, offloads: &[&str]) {
        let mut on = ethtool_features(&interface.name).unwrap_or_default();
        on.retain(|it| offloads.contains(&it.as_str()));
        // The kernel passes some changes down from a bond, so note its members' offloads first.
        let lower = interface.lower_devices.iter().filter_map(|name| Interface::find(name).ok());
        lower.for_each(|device| self.add(&device, offloads));
        if !on.is_empty() {
            // `still_on` tells of a failure.
            let _ = ethtool_set_features(&interface.name, &on, false);
            self.devices.push((interface.name.clone(), on));
        }
    }

    /// Each device on which one of `offloads` could not be turned off, with that offload.
    pub fn still_on(&self, offloads: &[&str]) -> impl Iterator<Item = (&str, String)> {
        let all = self.devices.iter().flat_map(|(name, were_on)| {
            let on = ethtool_features(name).unwrap_or_default().into_iter();
            on.filter(|it| were_on.contains(it)).map(|it| (name.as_str(), it))
        });
        all.filter(|(_, offload)| offloads.contains(&offload.as_str()))
    }
}

impl Drop for OffloadsOff {
    fn drop(&mut self) {
        for (name, offloads) in self.devices.iter().rev() {
            // The device may be gone.
            let _ = ethtool_set_features(name, offloads, true);
        }
    }
}
