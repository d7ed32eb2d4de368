//! Builds a scenario's hosts, with all their connections and tasks. Live runs and simulations both
//! use them.

use crate::model::host::{
    Connection, Host, Moderation, PingLimit, Receiver, Responder, Sender, Task,
};
use crate::model::plan::Plan;
use crate::model::scenario::{Demand, Flow, Job, Kind, NicScheduler, Role};
use crate::model::sequence::Sequence;
use crate::model::variation::{Variation, chance};
use spillway::units::Time;
use spillway::wire::Ethernet;
use std::ops::Range;
use std::time::Duration;

/// The time from the end of setup to the scenario's time zero.
const LEAD_IN: Duration = Duration::from_millis(20);
/// The lowest queue pair numbers are reserved for management.
const FIRST_QP: u32 = 0x11;

pub(crate) struct Workload {
    /// Indexed by device number, since hosts are numbered first.
    pub hosts: Vec<Host>,
    ends: Vec<Endpoints>,
    /// For each flow, its earliest start and its connections' indexes in `ends`.
    flows: Vec<(Time, Range<usize>)>,
    sequence: Sequence,
    variation: Variation,
    /// Whether any flow waits for another. The flows then count as a job.
    has_waits: bool,
    /// The scenario's time zero.
    pub start: Time,
    /// The time that the jobs would take if each had its hosts' links to itself, and the fabric
    /// added no delay.
    pub ideal: Duration,
}

/// A connection's two ends. Each is a host, and an index among that host's senders or receivers.
struct Endpoints {
    role: Role,
    sender: (usize, usize),
    receiver: (usize, usize),
}

/// A host's part in a job: its index among the host's tasks, and when it would ideally end.
type JobPart = (usize, Duration);

impl Workload {
    pub fn new(plan: &Plan<'_>, now: Time) -> Self {
        let hosts = plan.all(Kind::Host).map(|device| host(plan, device, now + LEAD_IN)).collect();
        let takes_part = |demand: Demand| !plan.is_for_bystanders || demand.role == Role::Bystander;
        let connections =
            |flow: &Flow| u64::from(takes_part(flow.demand())) * flow.demand().connections;
        let variation = Variation::new(plan);
        let mut workload = Self {
            variation,
            hosts,
            ends: Vec::new(),
            flows: Vec::new(),
            sequence: Sequence::new(
                &plan.scenario.waits,
                plan.scenario.flows.iter().map(connections),
            ),
            has_waits: !plan.scenario.waits.is_empty(),
            start: now + LEAD_IN,
            ideal: Duration::ZERO,
        };
        for (number, flow) in plan.scenario.flows.iter().enumerate() {
            let hosts = (plan.scenario.number(&flow.from), plan.scenario.number(&flow.to));
            let (first, is_awaited) = (workload.ends.len(), workload.sequence.is_awaited(number));
            for _ in 0..connections(flow) {
                workload.connect(plan, hosts, flow.demand(), is_awaited);
            }
            let start = workload.start + flow.start.0 + variation.lateness(hosts.0);
            workload.flows.push((start, first..workload.ends.len()));
        }
        for flow in workload.sequence.begin() {
            workload.post(now, flow, &mut |_| {});
        }
        let mut added: Vec<(&Job, Vec<JobPart>)> = Vec::new();
        for job in plan.scenario.jobs.iter().filter(|job| takes_part(job.demand())) {
            let awaited = added.iter().filter(|(other, _)| job.after.contains(&other.name));
            let parts = workload.add_job(plan, job, &Vec::from_iter(awaited.map(|it| &it.1[..])));
            added.push((job, parts));
        }
        workload
    }

    /// Starts the flows that waited for what `host` has done since the last call. It calls `wake`
    /// with the sender of each.
    pub fn start_waiting_flows(&mut self, now: Time, host: usize, mut wake: impl FnMut(usize)) {
        while let Some((qp, stage)) = self.hosts[host].reached.pop() {
            let flow = self.flows.partition_point(|(_, it)| it.end <= (qp - FIRST_QP) as usize);
            for waiter in self.sequence.on_reached(flow, stage) {
                self.post(now, waiter, &mut wake);
            }
        }
    }

    fn post(&mut self, now: Time, flow: usize, wake: &mut impl FnMut(usize)) {
        let (start, connections) = self.flows[flow].clone();
        for &Endpoints { sender: (host, sender), .. } in &self.ends[connections] {
            self.hosts[host].post(sender, start.max(now));
            wake(host);
        }
    }

