//! Sorts a batch of frames.
//!
//! Nearly all frames on a port are of a few kinds. The first frame of a kind is parsed in full, and
//! leaves a header template and a rewrite behind. Later ones are only compared with the template. Either
//! way, [`Sorter::accept`] then applies the same rules.

use super::flow_hash::FlowHasher;
use super::parse::{Content, Signal, parse};
use super::rewrite::Rewrite;
use super::rules::Rules;
use crate::accounts::Accounts;
use crate::counters::DropReason;
use crate::peers::Peers;
use crate::queue::{Arrival, QueueKey, Role, roce_of};
use spillway::pool::{Cache, Packet, PoolView};
use spillway::port::MAX_BATCH;
use spillway::sys::with_wide_vectors;
use spillway::wire::{Ethernet, Flow, HeaderTemplate, Ip, Opcode, Psn, Tenant};
use std::vec::Drain;

/// How many kinds are remembered. A frame of none of them is compared with all.
const KINDS: usize = 16;
/// Headers are prefetched this many packets ahead, which covers about one trip to memory.
const LOOKAHEAD: usize = 12;

/// The role of each opcode.
static ROLES: [Role; 256] = {
    let (mut roles, mut index) = ([Role::Request; 256], 0);
    while index < roles.len() {
        roles[index] = match Opcode(index as u8) {
            Opcode::CNP => Role::Cnp,
            opcode if opcode.is_acknowledge() => Role::Acknowledge,
            opcode if opcode.is_response() => Role::Response,
            opcode if opcode.is_datagram() => Role::Datagram,
            opcode if opcode.is_read_request() => Role::Read,
            _ => Role::Request,
        };
        index += 1;
    }
    roles
};

/// Where a batch of frames came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Port,
    OtherShard,
}

/// What a batch has been sorted into. Each list keeps the order of arrival.
pub(crate) struct Sorted {
    pub routed: Vec<Arrival>,
    pub deflected: Vec<Arrival>,
    pub feedback: Vec<(Packet, Signal)>,
}

impl Sorted {
    pub fn new() -> Self {
        let [routed, deflected] = [(); 2].map(|()| Vec::with_capacity(MAX_BATCH));
        Self { routed, deflected, feedback: Vec::with_capacity(MAX_BATCH) }
    }
}

pub(crate) struct Classifier {
    rules: Rules,
    hasher: FlowHasher,
    /// The kind that was learnt last is first.
    kinds: Vec<(HeaderTemplate, Rewrite)>,
}

impl Classifier {
    pub fn new(rules: Rules) -> Self {
        Self { hasher: FlowHasher::new(rules.config.seed), rules, kinds: Vec::with_capacity(KINDS) }
    }

    #[inline(always)]
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// This forgets every kind, since a rewrite depends on the rules.
    pub fn rules_mut(&mut self) -> &mut Rules {
        self.kinds.clear();
        &mut self.rules
    }

    /// Empties `frames` into `sorted`, except for those that are dropped or belong to another shard.
    #[inline(never)]
    pub fn sort(
        &mut self,
        (frames, origin): (&mut Vec<Packet>, Origin),
        sorted: &mut Sorted,
        (peers, accounts): (&mut Peers, &mut Accounts),
        cache: &mut Cache,
    ) {
        let Self { rules, hasher, kinds } = self;
        let may_hand_over = origin == Origin::Port && peers.count() > 1;
        let has_networks =
            rules.config.allow_to.is_some() || !rules.config.prefix_rates.limits.is_empty();
        let is_pool_empty = cache.available() == 0;
        let mut sorter = Sorter {
            rules,
            hasher,
            sorted,
            peers,
            accounts,
            may_hand_over,
            has_networks,
            is_pool_empty,
        };
        // The processor ignores a prefetch while too many are under way. So each is asked for up to
        // three times: by the port, here, and shortly before the bytes are read.
        frames.iter().take(LOOKAHEAD).for_each(|frame| cache.pool().view().prefetch_head(frame));
        let (mut frames, mut learnt) = (frames.drain(..), None);
        while frames.len() > 0 {
            sorter.take_known(kinds, &mut frames, cache.pool().view());
            let kind =
                frames.next().and_then(|frame| sorter.take_parsed(frame, learnt.is_none(), cache));
            // One kind is learnt in each batch, so traffic of very many kinds spends little time on
            // templates that are never used.
            if let Some(kind) = kind.filter(|new| kinds.iter().all(|known| known.0 != new.0)) {
                kinds.truncate(KINDS - 1);
                kinds.insert(0, kind);
                learnt = Some(());
            }
        }
    }

