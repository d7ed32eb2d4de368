//! Chooses the node for each deflected packet, grants the nodes credit for each egress queue, and
//! tracks which flows are on a detour.

use crate::accounts::Account;
use crate::buffers::Buffers;
use crate::capacity::{Loads, RoundTrip};
use crate::config::{Config, Credit, Deflect, NodeChoice};
use crate::forwarder::ResolvedClass;
use crate::routes::Hop;
use crate::status::NodeStatus;
use foldhash::{HashMap, quality::FixedState};
use spillway::units::Time;
use spillway::wire::credit::{Grant, Report};
use spillway::wire::{Address, Tunnel};
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::time::Duration;

/// The most flows with packets at nodes. More are still deflected, but get no detour.
const MAX_FLOWS: usize = 1 << 16;
const MAX_ACCOUNTS: u32 = 8192;
/// Grants are sent at most this often, however fast room comes free. A port so fast that its queue
/// would empty between two grants uses a shorter interval.
const GRANT_INTERVAL: Duration = Duration::from_micros(100);
/// A detour carries at most its egress queue's room in each round trip to the node. No detour
/// starts if that rate is less than the port's rate divided by this, since the flow would then
/// recover sooner from a loss.
const MAX_SLOWDOWN: u32 = 3;

pub(crate) struct Node {
    pub port: usize,
    pub address: Address,
    /// The switch's own address on the node's network.
    pub own: Address,
    heard_at: Time,
    round_trip: RoundTrip,
    /// How many flows had packets at this node when they were last counted.
    flows: usize,
    pub status: NodeStatus,
}

/// An egress queue that deflects, and its credit accounts: first one for each node, and then any
/// for single flows.
struct DeflectingQueue {
    port: usize,
    class: ResolvedClass,
    accounts: Vec<Account>,
    /// The account that is first in line for the next room.
    turn: usize,
    grant_interval: Duration,
    /// The longest round trip at which a node is still worth a detour from this queue.
    max_round_trip: Duration,
}

/// A flow that has packets at a node.
#[derive(Clone, Copy)]
pub(crate) struct DeflectedFlow {
    /// The flow's packets must come back to the queue that granted them, whatever the balancer
    /// would now choose.
    pub hop: Hop,
    queue: usize,
    account: usize,
    packets: u64,
}

pub(crate) struct Deflector {
    settings: Deflect,
    epoch: u32,
    pub nodes: Vec<Node>,
    loads: Loads,
    queues: Vec<DeflectingQueue>,
    last_id: u32,
    deflected_flows: HashMap<u64, DeflectedFlow>,
    /// Whether an account may have become inactive while `deflected_flows` still lists flows on it.
    may_have_stale_flows: bool,
    pub detours_timed_out: u64,
    pub refused_for_capacity: u64,
    pub refused_for_distance: u64,
}

impl Deflector {
    pub fn new(
        now: Time,
        config: &Config,
        settings: &Deflect,
        classes: &[ResolvedClass],
        epoch: u32,
    ) -> Self {
        let node = |&address: &Address| {
            let (port, own) = config.port_toward(address)?;
            let status = NodeStatus { address: address.to_string(), ..NodeStatus::default() };
            Some(Node {
                port,
                address,
                own,
                heard_at: now,
                round_trip: RoundTrip::default(),
                flows: 0,
                status,
            })
        };
        let nodes: Vec<Node> = settings.nodes.get_ref().iter().filter_map(node).collect();
        let mut queues: Vec<DeflectingQueue> = Vec::new();
        // The ids follow from the config alone, so they mean the same after a restart.
        for port in
            (0..config.ports.len()).filter(|port| nodes.iter().all(|node| node.port != *port))
        {
            for &class in classes.iter().filter(|class| class.deflect) {
                if !queues.iter().any(|it| it.port == port && it.class.priority == class.priority) {
                    let accounts =
                        (0..nodes.len()).map(|node| Account::new(queues.len() as u32 + 1, node));
                    let (accounts, grant_interval) =
                        (accounts.collect(), grant_interval(config, port, class));
                    let max_round_trip = max_round_trip(config, port, class);
                    queues.push(DeflectingQueue {
                        port,
                        class,
                        accounts,
                        turn: 0,
                        grant_interval,
                        max_round_trip,
                    });
                }
            }
        }
        let last_id = queues.len() as u32;
        Self {
            settings: settings.clone(),
            epoch,
            loads: Loads::new(nodes.len()),
            nodes,
            queues,
            last_id,
            deflected_flows: HashMap::default(),
            may_have_stale_flows: false,
            detours_timed_out: 0,
            refused_for_capacity: 0,
            refused_for_distance: 0,
        }
    }

