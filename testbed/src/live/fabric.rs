//! Builds a scenario's fabric: a namespace for each device, a veth pair for each link, and a
//! process for each node and switch.

use super::planner::Planner;
use crate::live::End;
use crate::live::memory_file::MemoryFile;
use crate::live::veth::{self};
use crate::live::{Namespace, NodeProcess};
use crate::model::plan::{Fault, Plan};
use crate::model::scenario::Kind;
use crate::model::scenario::{MTU, Port};
use forwarder::config::Balance;
use rustix::process::Signal;
use spillway::wire::Prefix;
use spillway::{Context, Error, Result};
use std::path::Path;
use std::sync::Arc;

pub(crate) struct Fabric {
    /// Each device's namespace, indexed by device.
    pub namespaces: Vec<Arc<Namespace>>,
    pub nodes: Vec<NodeProcess>,
    pub switches: Vec<NodeProcess>,
    planner: Option<Planner>,
}

impl Fabric {
    pub fn build(plan: &Plan<'_>) -> Result<Self> {
        Self::build_around(plan, &[])
    }

    /// Builds a fabric whose first hosts are QEMU guests. `guests` are those hosts' namespaces,
    /// which exist already.
    pub fn build_around(plan: &Plan<'_>, guests: &[Arc<Namespace>]) -> Result<Self> {
        let devices = || (0..plan.topology.devices.len()).filter(|&device| plan.includes(device));
        let others =
            plan.topology.devices[guests.len()..].iter().map(|_| Namespace::new().map(Arc::new));
        let namespaces = guests.iter().cloned().map(Ok).chain(others);
        let mut fabric = Self {
            namespaces: namespaces.collect::<Result<_>>()?,
            nodes: Vec::new(),
            switches: Vec::new(),
            planner: None,
        };
        for device in devices() {
            if plan.kind(device) == Kind::Switch || !plan.is_standing && !plan.settings.ipv6 {
                fabric.namespaces[device].disable_ipv6()?;
            }
            for port in plan.ports(device).filter(|port| port.peer < device) {
                let far = fabric.end(plan, port.peer, port.opposite(device));
                veth::connect(&fabric.end(plan, device, port), &far, MTU, 1)?;
            }
        }
        // Nodes start first, so that they answer a switch's first heartbeat.
        let lab = crate::live::this_program()?;
        for kind in [Kind::Host, Kind::Node, Kind::Switch] {
            for device in devices().filter(|&device| plan.kind(device) == kind) {
                fabric
                    .start(plan, device, &lab)
                    .map_err(|error| error.within(&plan.topology.devices[device].name))?;
            }
        }
        if plan.settings.balance == Balance::Planned {
            let switches = plan.all(Kind::Switch).map(|it| Arc::clone(&fabric.namespaces[it]));
            fabric.planner =
                Some(Planner::start(switches.collect(), plan.settings.plan_interval.0));
        }
        Ok(fabric)
    }

    pub fn end(&self, plan: &Plan<'_>, device: usize, port: Port) -> End {
        let namespace = Arc::clone(&self.namespaces[device]);
        End { namespace, name: plan.topology.interface_name(device, port), mac: port.mac() }
    }

    fn start(&mut self, plan: &Plan<'_>, device: usize, lab: &Path) -> Result<()> {
        let Some(port) = plan.ports(device).next() else { return Ok(()) };
        let end = self.end(plan, device, port);
        match plan.kind(device) {
            Kind::Host if plan.is_standing => set_up_host(&end, port, device)?,
            Kind::Host => {}
            Kind::Node => {
                let prefix = port.prefix(plan.settings.ipv6);
                end.add_address(prefix.address, prefix.network_bits())?;
                let mut flags = plan.node_flags(device);
                // The whole fabric shares the machine's cores, so no node may poll while idle.
                flags.push("--poll-after=0".into());
                self.nodes.push(NodeProcess::start(
                    lab,
                    &end,
                    &Vec::from_iter(flags.iter().map(String::as_str)),
                )?);
            }
            Kind::Switch => {
                let text = toml::to_string(&plan.switch_config(device))
                    .context("cannot write its config")?;
                let config = MemoryFile::new(text.as_bytes())?;
                self.switches.push(NodeProcess::launch(
                    lab,
                    &end.namespace,
                    &["forward", "--config", &config.path(), "--history"],
                )?);
            }
        }
        Ok(())
    }

    /// Returns a function that injects `fault`, and that may be called on any thread.
    pub fn prepare(
        &self,
        plan: &Plan<'_>,
        fault: Fault,
    ) -> Box<dyn Fn() -> Result<()> + Send + '_> {
        match fault {
            Fault::Link(link, is_up) => {
                // Taking one end down makes the other end lose its carrier.
                let (device, port) = plan.topology.ends_of(link).last().expect("a link has ends");
                let end = self.end(plan, device, port);
                Box::new(move || end.set_up(is_up))
            }
            Fault::Node(node, runs) => Box::new(move || {
                self.nodes[node].signal(if runs { Signal::CONT } else { Signal::STOP })
            }),
        }
    }

    /// Stops the switches with SIGTERM and waits for them, so that their captures are complete.
    pub fn finish(self) -> Result<()> {
        self.planner.map(Planner::finish).transpose()?;
        self.switches.iter().try_for_each(|switch| switch.signal(Signal::TERM))?;
        for switch in self.switches {
            if !switch.wait()?.0.success() {
                return Err(Error::new("a switch failed as it stopped")
                    .fix("with --pcap, check that the disk has room"));
            }
        }
        Ok(())
    }
}

/// Gives a host's kernel its addresses, and routes to the lab's networks and nowhere else.
fn set_up_host(end: &End, port: Port, device: usize) -> Result<()> {
    End { name: "lo".into(), ..end.clone() }.set_up(true)?;
    end.with_interface(|interface| interface.finish_packets())?;
    for (ipv6, lab) in [(false, "198.18.0.0/15"), (true, "2001:db8::/32")] {
        let (own, lab): (_, Prefix) = (port.prefix(ipv6), lab.parse()?);
        let added = end.add_address(own.address, own.network_bits());
        let added = added.and_then(|()| end.add_route(lab, port.opposite(device).address(ipv6)));
        // The kernel may have no IPv6, so only a failure for IPv4 is an error.
        added.or_else(|error| if ipv6 { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
