//! Defines the addresses and rates that all variants share. They must match `fabric.toml` and
//! `packaging/routing/linux-deflect.conf`.

use spillway::units::Rate;
use spillway::wire::{Address, Mac};

/// The rate of the sender's NIC, and of the switch's port toward the receiver.
pub(super) const RATE: Rate = Rate::from_mbps(16);

/// A device on the switch. Its value is the number N of its link, whose network is 198.18.N.0/24.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Device {
    Remote = 1,
    Receiver = 2,
    Node = 3,
    Local = 4,
}

impl Device {
    pub const ALL: [Self; 4] = [Self::Remote, Self::Receiver, Self::Node, Self::Local];

    pub fn address(self) -> Address {
        [198, 18, self as u8, 2].into()
    }

    pub fn mac(self) -> Mac {
        Mac([2, 0, 0, 0, self as u8, 2])
    }

    pub fn gateway(self) -> Address {
        [198, 18, self as u8, 1].into()
    }

    pub fn gateway_mac(self) -> Mac {
        Mac([2, 0, 0, 0, self as u8, 1])
    }
}