    fn grants(&self) -> bool {
        self.settings.credit != Credit::Off
    }

    /// Whether the node answers heartbeats. A node that does not gets no detours, and gets no
    /// packets at all while another node answers.
    pub fn is_alive(&self, now: Time, node: usize) -> bool {
        self.grants() && now - self.nodes[node].heard_at <= self.settings.timeout.0
    }

    pub fn deflected_flow_count(&self) -> usize {
        self.deflected_flows.len()
    }

    pub fn deflected_flow(&self, flow: u64) -> Option<DeflectedFlow> {
        self.deflected_flows.get(&flow).copied()
    }

    /// A packet of `len` bytes has come, and not from a node. Returns whether its flow is on a detour.
    pub fn on_arrival(&mut self, now: Time, flow: u64, len: u64) -> bool {
        self.loads.on_arrival(now, flow, len);
        self.settings.detour && self.deflected_flows.contains_key(&flow)
    }

    /// Chooses the node and the account for a packet of `flow` that cannot go to `hop` now. Returns
    /// `None` if that port does not deflect, or if no node can carry the flow.
    pub fn plan(
        &mut self,
        now: Time,
        flow: u64,
        hop: Hop,
        class: ResolvedClass,
    ) -> Option<DeflectedFlow> {
        if let Some(deflected) = self.deflected_flow(flow) {
            return Some(deflected);
        }
        let queue = self.queue_of(hop, class)?;
        if self.candidates(now, flow, queue).next().is_none() {
            let is_any_near = self.best_nodes(now).any(|node| self.is_near(node, queue));
            self.refused_for_capacity += u64::from(is_any_near);
            self.refused_for_distance += u64::from(!is_any_near);
            return None;
        }
        if self.settings.node_choice == NodeChoice::Load {
            self.count_flows();
        }
        // Rendezvous hashing: each flow keeps its node when another dies, fills up or comes back.
        let weight = |&node: &usize| {
            let Node { address, flows, .. } = self.nodes[node];
            (Reverse(flows), FixedState::with_seed(flow).hash_one(address))
        };
        let node = self.candidates(now, flow, queue).max_by_key(weight)?;
        let own = (self.settings.credit == Credit::PerFlow).then(|| self.open_account(queue, node));
        Some(DeflectedFlow { hop, queue, account: own.flatten().unwrap_or(node), packets: 0 })
    }

    /// The nodes that answer and accept new flows. If there are none, the nodes that answer, and if
    /// there are none of those either, all nodes.
    fn best_nodes(&self, now: Time) -> impl Iterator<Item = usize> {
        let rank = move |node| {
            let is_alive = self.is_alive(now, node);
            (is_alive, is_alive && !self.nodes[node].status.closed)
        };
        let best = (0..self.nodes.len()).map(rank).max();
        (0..self.nodes.len()).filter(move |&node| Some(rank(node)) == best)
    }

    /// Those of the best nodes that can carry `flow`. A node that gets no detours takes only
    /// packets that would be dropped, and so needs no limit.
    fn candidates(&self, now: Time, flow: u64, queue: usize) -> impl Iterator<Item = usize> {
        self.best_nodes(now).filter(move |&node| {
            let gets_detours = self.settings.detour && self.is_alive(now, node);
            !gets_detours || self.is_near(node, queue) && self.loads.has_room(now, node, flow)
        })
    }

    fn is_near(&self, node: usize, queue: usize) -> bool {
        !self.nodes[node].round_trip.is_known_to_exceed(self.queues[queue].max_round_trip)
    }

