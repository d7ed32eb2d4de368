//! The virtual network that a packet belongs to.

use super::Ethernet;
use std::fmt;

const VLAN_BITS: u32 = 12;
const MAX_VLANS: u32 = 5;
const ID: u32 = (1 << 24) - 1;
const VNI: u32 = 1 << 24;
const MPLS_LABEL: u32 = 2 << 24;

/// A virtual network: the VLANs that a packet travels on, and the overlay that carries it. Two
/// tenants may use the same addresses and queue pairs. The default has no VLAN and no overlay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tenant {
    /// Twelve bits for each VLAN id, with the innermost in bits 11..0.
    vlans: u64,
    /// Bits 25..24: the kind of overlay, or 0. Bits 23..0: its id.
    overlay: u32,
}

impl Tenant {
    /// Adds a VLAN inside those that it has, and keeps the innermost five. The id 0 adds nothing,
    /// since a tag with that id gives only a priority.
    #[must_use]
    #[inline]
    pub fn with_vlan(self, id: u16) -> Self {
        let kept = (1 << (MAX_VLANS * VLAN_BITS)) - 1;
        match id & 0x0fff {
            0 => self,
            id => Self { vlans: (self.vlans << VLAN_BITS | u64::from(id)) & kept, ..self },
        }
    }

    /// Adds the VLANs of `header` inside those that it has.
    #[must_use]
    #[inline]
    pub fn with_vlans_of(self, header: &Ethernet) -> Self {
        header.vlans().fold(self, Self::with_vlan)
    }

    /// Sets the overlay to the one with this VXLAN or Geneve network identifier (VNI).
    #[must_use]
    #[inline]
    pub fn with_vni(self, vni: u32) -> Self {
        Self { overlay: VNI | vni & ID, ..self }
    }

    /// Sets the overlay to the MPLS service with this label.
    #[must_use]
    pub(crate) fn with_mpls_label(self, label: u32) -> Self {
        Self { overlay: MPLS_LABEL | label & ID, ..self }
    }

    /// Its VLAN ids, from the outermost to the innermost.
    pub fn vlans(self) -> impl Iterator<Item = u16> {
        let id = move |place| (self.vlans >> (place * VLAN_BITS)) as u16 & 0x0fff;
        (0..MAX_VLANS).rev().map(id).filter(|id| *id != 0)
    }

    /// The VNI of its overlay, if that is VXLAN or Geneve.
    pub fn vni(self) -> Option<u32> {
        (self.overlay & !ID == VNI).then_some(self.overlay & ID)
    }

    /// The bottom label of its overlay, if that is MPLS.
    pub fn mpls_label(self) -> Option<u32> {
        (self.overlay & !ID == MPLS_LABEL).then_some(self.overlay & ID)
    }

    /// The tenant as two integers, for keys and hashes. Both are 0 for the default tenant.
    #[inline(always)]
    pub fn to_bits(self) -> (u64, u32) {
        (self.vlans, self.overlay)
    }

    /// The inverse of [`Self::to_bits`].
    #[inline(always)]
    pub fn from_bits(vlans: u64, overlay: u32) -> Self {
        Self { vlans, overlay }
    }
}

/// Writes a tenant like `VLAN 7.30 VNI 10`. The default tenant writes nothing.
impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vlans = Vec::from_iter(self.vlans().map(|id| id.to_string()));
        let parts = [
            (!vlans.is_empty()).then(|| format!("VLAN {}", vlans.join("."))),
            self.vni().map(|vni| format!("VNI {vni}")),
            self.mpls_label().map(|label| format!("label {label}")),
        ];
        f.pad(&Vec::from_iter(parts.into_iter().flatten()).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_priority_tag_names_no_tenant_and_vni_0_names_one() {
        let none = Tenant::default();
        assert_eq!(none.with_vlan(0x6000), none);
        assert_eq!(none.with_vni(0).vni(), Some(0));
        assert_eq!(none.with_vlan(7).with_vlan(30).with_vni(10).to_string(), "VLAN 7.30 VNI 10");
        assert_eq!(Vec::from_iter((1..8).fold(none, Tenant::with_vlan).vlans()), [3, 4, 5, 6, 7]);
    }
}
