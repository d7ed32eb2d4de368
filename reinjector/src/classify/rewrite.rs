//! Works out how one kind of frame must change before it leaves, and which queue it joins.

use super::decapsulation;
use super::flow_hash::{FlowHasher, TenantKey};
use super::rules::Rules;
use crate::queue::{Framing, QueueKey, edit_ip_header};
use crate::view::Egress;
use spillway::pool::{Packet, PoolView};
use spillway::wire::{Address, Encapsulation, Ethernet, Ip, Tenant};

/// What is done to one kind of frame. It follows from the rules, and from the headers that a
/// [template](spillway::wire::HeaderTemplate) compares.
#[derive(Clone, Copy)]
pub(super) struct Rewrite {
    /// The bytes to take off the front, which leave just enough room for the new Ethernet header.
    strip: usize,
    /// The new header, as its first bytes and its last. Copies of a fixed length need no loop.
    header_start: [u8; Ethernet::MIN_LEN],
    header_end: [u8; 8],
    /// The traffic class to leave with, if the packet came with another.
    new_class: Option<u8>,
    pub framing: Framing,
    /// The key that the tenant's flows are hashed with.
    pub tenant: TenantKey,
    /// The key of the queue, but with no destination yet, or with no id if a switch names it.
    pub queue: QueueKey,
}

impl Rewrite {
    /// The rewrite of the frame that starts with `head`, whose packet has the header `ip`. Returns
    /// `None` if its tunnel has a congestion mark that the packet cannot carry.
    pub fn of(
        head: &[u8],
        encap: &Encapsulation,
        ip: &Ip,
        rules: &Rules,
        hasher: &FlowHasher,
    ) -> Option<Self> {
        let class = rules.remark(decapsulation::traffic_class(head, encap, ip)?);
        // A plain frame for another MAC is a mirrored copy, already addressed to its next hop. The new
        // header keeps the frame's VLAN tags, so it always fits where the old headers were.
        let is_for_node = rules.is_own_mac(encap.outer.destination);
        let mut header = encap.outer;
        header.ether_type = encap.inner.ether_type;
        if encap.tunnel.is_some() || is_for_node {
            header = decapsulation::with_own_priority(rules.answer(header), encap, class >> 2);
        }
        let tenant = match rules.is_routed(encap) {
            // Markers carry no tunnel, so their replies can name only these VLANs.
            true => Tenant::default().with_vlans_of(&encap.outer),
            false => decapsulation::tenant(head, encap, rules),
        };
        let mut rewrite = Self::new(header, (ip, class), tenant, rules.is_routed(encap), hasher);
        rewrite.strip = encap.start - header.header_len();
        rewrite.framing.was_plain = encap.tunnel.is_none() && is_for_node;
        if let Some(tunnel) = encap.tunnel.filter(|it| rules.names_queues(it.source)) {
            rewrite.queue = QueueKey::named(Egress { switch: tunnel.source, queue: 0 });
        }
        Some(rewrite)
    }

    /// The rewrite of a frame with no tunnel. Its packet has the header `ip`, and leaves in `class`.
    pub fn new(
        header: Ethernet,
        (ip, class): (&Ip, u8),
        tenant: Tenant,
        is_routed: bool,
        hasher: &FlowHasher,
    ) -> Self {
        let mut bytes = [0; Ethernet::MAX_LEN];
        let bytes = &mut bytes[..header.header_len()];
        header.write(bytes);
        // With no priority in a tag, NICs and switches take the top three bits of the DSCP.
        let priority = if header.priority() == 0 { class >> 5 } else { header.priority() };
        let queue = QueueKey::toward(Address::default(), (class >> 2, priority), tenant);
        let tags = ((bytes.len() - Ethernet::MIN_LEN) / 4) as u8;
        Self {
            strip: 0,
            header_start: *bytes.first_chunk().expect("a header is that long"),
            header_end: *bytes.last_chunk().expect("a header is that long"),
            new_class: (class != ip.traffic_class).then_some(class),
            framing: Framing { tags, priority, was_plain: true },
            tenant: hasher.key_of(tenant),
            queue: if is_routed { queue.routed() } else { queue },
        }
    }

    pub fn changes_class(&self) -> bool {
        self.new_class.is_some()
    }

    #[inline]
    pub fn apply(&self, packet: &mut Packet, pool: PoolView<'_>) {
        self.replace_header(packet, false, pool);
        if let Some(class) = self.new_class {
            edit_ip_header(pool.head_mut(packet), |ip| ip.traffic_class = class);
        }
    }

    /// Replaces all that comes before the IP header. In a frame that `is_plain`, only the MACs change.
    #[inline(always)]
    pub fn replace_header(&self, packet: &mut Packet, is_plain: bool, pool: PoolView<'_>) {
        let frame = if is_plain { pool.head_mut(packet) } else { pool.strip(packet, self.strip) };
        frame[..Ethernet::MIN_LEN].copy_from_slice(&self.header_start);
        if !is_plain && self.framing.tags > 0 {
            let end = Ethernet::MIN_LEN + 4 * usize::from(self.framing.tags);
            frame[end - 8..end].copy_from_slice(&self.header_end);
        }
    }
}