    /// Readdresses a packet that a dead port held in a queue with `key`. Only RoCEv2 may go to this port's
    /// gateway, so any other packet is given back.
    pub fn adopt(
        &self,
        mut packet: Packet,
        key: QueueKey,
        pool: PoolView<'_>,
    ) -> Result<Arrival, Packet> {
        let Some((encap, roce)) = roce_of(pool.head(&packet), packet.wire_len()) else {
            return Err(packet);
        };
        let tenant = key.tenant().unwrap_or(Tenant::default().with_vlans_of(&encap.outer));
        let (header, class) = (self.rules.answer(encap.outer), (&roce.ip, roce.ip.traffic_class));
        let rewrite = Rewrite::new(header, class, tenant, key.is_routed(), &self.hasher);
        rewrite.apply(&mut packet, pool);
        let key = self.rules.network_of(rewrite.queue.with_address(roce.ip.destination));
        let (flow, role) =
            (self.hasher.hash(roce.flow(), rewrite.tenant), ROLES[usize::from(roce.opcode.0)]);
        Ok(Arrival {
            packet,
            key,
            flow,
            psn: roce.psn,
            ttl: roce.ip.ttl,
            role,
            framing: rewrite.framing,
        })
    }
}

/// The fields that differ between the frames of one kind.
struct Fields {
    flow: Flow,
    psn: Psn,
    ttl: u8,
    role: Role,
    tunnel_id: u32,
}

struct Sorter<'a> {
    rules: &'a Rules,
    hasher: &'a FlowHasher,
    sorted: &'a mut Sorted,
    peers: &'a mut Peers,
    accounts: &'a mut Accounts,
    may_hand_over: bool,
    /// Whether any setting depends on a packet's destination.
    has_networks: bool,
    is_pool_empty: bool,
}

