//! Works out how a frame must change before it leaves, and makes that change.

use super::{Engine, decapsulation};
use crate::Feedback;
use crate::flow_hash::TenantKey;
use crate::packet::priority;
use crate::table::QueueKey;
use spillway::pool::{Packet, PoolView};
use spillway::wire::{Address, Encapsulation, Ethernet, Ip, Tenant};

/// What is done to one kind of frame. It follows from the engine's settings, and from the headers
/// that a [template](spillway::wire::HeaderTemplate) compares.
#[derive(Clone, Copy)]
pub(super) struct Rewrite {
    /// The bytes to take off the front, which leave just enough room for the new Ethernet header.
    strip: usize,
    /// The new header, as its first bytes and its last. Copies of a fixed length need no loop.
    header_start: [u8; Ethernet::MIN_LEN],
    header_end: [u8; 8],
    header_len: usize,
    /// The traffic class to leave with, and whether the packet came with another.
    pub traffic_class: u8,
    pub changes_class: bool,
    /// The DSCP and the PFC priority to leave with.
    pub class: (u8, u8),
    /// The packet's tenant, and the key that its flows are hashed with.
    pub tenant: Tenant,
    pub tenant_key: TenantKey,
    /// The key of the queue for this class and tenant, but with no destination yet.
    pub queue: QueueKey,
    /// In credit mode, the switch whose egress queue the tunnel's id names.
    pub switch: Option<Address>,
    /// Whether the frame came to the node's own MAC, with no tunnel.
    pub was_routed: bool,
}

impl Engine {
    /// The rewrite of the frame that starts with `head`, whose packet has the header `ip`. Returns
    /// `None` if its tunnel has a congestion mark that the packet cannot carry.
    pub(super) fn rewrite_for(
        &self,
        head: &[u8],
        encap: &Encapsulation,
        ip: &Ip,
    ) -> Option<Rewrite> {
        let mut leaving = *ip;
        leaving.traffic_class = decapsulation::traffic_class(head, encap, ip)?;
        self.steering.remark(&mut leaving);
        let header =
            decapsulation::with_own_priority(self.return_path.header(encap), encap, &leaving);
        let mut bytes = [0; Ethernet::MAX_LEN];
        let bytes = &mut bytes[..header.header_len()];
        header.write(bytes);
        let class = (leaving.dscp(), priority(leaving.dscp(), header.priority()));
        let tenant = decapsulation::tenant(head, encap, self.feedback);
        Some(Rewrite {
            strip: encap.start - bytes.len(),
            header_start: *bytes.first_chunk()?,
            header_end: *bytes.last_chunk()?,
            header_len: bytes.len(),
            traffic_class: leaving.traffic_class,
            changes_class: leaving.traffic_class != ip.traffic_class,
            class,
            tenant,
            tenant_key: self.reinjector.key_of(tenant),
            queue: QueueKey::toward(Address::default(), class, tenant),
            switch: encap.tunnel.filter(|_| self.feedback == Feedback::Credit).map(|it| it.source),
            was_routed: encap.tunnel.is_none() && encap.outer.destination == self.return_path.own,
        })
    }
}

impl Rewrite {
    #[inline(always)]
    pub fn apply(&self, packet: &mut Packet, pool: PoolView<'_>) {
        self.replace_header(packet, pool);
        if self.changes_class {
            edit_ip_header(pool.head_mut(packet), |ip| ip.traffic_class = self.traffic_class);
        }
    }

    /// Replaces all that comes before the IP header.
    #[inline(always)]
    pub fn replace_header(&self, packet: &mut Packet, pool: PoolView<'_>) {
        let frame = pool.strip(packet, self.strip);
        frame[..Ethernet::MIN_LEN].copy_from_slice(&self.header_start);
        if self.header_len > Ethernet::MIN_LEN {
            frame[self.header_len - 8..self.header_len].copy_from_slice(&self.header_end);
        }
    }
}

/// Changes the IP header of a frame that is ready to leave.
#[inline(never)]
pub(super) fn edit_ip_header(frame: &mut [u8], change: impl FnOnce(&mut Ip)) {
    let ethernet = Ethernet::parse(frame).expect("the node wrote it");
    let packet = &mut frame[ethernet.header_len()..];
    let mut ip = Ip::parse(ethernet.ether_type, packet).expect("it has been read before");
    change(&mut ip);
    ip.update(packet);
}
