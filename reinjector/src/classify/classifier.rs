//! Sorts a batch of frames.
//!
//! Nearly all frames on a port are of a few kinds. The first frame of a kind is parsed in full, and
//! leaves a header template and a rewrite behind. Later ones are only compared with the template. Either
//! way, [`Sorter::accept`] then applies the same rules.

use super::flow_hash::FlowHasher;
use super::moves::{Move, Moves};
use super::parse::{Content, Signal, parse};
use super::rewrite::Rewrite;
use super::rules::Rules;
use crate::accounts::Accounts;
use crate::counters::DropReason;
use crate::peers::Peers;
use crate::queue::{Arrival, QueueKey, Role, headers_of, roce_of};
use spillway::pool::{Cache, Packet, PoolView};
use spillway::port::MAX_BATCH;
use spillway::sys::with_wide_vectors;
use spillway::wire::{
    Address, Encapsulation, Ethernet, Flow, HeaderTemplate, Ip, Mac, Opcode, Psn, Roce, Tenant,
};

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

type Kind = (HeaderTemplate, Rewrite);

/// Where a batch of frames came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Port,
    OtherShard,
}

/// What a batch has been sorted into. Each list keeps the order of arrival.
pub(crate) struct Sorted {
    pub routed: Arrivals,
    pub deflected: Arrivals,
    pub feedback: Vec<(Packet, Signal)>,
}

pub(crate) struct Arrivals {
    slots: Box<[Arrival; MAX_BATCH]>,
    len: usize,
}

impl Arrivals {
    /// Empties the list. The caller must take each packet.
    #[inline]
    pub fn drain(&mut self) -> Option<&mut [Arrival]> {
        Some(&mut self.slots[..std::mem::take(&mut self.len)]).filter(|it| !it.is_empty())
    }
}

impl Sorted {
    pub fn new() -> Self {
        let [routed, deflected] = [(); 2].map(|()| Arrivals {
            slots: Box::new(std::array::from_fn(|_| Arrival::default())),
            len: 0,
        });
        Self { routed, deflected, feedback: Vec::with_capacity(MAX_BATCH) }
    }
}

pub(crate) struct Classifier {
    rules: Rules,
    hasher: FlowHasher,
    /// The kind that was learnt last is first.
    kinds: Vec<Kind>,
    pub moves: Moves,
}

