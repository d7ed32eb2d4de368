//! Identifies a queue.

use crate::view::{CongestionPoint, Egress};
use spillway::wire::{Address, Prefix, Tenant};

/// A congestion point and a tenant, packed into integers so that comparing and hashing them take no
/// branch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct QueueKey {
    address: (u64, u64),
    /// Bits 63..61: the kind of point. Bit 60: whether the packets are routed.
    /// For a named queue, bits 31..0 are its id. Otherwise bits
    /// 7..0 are the DSCP, bits 15..8 the PFC priority, bits 23..16 a network's prefix length,
    /// and bits 55..24 the tenant's overlay.
    detail: u64,
    vlans: u64,
}

impl QueueKey {
    const ROUTED: u64 = 1 << 60;
    const BYPASS: u64 = 1 << 61;
    const NETWORK: u64 = 1 << 62;
    const NAMED: u64 = 1 << 63;

    /// The key for the switch port that leads to `destination`, for this DSCP and PFC priority.
    #[inline]
    pub fn toward(destination: Address, (dscp, priority): (u8, u8), tenant: Tenant) -> Self {
        let detail = u16::from_le_bytes([dscp, priority]).into();
        Self { address: words(destination), detail, vlans: 0 }.with_tenant(tenant)
    }

    /// Whether the keys are equal. Unlike `==`, this takes no branch, and becomes one vector comparison.
    #[inline(always)]
    pub fn is(&self, other: &Self) -> bool {
        let words = |it: &Self| [it.address.0, it.address.1, it.detail, it.vlans];
        words(self).into_iter().zip(words(other)).fold(0, |bits, (a, b)| bits | a ^ b) == 0
    }

    /// The same key for routed packets. They share no queue with deflected ones.
    pub fn routed(self) -> Self {
        Self { detail: self.detail | Self::ROUTED, ..self }
    }

    /// The same key for another host.
    #[inline(always)]
    pub fn with_address(self, destination: Address) -> Self {
        Self { address: words(destination), ..self }
    }

    /// The key of a named queue that had the id 0, with this id.
    #[inline(always)]
    pub fn with_id(self, id: u32) -> Self {
        Self { detail: self.detail | u64::from(id), ..self }
    }

    /// The same key for another tenant.
    #[inline]
    pub fn with_tenant(self, tenant: Tenant) -> Self {
        let (vlans, overlay) = tenant.to_bits();
        let detail = self.detail & !(u64::from(u32::MAX) << 24) | u64::from(overlay) << 24;
        Self { detail, vlans, ..self }
    }

    /// The same key for a whole network.
    #[inline(always)]
    pub fn with_network(self, prefix: Prefix) -> Self {
        let detail = Self::NETWORK | u64::from(prefix.network_bits()) << 16 | self.detail;
        Self { address: words(prefix.address), detail, ..self }
    }

    /// The key of the bypass queue, which takes the routed ACKs, NAKs and CNPs of this class whatever
    /// their destination and tenant, and has no window.
    #[inline]
    pub fn bypass(class: (u8, u8)) -> Self {
        let key = Self::toward(Address::default(), class, Tenant::default());
        Self { detail: Self::BYPASS | key.detail, ..key }.routed()
    }

    /// The key of a queue that a switch names. Its tenants share its credit, and so the queue.
    #[inline]
    pub fn named(Egress { switch, queue }: Egress) -> Self {
        Self { address: words(switch), detail: Self::NAMED | u64::from(queue), vlans: 0 }
    }

    #[inline(always)]
    pub fn is_routed(&self) -> bool {
        self.detail & Self::ROUTED != 0
    }

    #[inline(always)]
    pub fn is_named(self) -> bool {
        self.detail & Self::NAMED != 0
    }

    pub fn address(self) -> Address {
        Address((u128::from(self.address.1) << 64 | u128::from(self.address.0)).to_ne_bytes())
    }

    /// The DSCP and the PFC priority. They have no meaning in the key of a named queue.
    pub fn class(self) -> (u8, u8) {
        (self.detail as u16).to_le_bytes().into()
    }

    /// The tenant, unless the queue is one that all tenants share.
    pub fn tenant(self) -> Option<Tenant> {
        (self.detail & (Self::NAMED | Self::BYPASS) == 0)
            .then(|| Tenant::from_bits(self.vlans, (self.detail >> 24) as u32))
    }

    /// The host, the network or the named queue, whatever the class, the tenant and the branch.
    #[inline(always)]
    pub fn destination(&self) -> ((u64, u64), u64) {
        const KIND_AND_PREFIX: u64 = 7 << 61 | 0xff << 16;
        (self.address, if self.is_named() { self.detail } else { self.detail & KIND_AND_PREFIX })
    }

    pub fn point(self) -> CongestionPoint {
        let (address, [dscp, _, bits, ..]) = (self.address(), self.detail.to_le_bytes());
        match self.detail & (Self::NAMED | Self::NETWORK | Self::BYPASS) {
            Self::BYPASS => CongestionPoint::Bypass(dscp),
            Self::NAMED => {
                CongestionPoint::Egress(Egress { switch: address, queue: self.detail as u32 })
            }
            Self::NETWORK => CongestionPoint::Network(Prefix::new(address, bits), dscp),
            _ => CongestionPoint::Host(address, dscp),
        }
    }
}

#[inline(always)]
fn words(Address(bytes): Address) -> (u64, u64) {
    let whole = u128::from_ne_bytes(bytes);
    (whole as u64, (whole >> 64) as u64)
}
