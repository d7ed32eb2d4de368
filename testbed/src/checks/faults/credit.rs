//! Faults of the credit protocol, between a real forwarder and a real node.
//!
//! ```text
//! load ──> forwarder ── a slow port ──> load
//!              └── the bump, which tampers with grants ── node
//! ```

use super::ledger::DESTINATIONS;
use super::stage::{A_WHILE, Link, PATIENCE, Stage, quiet_namespace};
use super::switch::{Cable, Load, State};
use crate::live::wait::{ensure, wait_for};
use crate::live::{Namespace, NodeProcess};
use spill_node::{Command, Status};
use spillway::wire::credit::Message;
use spillway::wire::{Encapsulation, Ethernet, Ip};
use spillway::{Context, Result};
use std::sync::Arc;

/// Bursts that the slow port's queue cannot take, at three quarters of its rate on average.
const BURST: u32 = 300;
const CONFIG: &str = r#"
version = 1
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
const NODES: [&str; 3] = ["198.18.3.1", "198.18.6.1", "198.18.7.1"];

#[derive(Clone, Copy, Default, PartialEq)]
enum Tampering {
    #[default]
    None,
    LoseHalf,
    Repeat,
    /// They pass in eights, each backwards.
    Reorder,
    Stop,
    /// Nothing reaches the forwarder, which is not there.
    SwitchDown,
}

#[derive(Default)]
pub(super) struct Bump {
    tampering: Tampering,
    grants: u64,
    kept: Vec<Vec<u8>>,
}

impl State {
    /// The last cable but one is to the forwarder, and the last to the node.
    pub(super) fn cross_bump(&mut self, from: usize, frame: Vec<u8>) {
        let is_from_node = from + 1 == self.cables.len();
        let (Some(bump), [.., to_forwarder, to_node]) = (&mut self.bump, &mut self.cables[..])
        else {
            return;
        };
        match (is_from_node, bump.tampering) {
            (true, Tampering::SwitchDown) => {
                self.count("switch_down", Encapsulation::with_roce(&frame).is_ok().into())
            }
            (true, _) => to_forwarder.outbox.push_back(frame),
            (false, _) if is_grant(&frame) => to_node.outbox.extend(bump.tamper(frame)),
            (false, _) => to_node.outbox.push_back(frame),
        }
    }
}