    /// Adds a job that starts after the jobs in `awaited`. Each of those, and the result, is
    /// indexed by host.
    fn add_job(&mut self, plan: &Plan<'_>, job: &Job, awaited: &[&[JobPart]]) -> Vec<JobPart> {
        let mut parts = vec![JobPart::default(); self.hosts.len()];
        for &host in &job.members {
            parts[host].0 = self.hosts[host].tasks.len();
            self.hosts[host].tasks.push(Task {
                start: self.start + job.start.0 + self.variation.lateness(host),
                after: awaited.iter().map(|parts| parts[host].0).collect(),
                rounds: job.rounds(),
                compute: job.compute.0,
                steps_per_round: job.steps_per_round(),
                ..Task::default()
            });
        }
        let connections = |pair| (0..job.queue_pairs()).map(move |_| pair);
        for (from, to) in job.pairs().into_iter().flat_map(connections) {
            let (sender, receiver) = self.connect(plan, (from, to), job.demand(), false);
            self.hosts[from].tasks[parts[from].0].senders.push(sender);
            self.hosts[to].tasks[parts[to].0].receivers.push(receiver);
        }
        // All connections of a job carry the same number of bytes.
        let bytes = self
            .connections()
            .next_back()
            .map_or(0, |(_, sender, _)| sender.connection.wire_bytes());
        for &host in &job.members {
            let task = &self.hosts[host].tasks[parts[host].0];
            let transfers = task.senders.len().max(task.receivers.len()) as u64;
            let paced = job
                .demand()
                .rate
                .map_or(Duration::ZERO, |rate| rate.time_for(bytes * transfers.min(1)));
            let step = plan.line_rate(host).time_for(bytes * transfers).max(paced);
            let start = awaited.iter().map(|parts| parts[host].1).fold(job.start.0, Duration::max);
            parts[host].1 = start + (task.compute + step * task.steps_per_round) * task.rounds;
            self.ideal = self.ideal.max(parts[host].1);
        }
        parts
    }

    /// Adds a connection. Returns the indexes of its sender and its receiver within their hosts.
    fn connect(
        &mut self,
        plan: &Plan<'_>,
        (from, to): (usize, usize),
        demand: Demand,
        is_awaited: bool,
    ) -> (usize, usize) {
        let settings = plan.settings;
        let [source, destination] =
            [from, to].map(|host| plan.own_port(host).address(settings.ipv6));
        let connection = Connection {
            dscp: demand.dscp,
            priority: plan.scenario.priority(demand.dscp),
            transfers: demand.transfers as u32,
            mtu: settings.rdma_mtu.0 as u64,
            is_abridged: plan.is_simulated,
            receiver: settings.receiver,
            ack_timeout: settings.ack_timeout.0,
            early_resend: settings.early_resend.map(|_| settings.resend_after()),
            gap_delay: settings.gap_delay.0,
            dcqcn: settings.ecn.then_some(settings.dcqcn_period.0),
            obeys_every_nak: settings.obey_every_nak,
            is_trimmed: settings.trim,
            is_awaited,
            is_endless: demand.is_endless,
            ..Connection::new(source, destination, FIRST_QP + self.ends.len() as u32, demand.size)
        };
        let rate = self.variation.slowed(demand.rate.unwrap_or(plan.line_rate(from)), (from, to));
        let sender = self.hosts[from].add_sender(connection, rate);
        let receiver = self.hosts[to].add_receiver(connection);
        self.ends.push(Endpoints {
            role: demand.role,
            sender: (from, sender),
            receiver: (to, receiver),
        });
        (sender, receiver)
    }

    pub fn connections(&self) -> impl DoubleEndedIterator<Item = (Role, &Sender, &Receiver)> {
        self.ends.iter().map(|Endpoints { role, sender, receiver }| {
            (
                *role,
                &self.hosts[sender.0].senders[sender.1],
                &self.hosts[receiver.0].receivers[receiver.1],
            )
        })
    }

    /// Ends the flows that are still going, and starts no more.
    pub fn stop_sending(&mut self) {
        self.hosts.iter_mut().for_each(Host::stop_sending);
    }

    /// The sum of a count over all hosts.
    pub fn total(&self, count: impl Fn(&Host) -> u64) -> u64 {
        self.hosts.iter().map(count).sum()
    }

    /// The time from time zero to the end of the last job, if there are jobs and all have ended.
    pub fn job_time(&self) -> Option<Duration> {
        let ends = self.hosts.iter().flat_map(|host| &host.tasks).map(Task::ended_at);
        let of_flows = self
            .connections()
            .filter(|it| self.has_waits && !it.1.connection.is_endless)
            .map(|it| it.1.completed_at());
        Some(ends.chain(of_flows).collect::<Option<Vec<_>>>()?.into_iter().max()? - self.start)
    }
}

/// A host with no connections yet. `start` is the scenario's time zero.
fn host(plan: &Plan<'_>, device: usize, start: Time) -> Host {
    let (own, settings) = (plan.own_port(device), plan.settings);
    let ether_type = own.address(settings.ipv6).ether_type();
    let header = Ethernet::new(own.opposite(device).mac(), own.mac(), ether_type);
    let mut host = Host::new(header, plan.line_rate(device));
    let in_queue = |queue| plan.scenario.classes.iter().find(|class| class.queue() == queue);
    match settings.nic_scheduler {
        NicScheduler::ByClass => host.set_weights(std::array::from_fn(|it| in_queue(it)?.weight)),
        NicScheduler::RoundRobin => host.set_round_robin(),
    }
    host.responder = Some(responder(plan, device, start));
    host
}

fn responder(plan: &Plan<'_>, device: usize, start: Time) -> Responder {
    let (settings, seed) = (plan.settings, u64::from(plan.seed(device)));
    let delay = settings.echo_delay.0 + settings.echo_spread.0.mul_f64(chance(seed));
    let priorities = std::array::from_fn(|dscp| plan.scenario.priority(dscp as u8));
    let mut responder = Responder::new(delay, settings.echo_jitter.0, seed, priorities);
    responder.moderation = Moderation::up_to(settings.interrupt_moderation.0);
    responder.limit = settings.ping_limit.map(|per_second| {
        let from = start + settings.ping_limit_from.0;
        PingLimit::new(per_second, settings.ping_burst, from, settings.ping_limit_dscp)
    });
    responder
}
