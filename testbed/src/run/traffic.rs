//! Drives all of a scenario's hosts on real interfaces, from one thread.

use crate::fabric::{Fabric, Plan};
use crate::host::{Connection, Host, Receiver, Sender};
use crate::raw_port::RawPort;
use crate::scenario::{Flow, Kind};
use spillway::Result;
use spillway::port::{Doorbell, Waiter};
use spillway::units::Time;
use spillway::wire::Ethernet;
use std::time::Duration;

/// From the end of setting up to the scenario's time zero.
const LEAD_IN: Duration = Duration::from_millis(20);
/// The lowest numbers belong to management.
const FIRST_QP: u32 = 0x11;

pub(super) struct Traffic<'a> {
    /// By device, since hosts are numbered first.
    nics: Vec<Nic>,
    /// Each connection's flow, its sending and receiving host, and its queue pair.
    connections: Vec<(&'a Flow, usize, usize, u32)>,
    waiter: Waiter,
    pub start: Time,
}

struct Nic {
    host: Host,
    port: RawPort,
}

impl<'a> Traffic<'a> {
    pub fn new(plan: &Plan<'a>, fabric: &Fabric) -> Result<Self> {
        let hosts =
            (0..plan.topology.devices.len()).take_while(|&device| plan.kind(device) == Kind::Host);
        let nics = hosts.map(|host| Nic::open(plan, fabric, host)).collect::<Result<Vec<_>>>()?;
        let waiter = Waiter::new(Doorbell::new()?, nics.iter().map(|nic| nic.port.fd()))?;
        let start = Time::now() + LEAD_IN;
        let mut traffic = Self { nics, connections: Vec::new(), waiter, start };
        for flow in &plan.scenario.flows {
            (0..flow.count()).for_each(|_| traffic.connect(plan, flow));
        }
        Ok(traffic)
    }

    fn connect(&mut self, plan: &Plan<'_>, flow: &'a Flow) {
        let [from, to] = [&flow.from, &flow.to]
            .map(|name| plan.scenario.find(name).expect("flows have been checked").0);
        let [source, destination] = [from, to].map(|host| plan.topology.devices[host].ports[0]);
        let connection = Connection {
            source: source.address(plan.settings.ipv6),
            destination: destination.address(plan.settings.ipv6),
            qp: FIRST_QP + self.connections.len() as u32,
            dscp: flow.dscp(),
            size: flow.size.0,
            mtu: plan.settings.rdma_mtu.0 as u64,
            receiver: plan.settings.receiver,
            ack_timeout: plan.settings.ack_timeout.0,
            gap_delay: plan.settings.gap_delay(),
            runs_dcqcn: plan.settings.ecn,
            obeys_every_nak: plan.settings.obey_every_nak,
        };
        let rate = flow.rate.unwrap_or(plan.scenario.links[source.link].rate);
        self.nics[from]
            .host
            .senders
            .insert(connection.qp, Sender::new(connection, self.start + flow.start.0, rate));
        self.nics[to].host.receivers.insert(connection.qp, Receiver::new(connection));
        self.connections.push((flow, from, to, connection.qp));
    }

    /// Runs until `deadline`, or until `is_done` says so.
    pub fn run(&mut self, deadline: Time, is_done: impl Fn(&Self) -> bool) {
        Waiter::sharpen_timers();
        let mut now = Time::now();
        while now < deadline && !is_done(self) {
            let is_busy = self.nics.iter_mut().fold(false, |any, nic| nic.step(now) | any);
            if !is_busy {
                self.waiter.wait_until(
                    now,
                    self.nics.iter().map(|nic| nic.next_deadline(now)).fold(deadline, Time::min),
                );
            }
            now = Time::now();
        }
    }

    /// Ends the flows that are still going.
    pub fn stop_sending(&mut self) {
        self.nics
            .iter_mut()
            .flat_map(|nic| nic.host.senders.values_mut())
            .for_each(Sender::give_up);
    }

    pub fn connections(&self) -> impl Iterator<Item = (&Flow, &Sender, &Receiver)> {
        let ends = |&(flow, from, to, qp): &(&'a Flow, usize, usize, u32)| {
            (flow, &self.nics[from].host.senders[&qp], &self.nics[to].host.receivers[&qp])
        };
        self.connections.iter().map(ends)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.nics.iter().map(|nic| &nic.host)
    }

    /// What the kernel lost at the hosts.
    pub fn kernel_drops(&mut self) -> u64 {
        self.nics.iter_mut().map(|nic| nic.port.kernel_drops()).sum()
    }
}

impl Nic {
    fn open(plan: &Plan<'_>, fabric: &Fabric, device: usize) -> Result<Self> {
        let own = plan.topology.devices[device].ports[0];
        let ether_type = own.address(plan.settings.ipv6).ether_type();
        let header = Ethernet::new(own.opposite(device).mac(), own.mac(), ether_type);
        let host = Host::new(header, plan.scenario.links[own.link].rate);
        Ok(Self { host, port: RawPort::open(&fabric.end(plan, device, own))? })
    }

    /// Returns whether anything came in.
    fn step(&mut self, now: Time) -> bool {
        let is_busy = self.port.receive(|frame| self.host.handle_frame(now, frame));
        self.host.advance(now);
        self.port.send(|frame| self.host.poll_transmit(now, frame));
        is_busy
    }

    fn next_deadline(&self, now: Time) -> Time {
        self.port.retry_in().map_or_else(|| self.host.next_deadline(), |time| now + time)
    }
}
