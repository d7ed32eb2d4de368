//! Which node a deflected packet goes to, what its egress queue owes that node, and which flows
//! are on a detour.

use crate::accounts::Account;
use crate::buffers::Buffers;
use crate::capacity::{Loads, RoundTrip};
use crate::config::{Config, Credit, Deflect, NodeChoice};
use crate::forwarder::Class;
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
/// Grants are sent at most this often, however fast room comes free, unless the port is so fast that
/// it would run dry between two.
const GRANT_INTERVAL: Duration = Duration::from_micros(100);
/// A detour carries at most its queue's room in each round trip to its node. None starts if that is
/// less than the port's rate divided by this, since a loss would then be the quicker way.
const MOST_SLOWDOWN: u32 = 3;

pub(crate) struct Node {
    pub port: usize,
    pub address: Address,
    /// The switch's own address on the node's network.
    pub own: Address,
    heard_at: Time,
    round_trip: RoundTrip,
    /// How many flows were away at it when that was last counted.
    flows: usize,
    pub status: NodeStatus,
}

/// An egress queue that deflects, and its accounts: first one for each node, then any for flows.
struct Ledger {
    port: usize,
    class: Class,
    accounts: Vec<Account>,
    /// The account that is first in line for the next room.
    turn: usize,
    grant_interval: Duration,
    /// The longest round trip to a node that is of use to it.
    reach: Duration,
}

/// A flow that has packets at a node.
#[derive(Clone, Copy)]
pub(crate) struct Away {
    /// Its packets must come back to the queue that granted them, whatever the balancer now says.
    pub hop: Hop,
    ledger: usize,
    account: usize,
    packets: u64,
}

pub(crate) struct Deflector {
    settings: Deflect,
    epoch: u32,
    pub nodes: Vec<Node>,
    loads: Loads,
    ledgers: Vec<Ledger>,
    last_id: u32,
    away: HashMap<u64, Away>,
    /// Whether an account may have been settled while flows were still away on it.
    has_strays: bool,
    pub detours_timed_out: u64,
    pub refused_for_capacity: u64,
    pub refused_for_distance: u64,
}

impl Deflector {
    pub fn new(
        now: Time,
        config: &Config,
        settings: &Deflect,
        classes: &[Class],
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
        let mut ledgers: Vec<Ledger> = Vec::new();
        // The ids follow from the config alone, so they mean the same after a restart.
        for port in
            (0..config.ports.len()).filter(|port| nodes.iter().all(|node| node.port != *port))
        {
            for &class in classes.iter().filter(|class| class.deflect) {
                if !ledgers.iter().any(|it| it.port == port && it.class.priority == class.priority)
                {
                    let accounts =
                        (0..nodes.len()).map(|node| Account::new(ledgers.len() as u32 + 1, node));
                    let (accounts, grant_interval) =
                        (accounts.collect(), grant_interval(config, port, class));
                    let reach = reach(config, port, class);
                    ledgers.push(Ledger { port, class, accounts, turn: 0, grant_interval, reach });
                }
            }
        }
        let last_id = ledgers.len() as u32;
        Self {
            settings: settings.clone(),
            epoch,
            loads: Loads::new(nodes.len()),
            nodes,
            ledgers,
            last_id,
            away: HashMap::default(),
            has_strays: false,
            detours_timed_out: 0,
            refused_for_capacity: 0,
            refused_for_distance: 0,
        }
    }

    fn grants(&self) -> bool {
        self.settings.credit != Credit::Off
    }

    /// Whether the node answers heartbeats. A silent one gets no detours, and no packets while another answers.
    pub fn is_alive(&self, now: Time, node: usize) -> bool {
        self.grants() && now - self.nodes[node].heard_at <= self.settings.timeout.0
    }

    pub fn flows_away(&self) -> usize {
        self.away.len()
    }

    pub fn away(&self, flow: u64) -> Option<Away> {
        self.away.get(&flow).copied()
    }

    /// A packet of `len` bytes has come, and not from a node. Returns whether its flow is on a detour.
    pub fn on_arrival(&mut self, now: Time, flow: u64, len: u64) -> bool {
        self.loads.on_arrival(now, flow, len);
        self.settings.detour && self.away.contains_key(&flow)
    }

