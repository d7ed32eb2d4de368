//! The addresses and rates that all variants share. `fabric.toml` and `docs/switches.md` have the same.

use spillway::units::Rate;
use spillway::wire::{Address, Mac};

/// Of the sender's NIC, and of the port toward the receiver.
pub(super) const RATE: Rate = Rate::from_mbps(16);

/// A device, as the number of its link to the switch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Remote = 1,
    Receiver = 2,
    Node = 3,
    Local = 4,
}

impl Place {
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
