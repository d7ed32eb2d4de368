//! Injects faults into the credit protocol, between a real forwarder and a real node.
//!
//! ```text
//! load ──> forwarder ── a slow port ──> load
//!              └── the grant filter, which tampers with grants ── node
//! ```

use super::fixture::{FAULT_DURATION, Fixture, TIMEOUT, VethPair, quiet_namespace};
use super::switch::{Load, State, SwitchPort};
use super::tracker::DESTINATIONS;
use crate::live::wait::{ensure, wait_for};
use crate::live::{Namespace, NodeProcess};
use spill_node::{Command, Status};
use spillway::wire::credit::Message;
use spillway::wire::{Encapsulation, Ethernet, Ip};
use spillway::{Context, Result};
use std::sync::Arc;

/// The packets in each burst. A burst overflows the slow port's queue, but the average load is
/// three quarters of that port's rate.
const BURST: u32 = 300;
const CONFIG: &str = r#"
version = 2
pool = "32MiB"
port = [
  { iface = "far1", addresses = ["198.18.1.1/24"] },
  { iface = "far2", addresses = ["198.18.2.1/24"], rate = "34Mbit", buffer = "60KB" },
  { iface = "far5", addresses = ["198.18.3.254/24"] },
  { iface = "near6", addresses = ["198.18.6.254/24"] },
  { iface = "near7", addresses = ["198.18.7.254/24"] },
]
route = [{ prefix = "DESTINATIONS", via = ["198.18.2.254"] }]
neighbour = [
  { address = "198.18.2.254", mac = "02:00:00:00:02:fe" },
  { address = "198.18.3.1", mac = "02:00:00:00:03:01" },
  { address = "198.18.6.1", mac = "02:00:00:00:06:01" },
  { address = "198.18.7.1", mac = "02:00:00:00:07:01" },
]
class = [{ dscp = 26, alpha = 0.5, deflect = true }]
deflect = { nodes = NODES, timeout = "TIMEOUT" }
"#;
/// The nodes report so much capacity that the forwarder never refuses a detour, even when a stall of
/// the machine has bunched the load.
const NODE_FLAGS: [&str; 3] = ["--feedback=credit", "--rate=1000G", "--worker-rate=1000G"];
const NODES: [&str; 3] = ["198.18.3.1", "198.18.6.1", "198.18.7.1"];

#[derive(Clone, Copy, Default, PartialEq)]
enum Tampering {
    #[default]
    None,
    LoseHalf,
    Repeat,
    /// Grants are passed on in groups of eight, each group in reverse order.
    Reorder,
    Stop,
    /// The forwarder is down, so the node's frames are discarded.
    SwitchDown,
}

/// Sits on the link between the forwarder and the first node, and tampers with grants.
#[derive(Default)]
pub(super) struct GrantFilter {
    tampering: Tampering,
    grants: u64,
    kept: Vec<Vec<u8>>,
}

impl State {
    /// Passes a frame through the grant filter. The switch's last port leads to the node, and the
    /// port before it leads to the forwarder.
    pub(super) fn relay(&mut self, from: usize, frame: Vec<u8>) {
        let is_from_node = from + 1 == self.ports.len();
        let (Some(grant_filter), [.., to_forwarder, to_node]) =
            (&mut self.grant_filter, &mut self.ports[..])
        else {
            return;
        };
        match (is_from_node, grant_filter.tampering) {
            (true, Tampering::SwitchDown) => {
                self.count("switch_down", Encapsulation::with_roce(&frame).is_ok().into())
            }
            (true, _) => to_forwarder.outbox.push_back(frame),
            (false, _) if is_grant(&frame) => to_node.outbox.extend(grant_filter.tamper(frame)),
            (false, _) => to_node.outbox.push_back(frame),
        }
    }
}

impl GrantFilter {
    fn tamper(&mut self, grant: Vec<u8>) -> Vec<Vec<u8>> {
        self.grants += 1;
        self.kept.push(grant.clone());
        match self.tampering {
            Tampering::Reorder if self.kept.len() < 8 => return Vec::new(),
            Tampering::Repeat => self.kept.extend([grant.clone(), grant]),
            // Dropping every second grant could drop every heartbeat, so the pattern is irregular.
            Tampering::LoseHalf if self.grants.count_ones().is_multiple_of(2) => self.kept.clear(),
            Tampering::Stop => self.kept.clear(),
            _ => {}
        }
        self.kept.drain(..).rev().collect()
    }
}