impl Classifier {
    pub fn new(rules: Rules) -> Self {
        Self {
            hasher: FlowHasher::new(rules.config.seed),
            rules,
            kinds: Vec::with_capacity(KINDS),
            moves: Moves::new(),
        }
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

    /// Sends held packets to a neighbour's new MAC. This forgets every kind, so that the next frame from
    /// the old MAC is parsed in full, and ends the move.
    pub fn follow(&mut self, moved: Move) {
        self.kinds.clear();
        self.moves.add(moved);
    }

    /// Applies the moves in force to packets that are `leaving`.
    pub fn readdress(&self, leaving: &mut [Packet], pool: PoolView<'_>) {
        self.moves.readdress(leaving, &self.rules, pool);
    }

    /// Moves up to [`MAX_BATCH`] `frames` into `sorted`, except for those that are dropped or belong to another shard.
    #[inline(never)]
    pub fn sort(
        &mut self,
        (mut frames, origin): (&mut [Packet], Origin),
        sorted: &mut Sorted,
        (peers, accounts): (&mut Peers, &mut Accounts),
        cache: &mut Cache,
    ) {
        let Self { rules, hasher, kinds, moves } = self;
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
        let is_short = kinds.first().is_some_and(|kind| kind.0.is_short());
        frames
            .iter()
            .take(LOOKAHEAD)
            .for_each(|it| prefetch_head(cache.pool().view(), it, is_short));
        let mut may_learn = true;
        loop {
            let known = sorter.take_known(kinds, frames, cache.pool().view());
            let [frame, rest @ ..] = &mut frames[known..] else { return };
            if !moves.is_empty() {
                moves.on_frame(cache.pool().head(frame));
            }
            // One kind is learnt in each batch, so traffic of very many kinds spends little time on
            // templates that are never used.
            let kind = sorter.take_parsed(frame, may_learn, cache);
            if let Some(kind) = kind.filter(|new| kinds.iter().all(|known| known.0 != new.0)) {
                kinds.truncate(KINDS - 1);
                kinds.insert(0, kind);
                may_learn = false;
            }
            frames = rest;
        }
    }

    /// Addresses a packet that the port `dead` held, in a queue with `key`, to `next_hop`. One that is not
    /// RoCEv2 is given back unless a router sent it, since it must reach no place that its sender could not.
    pub fn adopt(
        &self,
        (mut packet, key): (Packet, QueueKey),
        (dead, next_hop): (&Rules, Mac),
        pool: PoolView<'_>,
    ) -> Result<Arrival, Packet> {
        let (mut header, ip) = headers_of(pool.head(&packet));
        let vlans = Tenant::default().with_vlans_of(&header);
        let routers = || dead.gateway().into_iter().chain(dead.routers(vlans, ip.destination));
        let Fields { flow, psn, ttl, role, .. } = match roce_of(&packet, pool) {
            Some((encap, roce)) => Fields::of_roce(&roce, &encap),
            None if routers().any(|it| it == header.destination) => Fields::of_other(&ip),
            None => return Err(packet),
        };
        (header.destination, header.source) = (next_hop, self.rules.own);
        let (class, tenant) = ((&ip, ip.traffic_class), key.tenant().unwrap_or(vlans));
        let rewrite = Rewrite::new(header, class, tenant, key.is_routed(), &self.hasher);
        rewrite.apply(&mut packet, pool);
        let key = self.rules.network_of(rewrite.queue.with_address(ip.destination));
        let (flow, framing) = (self.hasher.hash(flow, rewrite.tenant), rewrite.framing);
        Ok(Arrival { packet, key, flow, psn, ttl, role, framing })
    }
}

/// Asks the CPU for a frame's headers. Short ones lie in one cache line, and fetching a second would
/// double the traffic to memory.
#[inline(always)]
fn prefetch_head(pool: PoolView<'_>, frame: &Packet, is_short: bool) {
    if is_short {
        spillway::sys::prefetch(pool.head(frame).as_ptr())
    } else {
        pool.prefetch_head(frame)
    }
}

/// The fields that differ between the frames of one kind.
#[derive(Clone, Copy)]
struct Fields {
    flow: Flow,
    psn: Psn,
    ttl: u8,
    role: Role,
    tunnel_id: u32,
}

impl Fields {
    fn of_roce(roce: &Roce, encap: &Encapsulation) -> Self {
        let (role, tunnel_id) =
            (ROLES[usize::from(roce.opcode.0)], encap.tunnel.map_or(0, |it| it.id));
        Self { flow: roce.flow(), psn: roce.psn, ttl: roce.ip.ttl, role, tunnel_id }
    }

    fn of_other(&Ip { source, destination, ttl, .. }: &Ip) -> Self {
        let flow = Flow { source, destination, qp: 0, source_qp: 0, is_response: false };
        Self { flow, psn: Psn::default(), ttl, role: Role::Other, tunnel_id: 0 }
    }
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
    /// Takes frames for as long as they are sound, and of known kinds. Returns how many.
    fn take_known(&mut self, kinds: &[Kind], frames: &mut [Packet], pool: PoolView<'_>) -> usize {
        const SHORT: usize = HeaderTemplate::SHORT_LEN;
        const LONG: usize = HeaderTemplate::LEN;
        let mut taken = 0;
        while let frames @ [_, ..] = &mut frames[taken..]
            && let Some(kind) = with_wide_vectors(
                #[inline(always)]
                || find(kinds, pool.head(&frames[0])),
            )
            && let run @ 1.. = match (kind.1.queue.is_routed(), kind.0.is_ipv4(), kind.0.is_short())
            {
                (true, true, true) => self.take_run::<true, true, SHORT>(kind, frames, pool),
                (true, true, false) => self.take_run::<true, true, LONG>(kind, frames, pool),
                (true, false, _) => self.take_run::<true, false, LONG>(kind, frames, pool),
                (false, true, _) => self.take_run::<false, true, LONG>(kind, frames, pool),
                (false, false, _) => self.take_run::<false, false, LONG>(kind, frames, pool),
            }
        {
            taken += run;
        }
        taken
    }

