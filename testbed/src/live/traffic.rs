//! Drives all of a scenario's hosts on real interfaces, from one thread.

use crate::live::Fabric;
use crate::live::raw_port::RawPort;
use crate::model::plan::Plan;
use crate::model::scenario::Kind;
use crate::model::workload::Workload;
use spillway::Result;
use spillway::port::{Doorbell, Waiter};
use spillway::units::Time;

pub(super) struct Traffic {
    pub workload: Workload,
    /// Each host's port, indexed by host.
    ports: Vec<RawPort>,
    waiter: Waiter,
}

impl Traffic {
    pub fn new(plan: &Plan<'_>, fabric: &Fabric) -> Result<Self> {
        let open =
            |host| RawPort::open(&fabric.end(plan, host, plan.topology.devices[host].ports[0]));
        let ports = plan.all(Kind::Host).map(open).collect::<Result<Vec<_>>>()?;
        let waiter = Waiter::new(Doorbell::new()?, ports.iter().map(RawPort::fd))?;
        Ok(Self { workload: Workload::new(plan, Time::now()), ports, waiter })
    }

    /// Runs the hosts until `deadline`, or until `is_done` returns true.
    pub fn run(&mut self, deadline: Time, is_done: impl Fn(&Workload) -> bool) {
        Waiter::sharpen_timers();
        let mut now = Time::now();
        while now < deadline && !is_done(&self.workload) {
            let (mut is_busy, mut next) = (false, deadline);
            for (host, port) in self.workload.hosts.iter_mut().zip(&mut self.ports) {
                is_busy |= port.receive(|frame| host.handle_frame(now, frame, frame.len()));
                host.advance(now);
                port.send(|frame| host.poll_transmit(now, frame).is_some());
                next = next
                    .min(port.retry_in().map_or_else(|| host.next_deadline(), |time| now + time));
            }
            for host in 0..self.ports.len() {
                self.workload.start_waiting_flows(now, host, |_| is_busy = true);
            }
            if !is_busy {
                self.waiter.wait_until(now, next);
            }
            now = Time::now();
        }
    }

    /// The packets that the kernel dropped at the hosts' ports.
    pub fn kernel_drops(&mut self) -> u64 {
        self.ports.iter_mut().map(RawPort::kernel_drops).sum()
    }
}