impl Sorter<'_> {
    /// Takes frames for as long as they are sound, and of known kinds.
    fn take_known(
        &mut self,
        kinds: &[(HeaderTemplate, Rewrite)],
        frames: &mut Drain<'_, Packet>,
        pool: PoolView<'_>,
    ) {
        const SHORT: usize = HeaderTemplate::SHORT_LEN;
        const LONG: usize = HeaderTemplate::LEN;
        while let Some(next) = frames.as_slice().first()
            && let Some(kind) = with_wide_vectors(
                #[inline(always)]
                || find(kinds, pool.head(next)),
            )
        {
            let before = frames.len();
            match (kind.1.queue.is_routed(), kind.0.is_ipv4(), kind.0.is_short()) {
                (true, true, true) => self.take_run::<true, true, SHORT>(kind, frames, pool),
                (true, true, false) => self.take_run::<true, true, LONG>(kind, frames, pool),
                (true, false, _) => self.take_run::<true, false, LONG>(kind, frames, pool),
                (false, true, _) => self.take_run::<false, true, LONG>(kind, frames, pool),
                (false, false, _) => self.take_run::<false, false, LONG>(kind, frames, pool),
            }
            if frames.len() == before {
                break;
            }
        }
    }

    /// Takes frames for as long as they are of one kind, whose template covers `LEN` bytes. The constants
    /// repeat what the kind says, so that the compiler can leave out what it does not need.
    #[inline(never)]
    fn take_run<const IS_ROUTED: bool, const IS_IPV4: bool, const LEN: usize>(
        &mut self,
        (template, rewrite): &(HeaderTemplate, Rewrite),
        frames: &mut Drain<'_, Packet>,
        pool: PoolView<'_>,
    ) {
        with_wide_vectors(
            #[inline(always)]
            || {
                while let [frame, later @ ..] = frames.as_slice() {
                    later.get(LOOKAHEAD - 1).inspect(|it| pool.prefetch_head(it));
                    let (head, mut spare) = (pool.head(frame), None);
                    let headers = padded::<LEN>(head, &mut spare);
                    if !template.matches(headers) {
                        return;
                    }
                    let len = frame.wire_len() as u16;
                    let Some(roce) = template.read::<IS_IPV4, LEN>(headers, head.len(), len) else {
                        return;
                    };
                    let role = ROLES[usize::from(roce.opcode.0)];
                    // A CNP may be feedback, and a datagram's flow has a field that templates lack.
                    if matches!(role, Role::Cnp | Role::Datagram) {
                        return;
                    }
                    let (source, destination) = (roce.ip.source, roce.ip.destination);
                    let is_response = matches!(role, Role::Response | Role::Acknowledge);
                    let flow = Flow { source, destination, qp: roce.qp, source_qp: 0, is_response };
                    let tunnel_id = if IS_ROUTED { 0 } else { template.tunnel_id(headers) };
                    let fields = Fields { flow, psn: roce.psn, ttl: roce.ip.ttl, role, tunnel_id };
                    let Some(packet) = frames.next() else { return };
                    self.accept::<IS_ROUTED>(packet, fields, rewrite, pool);
                }
            },
        )
    }

    /// Takes any frame. If `wants_kind`, it returns the kind of a packet that a template can describe.
    #[inline(never)]
    fn take_parsed(
        &mut self,
        mut packet: Packet,
        wants_kind: bool,
        cache: &mut Cache,
    ) -> Option<(HeaderTemplate, Rewrite)> {
        let head = cache.pool().head(&packet);
        let (encap, roce) = match parse(head, packet.wire_len(), self.rules) {
            Ok(Content::Roce(encap, roce)) => (encap, roce),
            other => {
                match other {
                    Ok(Content::Feedback(signal)) => self.sorted.feedback.push((packet, signal)),
                    Ok(Content::Other(ethernet, ip)) => {
                        self.take_other(packet, ethernet, ip, cache)
                    }
                    Ok(Content::Roce(..)) => unreachable!("it was matched above"),
                    Err(reject) => self.accounts.refuse(packet, reject.into()),
                }
                return None;
            }
        };
        let Some(rewrite) = Rewrite::of(head, &encap, &roce.ip, self.rules, self.hasher) else {
            self.accounts.refuse(packet, DropReason::NotEct);
            return None;
        };
        let mut template = wants_kind.then(|| HeaderTemplate::new(head, &encap, &roce)).flatten();
        if rewrite.queue.tenant().is_some_and(|tenant| tenant.vni().is_some()) {
            template.iter_mut().for_each(|template| template.compare_tunnel_id(head));
        }
        cache.truncate(&mut packet, encap.start + roce.ip.total_len);
        let (role, tunnel_id) =
            (ROLES[usize::from(roce.opcode.0)], encap.tunnel.map_or(0, |it| it.id));
        let fields = Fields { flow: roce.flow(), psn: roce.psn, ttl: roce.ip.ttl, role, tunnel_id };
        match rewrite.queue.is_routed() {
            true => self.accept::<true>(packet, fields, &rewrite, cache.pool().view()),
            false => self.accept::<false>(packet, fields, &rewrite, cache.pool().view()),
        }
        Some((template?, rewrite))
    }

    /// Takes a routed packet that is not RoCEv2. It goes back to the neighbour that sent it, and never
    /// to the gateway, so the node cannot be used to reach a place that the sender could not.
    fn take_other(&mut self, packet: Packet, mut header: Ethernet, ip: Ip, cache: &Cache) {
        if header.source.0[0] & 1 != 0 {
            return self.accounts.refuse(packet, DropReason::Forbidden);
        }
        (header.destination, header.source) = (header.source, header.destination);
        let (class, tenant) =
            (self.rules.remark(ip.traffic_class), Tenant::default().with_vlans_of(&header));
        let rewrite = Rewrite::new(header, (&ip, class), tenant, true, self.hasher);
        let Ip { source, destination, ttl, .. } = ip;
        let flow = Flow { source, destination, qp: 0, source_qp: 0, is_response: false };
        let fields = Fields { flow, psn: Psn::default(), ttl, role: Role::Other, tunnel_id: 0 };
        self.accept::<true>(packet, fields, &rewrite, cache.pool().view());
    }

    /// A routed packet stays on this shard, since moving its headers to another core would cost more
    /// than all other work on it. A deflected packet goes to the one shard that will know its bounce.
    #[inline(always)]
    fn accept<const IS_ROUTED: bool>(
        &mut self,
        mut packet: Packet,
        Fields { flow, psn, ttl, role, tunnel_id }: Fields,
        rewrite: &Rewrite,
        pool: PoolView<'_>,
    ) {
        let mut key = match !IS_ROUTED && rewrite.queue.is_named() {
            true => rewrite.queue.with_id(tunnel_id),
            false => rewrite.queue.with_address(flow.destination),
        };
        if self.has_networks {
            std::hint::cold_path();
            if self.rules.forbids(flow.destination) {
                return self.accounts.refuse(packet, DropReason::Forbidden);
            }
            key = self.rules.network_of(key);
        }
        if !IS_ROUTED
            && self.may_hand_over
            && let Some(shard) = self.peers.other_owner(&key)
        {
            return match self.is_pool_empty {
                // A stalled shard must not collect the frames that this shard needs for receiving.
                true => self.accounts.refuse(packet, DropReason::PoolFull),
                false => self.peers.hand_over_data(shard, packet),
            };
        }
        if !IS_ROUTED {
            pool.prefetch_tail(&packet);
        }
        rewrite.apply(&mut packet, pool);
        let (flow, framing) = (self.hasher.hash(flow, rewrite.tenant), rewrite.framing);
        let list = if IS_ROUTED { &mut self.sorted.routed } else { &mut self.sorted.deflected };
        list.push(Arrival { packet, key, flow, psn, ttl, role, framing });
    }
}

#[inline(always)]
#[expect(clippy::manual_find, reason = "`find` is not inlined, and would lose the wide vectors")]
fn find<'a>(
    kinds: &'a [(HeaderTemplate, Rewrite)],
    head: &[u8],
) -> Option<&'a (HeaderTemplate, Rewrite)> {
    let mut spare = None;
    let headers = padded::<{ HeaderTemplate::LEN }>(head, &mut spare);
    for kind in kinds {
        if kind.0.matches(headers) {
            return Some(kind);
        }
    }
    None
}

/// The first `LEN` bytes of `head`. If it is shorter, it is copied to `spare`, and zeros follow it.
#[inline(always)]
fn padded<'a, const LEN: usize>(head: &'a [u8], spare: &'a mut Option<[u8; LEN]>) -> &'a [u8; LEN] {
    head.first_chunk().unwrap_or_else(|| {
        std::hint::cold_path();
        let padded = spare.insert([0; LEN]);
        padded[..head.len()].copy_from_slice(head);
        padded
    })
}