    /// The account for a packet of `flow` that cannot go to `hop` now, unless that port does not
    /// deflect or no node can carry the flow.
    pub fn plan(&mut self, now: Time, flow: u64, hop: Hop, class: Class) -> Option<Away> {
        if let Some(away) = self.away(flow) {
            return Some(away);
        }
        let ledger = self.ledger_of(hop, class)?;
        if self.candidates(now, flow, ledger).next().is_none() {
            let is_any_near = self.best_nodes(now).any(|node| self.is_near(node, ledger));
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
        let node = self.candidates(now, flow, ledger).max_by_key(weight)?;
        let own =
            (self.settings.credit == Credit::PerFlow).then(|| self.open_account(ledger, node));
        Some(Away { hop, ledger, account: own.flatten().unwrap_or(node), packets: 0 })
    }

    /// The open nodes; or else those that answer; or else all.
    fn best_nodes(&self, now: Time) -> impl Iterator<Item = usize> {
        let standing = move |node| {
            let is_alive = self.is_alive(now, node);
            (is_alive, is_alive && !self.nodes[node].status.closed)
        };
        let best = (0..self.nodes.len()).map(standing).max();
        (0..self.nodes.len()).filter(move |&node| Some(standing(node)) == best)
    }

    /// Those of them that can carry `flow`. A node that gets no detours takes only what would be
    /// dropped, and so needs no limit.
    fn candidates(&self, now: Time, flow: u64, ledger: usize) -> impl Iterator<Item = usize> {
        self.best_nodes(now).filter(move |&node| {
            let gets_detours = self.settings.detour && self.is_alive(now, node);
            !gets_detours || self.is_near(node, ledger) && self.loads.has_room(now, node, flow)
        })
    }

    fn is_near(&self, node: usize, ledger: usize) -> bool {
        !self.nodes[node].round_trip.is_known_to_exceed(self.ledgers[ledger].reach)
    }

    fn count_flows(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.flows = 0);
        for away in self.away.values() {
            self.nodes[self.ledgers[away.ledger].accounts[away.account].node].flows += 1;
        }
    }

    fn ledger_of(&self, hop: Hop, class: Class) -> Option<usize> {
        self.ledgers
            .iter()
            .position(|it| it.port == hop.port && it.class.priority == class.priority)
    }

    /// An account that no other flow is using, while there are ids for one.
    fn open_account(&mut self, ledger: usize, node: usize) -> Option<usize> {
        let accounts = &mut self.ledgers[ledger].accounts;
        accounts.iter().position(|it| it.node == node && !it.is_active()).or_else(|| {
            (self.last_id < self.settings.tunnel.get_ref().max_id().min(MAX_ACCOUNTS)).then(|| {
                self.last_id += 1;
                accounts.push(Account::new(self.last_id, node));
                accounts.len() - 1
            })
        })
    }