    /// Takes frames for as long as they are of one kind, whose template covers `LEN` bytes, and returns
    /// how many. The constants repeat what the kind says, so that the compiler can leave out the rest.
    #[inline(never)]
    fn take_run<const IS_ROUTED: bool, const IS_IPV4: bool, const LEN: usize>(
        &mut self,
        (template, rewrite): &Kind,
        frames: &mut [Packet],
        pool: PoolView<'_>,
    ) -> usize {
        with_wide_vectors(
            #[inline(always)]
            || {
                let (rewrite, mut spare) = (*rewrite, [0; LEN]);
                let needs_checks = self.needs_checks(&rewrite);
                let is_plain = LEN == HeaderTemplate::SHORT_LEN;
                for at in 0..frames.len() {
                    frames.get(at + LOOKAHEAD).inspect(|it| prefetch_head(pool, it, is_plain));
                    let (packet, len) = (&frames[at], frames[at].wire_len() as u16);
                    let (headers, present) =
                        (padded(pool.head(packet), &mut spare), pool.head(packet).len());
                    let roce = template
                        .matches(headers)
                        .then(|| template.read::<IS_IPV4, LEN>(headers, present, len));
                    let Some(roce) = roce.flatten() else { return at };
                    let (role, source, destination) =
                        (ROLES[usize::from(roce.opcode.0)], roce.ip.source, roce.ip.destination);
                    let mut flow =
                        Flow { source, destination, qp: roce.qp, source_qp: 0, is_response: false };
                    if role != Role::Request {
                        std::hint::cold_path();
                        // A CNP may be feedback, and a datagram's flow has a field that templates lack.
                        if matches!(role, Role::Cnp | Role::Datagram) {
                            return at;
                        }
                        flow.is_response = role != Role::Read;
                    }
                    let tunnel_id = if IS_ROUTED { 0 } else { template.tunnel_id(headers) };
                    let fields = Fields { flow, psn: roce.psn, ttl: roce.ip.ttl, role, tunnel_id };
                    self.accept(
                        &mut frames[at],
                        fields,
                        &rewrite,
                        (IS_ROUTED, is_plain, needs_checks),
                        pool,
                    );
                }
                frames.len()
            },
        )
    }

    /// Takes any frame. If `wants_kind`, it returns the kind of a packet that a template can describe.
    #[inline(never)]
    fn take_parsed(
        &mut self,
        packet: &mut Packet,
        wants_kind: bool,
        cache: &mut Cache,
    ) -> Option<Kind> {
        match parse(cache.pool().head(packet), packet.wire_len(), self.rules) {
            Ok(Content::Roce(encap, roce)) => {
                return self.take_roce(packet, (&encap, &roce), wants_kind, cache);
            }
            Ok(Content::Feedback(signal)) => self.sorted.feedback.push((packet.take(), signal)),
            Ok(Content::Other(ethernet, ip)) => self.take_other(packet, ethernet, ip, cache),
            Err(reject) => self.accounts.refuse(packet.take(), reject.into()),
        }
        None
    }

    fn take_roce(
        &mut self,
        packet: &mut Packet,
        (encap, roce): (&Encapsulation, &Roce),
        wants_kind: bool,
        cache: &mut Cache,
    ) -> Option<Kind> {
        let (head, outer) = (cache.pool().head(packet), &encap.outer);
        if self.rules.is_own_mac(outer.destination) {
            self.rules.senders.note(Tenant::default().with_vlans_of(outer), outer.source);
        }
        let Some(rewrite) = Rewrite::of(head, encap, &roce.ip, self.rules, self.hasher) else {
            self.accounts.refuse(packet.take(), DropReason::NotEct);
            return None;
        };
        let mut template = wants_kind.then(|| HeaderTemplate::new(head, encap, roce)).flatten();
        if rewrite.queue.tenant().is_some_and(|tenant| tenant.vni().is_some()) {
            template.iter_mut().for_each(|template| template.compare_tunnel_id(head));
        }
        cache.truncate(packet, encap.start + roce.ip.total_len);
        let fields = Fields::of_roce(roce, encap);
        self.accept(
            packet,
            fields,
            &rewrite,
            (rewrite.queue.is_routed(), false, true),
            cache.pool().view(),
        );
        Some((template?, rewrite))
    }