    fn count_flows(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.flows = 0);
        for deflected in self.deflected_flows.values() {
            self.nodes[self.queues[deflected.queue].accounts[deflected.account].node].flows += 1;
        }
    }

    fn queue_of(&self, hop: Hop, class: ResolvedClass) -> Option<usize> {
        self.queues.iter().position(|it| it.port == hop.port && it.class.priority == class.priority)
    }

    /// Finds or opens an account that no other flow is using. Returns `None` if the ids have run
    /// out.
    fn open_account(&mut self, queue: usize, node: usize) -> Option<usize> {
        let accounts = &mut self.queues[queue].accounts;
        accounts.iter().position(|it| it.node == node && !it.is_active()).or_else(|| {
            (self.last_id < self.settings.tunnel.get_ref().max_id().min(MAX_ACCOUNTS)).then(|| {
                self.last_id += 1;
                accounts.push(Account::new(self.last_id, node));
                accounts.len() - 1
            })
        })
    }

    /// The node and the tunnel for a planned deflection.
    pub fn tunnel(&self, deflected: DeflectedFlow) -> (usize, Tunnel) {
        let account = &self.queues[deflected.queue].accounts[deflected.account];
        let (node, kind) = (&self.nodes[account.node], *self.settings.tunnel.get_ref());
        (
            account.node,
            Tunnel {
                kind,
                id: account.id.min(kind.max_id()),
                source: node.own,
                destination: node.address,
            },
        )
    }

    /// A packet of `len` bytes is on its way to the node.
    pub fn on_deflected(&mut self, now: Time, flow: u64, deflected: DeflectedFlow, len: u64) {
        let node = self.queues[deflected.queue].accounts[deflected.account].node;
        self.nodes[node].status.deflected += 1;
        self.loads.on_deflected(now, flow, node, len);
        if self.is_alive(now, node) {
            self.queues[deflected.queue].accounts[deflected.account].on_deflected(len);
            if self.deflected_flows.len() < MAX_FLOWS || deflected.packets > 0 {
                self.deflected_flows
                    .insert(flow, DeflectedFlow { packets: deflected.packets + 1, ..deflected });
            }
        }
    }

    /// A packet of `len` bytes is back from `node`. Returns whether room was granted for it.
    pub fn on_returned(
        &mut self,
        now: Time,
        node: usize,
        flow: u64,
        (hop, class): (Hop, ResolvedClass),
        len: u64,
        buffers: &mut Buffers,
    ) -> bool {
        self.nodes[node].status.returned += 1;
        let known =
            self.deflected_flows.remove(&flow).inspect(|&deflected| {
                self.deflected_flows.extend((deflected.packets > 1).then_some((
                    flow,
                    DeflectedFlow { packets: deflected.packets - 1, ..deflected },
                )));
            });
        let place = known
            .map(|it| (it.queue, it.account))
            .or_else(|| Some((self.queue_of(hop, class)?, node)));
        let Some((queue, account)) = place.filter(|_| self.grants()) else { return false };
        let was_granted = self.queues[queue].accounts[account].on_returned(now, len);
        self.may_have_stale_flows |= !self.queues[queue].accounts[account].is_active();
        self.queues[queue].reserve(buffers);
        was_granted
    }

    pub fn on_report(&mut self, now: Time, from: Address, report: &Report) {
        let Some(node) = self.nodes.iter().position(|node| node.address == from) else { return };
        let mut accounts = self.queues.iter_mut().flat_map(|queue| &mut queue.accounts);
        if report.epoch == self.epoch
            && let Some(account) = accounts.find(|it| it.id == report.queue && it.node == node)
        {
            account.on_report(report);
            self.may_have_stale_flows = true;
            self.loads.on_report(now, node, report.spare_bps);
            let (node, heartbeat) = (&mut self.nodes[node], self.settings.heartbeat.0);
            node.round_trip.add(now, account.asked_at(heartbeat), heartbeat);
            (node.heard_at, node.status.closed) = (now, report.is_closed);
        }
    }

    /// Writes off what will not come back, and grants the room that has come free. This must run
    /// before new packets are admitted, or direct traffic would starve the nodes.
    pub fn settle(&mut self, now: Time, buffers: &mut Buffers) {
        let timeout = self.settings.timeout.0;
        for (i, queue) in self.queues.iter_mut().enumerate() {
            for (j, account) in
                queue.accounts.iter_mut().enumerate().filter(|(_, it)| it.is_active())
            {
                if account.is_overdue(now, timeout)
                    || now - self.nodes[account.node].heard_at > timeout
                {
                    account.write_off();
                    let ended = self
                        .deflected_flows
                        .extract_if(|_, deflected| (deflected.queue, deflected.account) == (i, j));
                    self.detours_timed_out += ended.count() as u64;
                }
            }
            queue.reserve(buffers);
            queue.grant(now, buffers);
        }
        // A report can make an account inactive although its last packets were lost on their way
        // back. The flows of those packets must be forgotten here.
        if std::mem::take(&mut self.may_have_stale_flows) {
            self.deflected_flows.retain(|_, deflected| {
                self.queues[deflected.queue].accounts[deflected.account].is_active()
            });
        }
    }

    /// Adds the grants that are due to `out`, each with its node.
    pub fn poll_grants(&mut self, now: Time, out: &mut Vec<(usize, Grant)>) {
        let (grants, epoch, heartbeat) = (self.grants(), self.epoch, self.settings.heartbeat.0);
        for DeflectingQueue { accounts, grant_interval, .. } in
            self.queues.iter_mut().filter(|_| grants)
        {
            for account in accounts.iter_mut().filter(|it| now >= it.next_deadline(*grant_interval))
            {
                out.push((account.node, account.announce(now, epoch, heartbeat)));
            }
        }
    }

    pub fn next_deadline(&self) -> Time {
        let of_queue = |queue: &DeflectingQueue| {
            queue.accounts.iter().map(|it| it.next_deadline(queue.grant_interval)).min()
        };
        self.queues
            .iter()
            .filter(|_| self.grants())
            .filter_map(of_queue)
            .min()
            .unwrap_or(Time::NEVER)
    }
}