    /// The node and the tunnel for a planned deflection.
    pub fn tunnel(&self, away: Away) -> (usize, Tunnel) {
        let account = &self.ledgers[away.ledger].accounts[away.account];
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
    pub fn on_deflected(&mut self, now: Time, flow: u64, away: Away, len: u64) {
        let node = self.ledgers[away.ledger].accounts[away.account].node;
        self.nodes[node].status.deflected += 1;
        self.loads.on_deflected(now, flow, node, len);
        if self.is_alive(now, node) {
            self.ledgers[away.ledger].accounts[away.account].on_deflected(len);
            if self.away.len() < MAX_FLOWS || away.packets > 0 {
                self.away.insert(flow, Away { packets: away.packets + 1, ..away });
            }
        }
    }

    /// A packet of `len` bytes is back from `node`. Returns whether room was granted for it.
    pub fn on_returned(
        &mut self,
        now: Time,
        node: usize,
        flow: u64,
        (hop, class): (Hop, Class),
        len: u64,
        buffers: &mut Buffers,
    ) -> bool {
        self.nodes[node].status.returned += 1;
        let known = self.away.remove(&flow).inspect(|&away| {
            self.away.extend(
                (away.packets > 1).then_some((flow, Away { packets: away.packets - 1, ..away })),
            );
        });
        let place = known
            .map(|it| (it.ledger, it.account))
            .or_else(|| Some((self.ledger_of(hop, class)?, node)));
        let Some((ledger, account)) = place.filter(|_| self.grants()) else { return false };
        let was_granted = self.ledgers[ledger].accounts[account].on_returned(now, len);
        self.has_strays |= !self.ledgers[ledger].accounts[account].is_active();
        self.ledgers[ledger].reserve(buffers);
        was_granted
    }

    pub fn on_report(
        &mut self,
        now: Time,
        from: Address,
        report: &Report,
        is_closed: bool,
        spare_bps: Option<u64>,
    ) {
        let Some(node) = self.nodes.iter().position(|node| node.address == from) else { return };
        let mut accounts = self.ledgers.iter_mut().flat_map(|ledger| &mut ledger.accounts);
        if report.epoch == self.epoch
            && let Some(account) = accounts.find(|it| it.id == report.queue && it.node == node)
        {
            account.on_report(report);
            self.has_strays = true;
            self.loads.on_report(now, node, spare_bps);
            let (node, heartbeat) = (&mut self.nodes[node], self.settings.heartbeat.0);
            node.round_trip.add(now, account.asked_at(heartbeat), heartbeat);
            (node.heard_at, node.status.closed) = (now, is_closed);
        }
    }

    /// Writes off what will not come back, and grants the room that has come free. This must run
    /// before new packets are admitted, or direct traffic would starve the nodes.
    pub fn settle(&mut self, now: Time, buffers: &mut Buffers) {
        let timeout = self.settings.timeout.0;
        for (i, ledger) in self.ledgers.iter_mut().enumerate() {
            for (j, account) in
                ledger.accounts.iter_mut().enumerate().filter(|(_, it)| it.is_active())
            {
                if account.is_overdue(now, timeout)
                    || now - self.nodes[account.node].heard_at > timeout
                {
                    account.write_off();
                    let ended =
                        self.away.extract_if(|_, away| (away.ledger, away.account) == (i, j));
                    self.detours_timed_out += ended.count() as u64;
                }
            }
            ledger.reserve(buffers);
            ledger.grant(now, buffers);
        }
        // A report can settle an account whose last packets were lost on their way back.
        if std::mem::take(&mut self.has_strays) {
            self.away
                .retain(|_, away| self.ledgers[away.ledger].accounts[away.account].is_active());
        }
    }

    /// Adds the grants that are due to `out`, each with its node.
    pub fn poll_grants(&mut self, now: Time, out: &mut Vec<(usize, Grant)>) {
        let (grants, epoch, heartbeat) = (self.grants(), self.epoch, self.settings.heartbeat.0);
        for Ledger { accounts, grant_interval, .. } in self.ledgers.iter_mut().filter(|_| grants) {
            for account in accounts.iter_mut().filter(|it| now >= it.next_deadline(*grant_interval))
            {
                out.push((account.node, account.announce(now, epoch, heartbeat)));
            }
        }
    }

    pub fn next_deadline(&self) -> Time {
        let of_ledger = |ledger: &Ledger| {
            ledger.accounts.iter().map(|it| it.next_deadline(ledger.grant_interval)).min()
        };
        self.ledgers
            .iter()
            .filter(|_| self.grants())
            .filter_map(of_ledger)
            .min()
            .unwrap_or(Time::NEVER)
    }
}

/// At most the time in which the port sends a quarter of what the queue can count on.
fn grant_interval(config: &Config, port: usize, Class { alpha, .. }: Class) -> Duration {
    let port = &config.ports[port];
    let fair = config.shared_buffer.map_or(u64::MAX, |it| it.0 / config.ports.len() as u64);
    let window = (port.buffer.0.min(fair) as f64 * alpha / (1.0 + alpha)) as u64;
    port.rate.map_or(GRANT_INTERVAL, |rate| rate.time_for(window / 4).min(GRANT_INTERVAL))
}

/// The time in which the port sends the most that the queue can hold, [`MOST_SLOWDOWN`] times over.
fn reach(config: &Config, port: usize, Class { alpha, .. }: Class) -> Duration {
    let port = &config.ports[port];
    let buffer = config.shared_buffer.map_or(port.buffer, |shared| shared.min(port.buffer));
    let room = (buffer.0 as f64 * alpha / (1.0 + alpha)) as u64;
    port.rate.map_or(Duration::MAX, |rate| rate.time_for(room) * MOST_SLOWDOWN)
}

impl Ledger {
    /// Sets aside in the buffer all that is outstanding.
    fn reserve(&self, buffers: &mut Buffers) {
        let outstanding = self.accounts.iter().map(Account::outstanding).sum();
        buffers.reserve(self.port, self.class.priority, outstanding);
    }

    /// Deals out the queue's room, in turn and in equal shares of all that could be outstanding.
    fn grant(&mut self, now: Time, buffers: &mut Buffers) {
        let active = self.accounts.iter().filter(|account| account.is_active()).count() as u64;
        if active == 0 {
            return;
        }
        let Class { priority, alpha, .. } = self.class;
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