impl Bump {
    fn tamper(&mut self, grant: Vec<u8>) -> Vec<Vec<u8>> {
        self.grants += 1;
        self.kept.push(grant.clone());
        match self.tampering {
            Tampering::Reorder if self.kept.len() < 8 => return Vec::new(),
            Tampering::Repeat => self.kept.extend([grant.clone(), grant]),
            // Not every other one, which could be every heartbeat.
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

impl Stage {
    /// Only the first of the `nodes` is behind the bump. Returns the forwarder's namespace.
    fn with_credit(&mut self, nodes: usize) -> Result<Arc<Namespace>> {
        let (switch, server) = (quiet_namespace()?, self.add_server()?);
        let mut links = [1, 2, 5]
            .map(|number| Link::new(&self.home, &switch, number))
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        links.push(Link::new(&self.home, &server, 3)?);
        links[3].far.add_address(links[3].address(1), 24)?;
        for (place, Link { near, far, .. }) in links.iter().enumerate() {
            let cable = Cable::new(near, far, None, place == 0)?;
            self.switch.lock().cables.push(cable);
        }
        self.switch.lock().bump = Some(Bump::default());
        self.start(0, &links[3].far, &["--feedback=credit"])?;
        for place in 1..NODES.len() {
            let link = Link::new(&switch, &self.add_server()?, 5 + place as u8)?;
            link.far.add_address(link.address(1), 24)?;
            if place < nodes {
                self.start(place, &link.far, &["--feedback=credit"])?;
            }
        }
        self.start_forwarder(&switch)?;
        // The nodes' cables would go with it, when the forwarder ends before them.
        self.props.push(Box::new(Arc::clone(&switch)));
        // A ring that overflowed would count grants among its drops.
        self.limit_load();
        self.load(Some(Load { burst: BURST, ..Load::default() }));
        self.passes_through_node().map(|_| switch)
    }

    fn start_forwarder(&mut self, namespace: &Arc<Namespace>) -> Result<()> {
        // Among several nodes, one that stalled for the usual timeout would lose its flows to another.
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
        wait_for("the forwarder's rings to empty", PATIENCE, || {
            self.switch.lock().catch_up();
            // Both readings must fit between two of the other nodes' answers to heartbeats.
            let earlier = forwarder.forwarder_status()?;
            std::thread::sleep(std::time::Duration::from_millis(1));
            status = forwarder.forwarder_status()?;
            let mut switch = self.switch.lock();
            Ok(received(&earlier) == received(&status)
                && switch.handed_over() == switch.ledger.sent)
        })?;
        let drops = status.dropped.iter().filter(|(reason, _)| *reason != "not_for_us");
        drops.for_each(|(reason, count)| self.books.count(format!("forwarder_{reason}"), *count));
        self.books
            .count("forwarder_kernel", status.ports.iter().map(|port| port.kernel_drops).sum());
        self.books.killed_at_most += status.in_transit;
        Ok(())
    }

    fn until_forwarder(&self, what: &str, is_so: fn(&forwarder::Status) -> bool) -> Result<()> {
        let forwarder = self.forwarder.as_ref().expect("the script has started it");
        wait_for(what, PATIENCE, || forwarder.forwarder_status().map(|status| is_so(&status)))
    }

    fn tamper(&self, tampering: Tampering) {
        self.switch.lock().bump.iter_mut().for_each(|bump| bump.tampering = tampering);
    }

    fn passes_through_node(&self) -> Result<Status> {
        let passed = |it: &Status| it.reinjected - it.bounced.min(it.reinjected);
        let goal = passed(&self.status(0)?) + 2000;
        self.until(0, "packets to pass through the node", |it| passed(it) >= goal)
    }
}

fn with_grants(stage: &mut Stage, tampering: Tampering) -> Result<Status> {
    stage.with_credit(1)?;
    stage.losing_nothing(|stage| {
        stage.tamper(tampering);
        std::thread::sleep(A_WHILE);
        let status = stage.passes_through_node();
        stage.tamper(Tampering::None);
        status
    })
}

pub(super) fn lost(stage: &mut Stage) -> Result<String> {
    let bounced = with_grants(stage, Tampering::LoseHalf)?.bounced;
    Ok(format!("with half of them gone nothing was lost, and {bounced} packets bounced"))
}

pub(super) fn repeated(stage: &mut Stage) -> Result<String> {
    let bounced = with_grants(stage, Tampering::Repeat)?.bounced;
    Ok(format!("with each sent three times nothing was lost, and {bounced} packets bounced"))
}

pub(super) fn reordered(stage: &mut Stage) -> Result<String> {
    let stale = with_grants(stage, Tampering::Reorder)?.feedback["stale_grant"];
    ensure(stale > 0, "no grant was refused as stale")?;
    Ok(format!("{stale} were refused as stale, and nothing was lost"))
}

pub(super) fn stopped(stage: &mut Stage) -> Result<String> {
    stage.with_credit(1)?;
    stage.tamper(Tampering::Stop);
    std::thread::sleep(A_WHILE);
    let bounced = stage.passes_through_node()?.bounced;
    stage.tamper(Tampering::None);
    Ok(format!("the node went on by bounces, of which there were {bounced}"))
}

pub(super) fn restarted(stage: &mut Stage) -> Result<String> {
    let namespace = stage.with_credit(1)?;
    // With its grants kept from it for a moment, the node has something to hold through the restart.
    stage.tamper(Tampering::Stop);
    let held = stage.until(0, "held packets", |it| it.held > 0)?.held;
    let load = stage.switch.lock().load.take();
    stage.close_forwarder()?;
    stage.start_forwarder(&namespace)?;
    stage.tamper(Tampering::None);
    stage.limit_load();
    stage.load(load);
    stage.passes_through_node()?;
    stage.until_forwarder("the new forwarder to hear from the node", |it| it.nodes[0].answers)?;
    Ok(format!("the node held {held} packets, and took up the new epoch"))
}

/// One of three, which the forwarder hears of only from its reports.
pub(super) fn drained(stage: &mut Stage) -> Result<String> {
    stage.with_credit(NODES.len())?;
    let received = |stage: &Stage| {
        (0..NODES.len()).map(|place| Ok(stage.status(place)?.received)).collect::<Result<Vec<_>>>()
    };
    stage.losing_nothing(|stage| {
        stage.node(0).tool(&stage.lab, &["drain", "--settle=300ms"])?;
        stage.until_forwarder("the forwarder to hear of it", |it| it.nodes[0].closed)?;
        let load = stage.rest()?;
        let before = received(stage)?;
        stage.load(load);
        stage.flows()?;
        let gained = Vec::from_iter(
            received(stage)?.into_iter().zip(before).map(|(now, before)| now > before),
        );
        ensure(gained == [false, true, true], format!("the nodes that got packets: {gained:?}"))?;
        stage.node(0).ask(Command::Resume)?;
        stage.passes_through_node()
    })?;
    Ok("its flows moved to the other two and back, and nothing was lost".into())
}
