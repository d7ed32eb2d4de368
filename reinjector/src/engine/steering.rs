//! Holds the settings for a stock switch that steers traffic through the node: how to recognise
//! mirrored marks, and which DSCPs to rewrite.

use spillway::wire::{Ip, Prefix};

#[derive(Debug, Clone)]
pub(super) struct Steering {
    /// The key, session or VNI of the tunnel that brings copies of marked packets.
    pub mark_tunnel: Option<u32>,
    /// A tunnel also brings such copies if its outer source or destination is in this network.
    pub mark_address: Option<Prefix>,
    /// The DSCP to leave with, indexed by the DSCP on arrival.
    dscps: [u8; 64],
}

impl Steering {
    /// `remarks` are pairs of DSCPs: the one that a packet arrives with, and the one it leaves
    /// with.
    pub fn new(mark_tunnel: Option<u32>, remarks: &[(u8, u8)]) -> Self {
        let mut dscps = std::array::from_fn(|dscp| dscp as u8);
        remarks.iter().for_each(|&(from, to)| dscps[usize::from(from)] = to);
        Self { mark_tunnel, mark_address: None, dscps }
    }

    /// Gives `ip` the DSCP to leave with. Returns whether that changed it.
    #[inline]
    pub fn remark(&self, ip: &mut Ip) -> bool {
        let class = self.dscps[usize::from(ip.dscp())] << 2 | ip.traffic_class & 0b11;
        std::mem::replace(&mut ip.traffic_class, class) != class
    }
}