fn is_grant(frame: &[u8]) -> bool {
    let packet = frame.get(Ethernet::MIN_LEN..).unwrap_or_default();
    let message =
        Ip::parse(Ip::ether_type_of(packet), packet).and_then(|ip| Message::parse(&ip, packet));
    matches!(message, Ok(Message::Grant(_)))
}

impl Fixture {
    /// Starts a forwarder, this many `nodes` in credit mode, and the load. Only the first node is
    /// behind the grant filter. Returns the forwarder's namespace.
    fn with_credit(&mut self, nodes: usize) -> Result<Arc<Namespace>> {
        let (switch, server) = (quiet_namespace()?, self.add_server()?);
        let mut veths = [1, 2, 5]
            .map(|number| VethPair::new(&self.switch_namespace, &switch, number))
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        veths.push(VethPair::new(&self.switch_namespace, &server, 3)?);
        veths[3].far.add_address(veths[3].address(1), 24)?;
        for (index, VethPair { near, far, .. }) in veths.iter().enumerate() {
            let port = SwitchPort::new(near, far, None, index == 0)?;
            self.switch.lock().ports.push(port);
        }
        self.switch.lock().grant_filter = Some(GrantFilter::default());
        self.start(0, &veths[3].far, &NODE_FLAGS)?;
        for index in 1..NODES.len() {
            let veth = VethPair::new(&switch, &self.add_server()?, 5 + index as u8)?;
            veth.far.add_address(veth.address(1), 24)?;
            if index < nodes {
                self.start(index, &veth.far, &NODE_FLAGS)?;
            }
        }
        self.start_forwarder(&switch)?;
        // The forwarder ends before the nodes do. If its namespace ended with it, the nodes' veth
        // pairs would be deleted.
        self.keep_alive.push(Box::new(Arc::clone(&switch)));
        // The forwarder judges a node's distance by the shortest round trip so far. Let it take
        // enough samples that a stall of the machine cannot have lengthened them all.
        self.wait_for_status(0, "heartbeats", |it| it.feedback["grant"] >= 20)?;
        // The load is limited because a ring that overflowed would count grants among its drops.
        self.limit_load();
        self.set_load(Some(Load { burst: BURST, ..Load::default() }));
        self.passes_through_node().map(|_| switch)
    }

    fn start_forwarder(&mut self, namespace: &Arc<Namespace>) -> Result<()> {
        // With several nodes the timeout is long. Otherwise a node that stalled for the usual
        // timeout would lose its flows to another node.
        let timeout = if self.nodes.len() > 1 { "20s" } else { "100ms" };
        let path = self.directory.path().join("forwarder.toml");
        std::fs::write(
            &path,
            CONFIG
                .replace("DESTINATIONS", DESTINATIONS)
                .replace("TIMEOUT", timeout)
                .replace("NODES", &format!("{:?}", &NODES[..self.nodes.len()])),
        )
        .context("cannot write a config")?;
        let arguments = ["forward", "--config", &path.to_string_lossy()];
        NodeProcess::launch(&self.lab, namespace, &arguments).map(|it| self.forwarder = Some(it))
    }

    /// Kills the forwarder, if there is one, once it has taken in all that was sent to it.
    pub(super) fn close_forwarder(&mut self) -> Result<()> {
        let Some(forwarder) = self.forwarder.take() else { return Ok(()) };
        self.tamper(Tampering::SwitchDown);
        let received =
            |it: &forwarder::Status| it.ports.iter().map(|port| port.received).sum::<u64>();
        let mut status = forwarder.forwarder_status()?;
        wait_for("the forwarder's rings to empty", TIMEOUT, || {
            self.switch.lock().catch_up();
            // Both readings must fit between two of the other nodes' answers to heartbeats.
            let earlier = forwarder.forwarder_status()?;
            std::thread::sleep(std::time::Duration::from_millis(1));
            status = forwarder.forwarder_status()?;
            let mut switch = self.switch.lock();
            Ok(received(&earlier) == received(&status)
                && switch.transmitted() == switch.tracker.sent)
        })?;
        let drops = status.dropped.iter().filter(|(reason, _)| *reason != "not_for_us");
        drops.for_each(|(reason, count)| self.losses.count(format!("forwarder_{reason}"), *count));
        self.losses
            .count("forwarder_kernel", status.ports.iter().map(|port| port.kernel_drops).sum());
        self.losses.killed_at_most += status.in_transit;
        Ok(())
    }