/// The time in which the port sends a quarter of what the queue can hold in its fair share of the
/// buffer, or `GRANT_INTERVAL` if that is shorter.
fn grant_interval(
    config: &Config,
    port: usize,
    ResolvedClass { alpha, .. }: ResolvedClass,
) -> Duration {
    let port = &config.ports[port];
    let fair = config.shared_buffer.map_or(u64::MAX, |it| it.0 / config.ports.len() as u64);
    let window = (port.buffer.0.min(fair) as f64 * alpha / (1.0 + alpha)) as u64;
    port.rate.map_or(GRANT_INTERVAL, |rate| rate.time_for(window / 4).min(GRANT_INTERVAL))
}

/// The time in which the port sends a full queue, multiplied by [`MAX_SLOWDOWN`].
fn max_round_trip(
    config: &Config,
    port: usize,
    ResolvedClass { alpha, .. }: ResolvedClass,
) -> Duration {
    let port = &config.ports[port];
    let buffer = config.shared_buffer.map_or(port.buffer, |shared| shared.min(port.buffer));
    let room = (buffer.0 as f64 * alpha / (1.0 + alpha)) as u64;
    port.rate.map_or(Duration::MAX, |rate| rate.time_for(room) * MAX_SLOWDOWN)
}

impl DeflectingQueue {
    /// Reserves room in the buffer for all outstanding credit.
    fn reserve(&self, buffers: &mut Buffers) {
        let outstanding = self.accounts.iter().map(Account::outstanding).sum();
        buffers.reserve(self.port, self.class.priority, outstanding);
    }

    /// Grants the queue's free room to the active accounts in turn. Each may have an equal share of
    /// the free and the already granted room together.
    fn grant(&mut self, now: Time, buffers: &mut Buffers) {
        let active = self.accounts.iter().filter(|account| account.is_active()).count() as u64;
        if active == 0 {
            return;
        }
        let ResolvedClass { priority, alpha, .. } = self.class;
        let mut room = buffers.room(self.port, priority, alpha);
        let share =
            (room + buffers.ports[self.port].queues[priority].status.granted_bytes) / active;
        let (first, count) = (self.turn, self.accounts.len());
        for i in (first..first + count).map(|i| i % count) {
            let amount = self.accounts[i].grant(now, room, share);
            if amount > 0 {
                room -= amount;
                self.turn = i + 1;
            }
        }
        self.reserve(buffers);
    }
}
