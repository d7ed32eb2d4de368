//! What the node must know to work with a stock switch that steers traffic through it.

use spillway::wire::{Ip, Prefix};

#[derive(Debug, Clone)]
pub(super) struct Steering {
    /// The key, session or VNI of the tunnel that brings copies of marked packets.
    pub mark_tunnel: Option<u32>,
    /// The network with the outer source or destination of any other tunnel that does.
    pub mark_address: Option<Prefix>,
    /// The DSCP that each one leaves with.
    dscps: [u8; 64],
}

impl Steering {
    /// `remarks` are pairs of DSCPs: one that arrives, and the one that it leaves as.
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