    fn until_forwarder(&self, what: &str, condition: fn(&forwarder::Status) -> bool) -> Result<()> {
        let forwarder = self.forwarder.as_ref().expect("the script has started it");
        wait_for(what, TIMEOUT, || forwarder.forwarder_status().map(|status| condition(&status)))
    }

    fn tamper(&self, tampering: Tampering) {
        self.switch
            .lock()
            .grant_filter
            .iter_mut()
            .for_each(|grant_filter| grant_filter.tampering = tampering);
    }

    fn passes_through_node(&self) -> Result<Status> {
        let passed = |it: &Status| it.reinjected - it.bounced.min(it.reinjected);
        let goal = passed(&self.status(0)?) + 2000;
        self.wait_for_status(0, "packets to pass through the node", |it| passed(it) >= goal)
    }
}

fn with_grants(fixture: &mut Fixture, tampering: Tampering) -> Result<Status> {
    fixture.with_credit(1)?;
    fixture.losing_nothing(|fixture| {
        fixture.tamper(tampering);
        std::thread::sleep(FAULT_DURATION);
        let status = fixture.passes_through_node();
        fixture.tamper(Tampering::None);
        status
    })
}

pub(super) fn lost(fixture: &mut Fixture) -> Result<String> {
    let bounced = with_grants(fixture, Tampering::LoseHalf)?.bounced;
    Ok(format!("with half of them gone nothing was lost, and {bounced} packets bounced"))
}

pub(super) fn repeated(fixture: &mut Fixture) -> Result<String> {
    let bounced = with_grants(fixture, Tampering::Repeat)?.bounced;
    Ok(format!("with each sent three times nothing was lost, and {bounced} packets bounced"))
}

pub(super) fn reordered(fixture: &mut Fixture) -> Result<String> {
    let stale = with_grants(fixture, Tampering::Reorder)?.feedback["stale_grant"];
    ensure(stale > 0, "no grant was refused as stale")?;
    Ok(format!("{stale} were refused as stale, and nothing was lost"))
}

pub(super) fn stopped(fixture: &mut Fixture) -> Result<String> {
    fixture.with_credit(1)?;
    fixture.tamper(Tampering::Stop);
    std::thread::sleep(FAULT_DURATION);
    let bounced = fixture.passes_through_node()?.bounced;
    fixture.tamper(Tampering::None);
    Ok(format!("the node went on by bounces, of which there were {bounced}"))
}

pub(super) fn restarted(fixture: &mut Fixture) -> Result<String> {
    let namespace = fixture.with_credit(1)?;
    // Its grants are withheld for a moment, so that the node holds packets during the restart.
    fixture.tamper(Tampering::Stop);
    let held = fixture.wait_for_status(0, "held packets", |it| it.held > 0)?.held;
    let load = fixture.switch.lock().load.take();
    fixture.close_forwarder()?;
    fixture.start_forwarder(&namespace)?;
    fixture.tamper(Tampering::None);
    fixture.limit_load();
    fixture.set_load(load);
    fixture.passes_through_node()?;
    fixture.until_forwarder("the new forwarder to hear from the node", |it| it.nodes[0].answers)?;
    Ok(format!("the node held {held} packets, and took up the new epoch"))
}

/// Drains one of three nodes. The forwarder learns of the drain only from that node's reports.
pub(super) fn drained(fixture: &mut Fixture) -> Result<String> {
    fixture.with_credit(NODES.len())?;
    let received = |fixture: &Fixture| {
        (0..NODES.len())
            .map(|index| Ok(fixture.status(index)?.received))
            .collect::<Result<Vec<_>>>()
    };
    fixture.losing_nothing(|fixture| {
        fixture.node(0).run_command(&fixture.lab, &["drain", "--settle=300ms"])?;
        fixture.until_forwarder("the forwarder to hear of it", |it| it.nodes[0].closed)?;
        let load = fixture.quiesce()?;
        let before = received(fixture)?;
        fixture.set_load(load);
        fixture.wait_for_delivery()?;
        let gained = Vec::from_iter(
            received(fixture)?.into_iter().zip(before).map(|(now, before)| now > before),
        );
        ensure(gained == [false, true, true], format!("the nodes that got packets: {gained:?}"))?;
        fixture.node(0).ask(Command::Resume)?;
        fixture.passes_through_node()
    })?;
    Ok("its flows moved to the other two and back, and nothing was lost".into())
}