    /// Takes a routed packet that is not RoCEv2. It goes back to the neighbour that sent it, and never
    /// to the gateway, so the node cannot be used to reach a place that the sender could not.
    fn take_other(&mut self, packet: &mut Packet, mut header: Ethernet, ip: Ip, cache: &Cache) {
        if header.source.0[0] & 1 != 0 {
            return self.accounts.refuse(packet.take(), DropReason::Forbidden);
        }
        (header.destination, header.source) = (header.source, self.rules.own);
        let (class, tenant) =
            (self.rules.remark(ip.traffic_class), Tenant::default().with_vlans_of(&header));
        let rewrite = Rewrite::new(header, (&ip, class), tenant, true, self.hasher);
        self.accept(
            packet,
            Fields::of_other(&ip),
            &rewrite,
            (true, true, true),
            cache.pool().view(),
        );
    }

    /// Rewrites a packet, and adds it to its list. `is_plain` promises that it has no tunnel.
    #[inline(always)]
    fn accept(
        &mut self,
        packet: &mut Packet,
        Fields { flow, psn, ttl, role, tunnel_id }: Fields,
        rewrite: &Rewrite,
        (is_routed, is_plain, needs_checks): (bool, bool, bool),
        pool: PoolView<'_>,
    ) {
        let key = match !is_routed && rewrite.queue.is_named() {
            true => rewrite.queue.with_id(tunnel_id),
            false => rewrite.queue.with_address(flow.destination),
        };
        let list = if is_routed { &mut self.sorted.routed } else { &mut self.sorted.deflected };
        let (at, hash, framing) =
            (list.len % MAX_BATCH, self.hasher.hash(flow, rewrite.tenant), rewrite.framing);
        let arrival = &mut list.slots[at];
        *arrival = Arrival { packet: packet.take(), key, flow: hash, psn, ttl, role, framing };
        list.len += 1;
        if needs_checks {
            return self.check_newest(flow.destination, rewrite, pool);
        }
        if !is_routed {
            pool.prefetch_tail(&arrival.packet);
        }
        rewrite.replace_header(&mut arrival.packet, is_plain, pool);
    }

    /// Whether packets of this kind may be refused, handed over, or changed beyond their Ethernet header.
    fn needs_checks(&self, rewrite: &Rewrite) -> bool {
        self.has_networks
            || rewrite.changes_class()
            || self.may_hand_over && !rewrite.queue.is_routed()
    }

    /// Applies the rules that most packets do not need to the newest packet of a list, and rewrites it
    /// if it stays. A routed packet stays on this shard, since moving its headers to another core would
    /// cost more than all other work on it. A deflected packet goes to the one shard that will know its
    /// bounce.
    #[inline(never)]
    fn check_newest(&mut self, destination: Address, rewrite: &Rewrite, pool: PoolView<'_>) {
        let is_routed = rewrite.queue.is_routed();
        let list = if is_routed { &mut self.sorted.routed } else { &mut self.sorted.deflected };
        let Arrival { packet, key, .. } = &mut list.slots[list.len - 1];
        *key = self.rules.network_of(*key);
        match (self.may_hand_over && !is_routed).then(|| self.peers.other_owner(key)).flatten() {
            _ if self.rules.forbids(destination) => {
                self.accounts.refuse(packet.take(), DropReason::Forbidden)
            }
            // A stalled shard must not collect the frames that this shard needs for receiving.
            Some(_) if self.is_pool_empty => {
                self.accounts.refuse(packet.take(), DropReason::PoolFull)
            }
            Some(shard) => self.peers.hand_over_data(shard, packet.take()),
            None => {
                pool.prefetch_tail(packet);
                return rewrite.apply(packet, pool);
            }
        }
        list.len -= 1;
    }
}

#[inline(always)]
#[expect(clippy::manual_find, reason = "`find` is not inlined, and would lose the wide vectors")]
fn find<'a>(kinds: &'a [Kind], head: &[u8]) -> Option<&'a Kind> {
    let mut spare = [0; HeaderTemplate::LEN];
    let headers = padded(head, &mut spare);
    for kind in kinds {
        if kind.0.matches(headers) {
            return Some(kind);
        }
    }
    None
}

/// The first `LEN` bytes of `head`. If it is shorter, it is copied to the start of `spare`. A template
/// reads a frame only if all the bytes that it compares are the frame's own.
#[inline(always)]
fn padded<'a, const LEN: usize>(head: &'a [u8], spare: &'a mut [u8; LEN]) -> &'a [u8; LEN] {
    head.first_chunk().unwrap_or_else(|| {
        std::hint::cold_path();
        spare[..head.len()].copy_from_slice(head);
        spare
    })
}
