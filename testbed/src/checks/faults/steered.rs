//! Steered nodes that fail, behind a kernel router, with the routing configs that are shipped.
//!
//! ```text
//! load ── router ── receivers
//!          │  └─ node
//!          └──── node
//! ```

use super::fixture::{FAULT_DURATION, Fixture, TIMEOUT, VethPair};
use super::routing::{Routing, make_router, run_in};
use super::switch::{Behaviour, Load, PACKETS_A_SECOND, SwitchPort};
use super::tracker::{DESTINATIONS, destination};
use crate::live::wait::{ensure, wait_for};
use crate::live::{End, Namespace};
use rustix::process::Signal;
use serde::Deserialize;
use spillway::sys::Frozen;
use spillway::units::Time;
use spillway::{Context, Result};
use std::sync::Arc;
use std::thread::sleep;

/// The number of the first node's link, as in the configs.
const FIRST_LINK: u8 = 3;
/// It carries no load, and shows that the configs work for IPv6 too.
const IPV6_PREFIX: &str = "2001:db8:19::/48";
/// Each of the load's destinations is a prefix.
const PREFIXES: usize = 8;

/// The timeouts for BFD and for hangs. With the shipped ones, a stall of the machine is a fault.
#[derive(Clone, Copy, PartialEq)]
enum Timeouts {
    Shipped,
    /// For the scripts in which nothing hangs, and whose checks a stall must not upset.
    Long,
}

struct Site {
    router: Arc<Namespace>,
    veths: Vec<VethPair>,
    flags: Vec<String>,
}

impl Routing {
    fn switch_config(self) -> &'static str {
        match self {
            Self::Bird => concat!(
                "router id 198.18.3.254;\nprotocol device {}\n",
                include_str!("../../../../packaging/routing/bird-switch.conf")
            ),
            Self::Frr => include_str!("../../../../packaging/routing/frr-switch.conf"),
        }
    }

    /// The config of the first node's server.
    fn server_config(self) -> &'static str {
        match self {
            Self::Bird => include_str!("../../../../packaging/routing/bird-node.conf"),
            Self::Frr => include_str!("../../../../packaging/routing/frr-node.conf"),
        }
    }
}

impl Timeouts {
    fn apply_to(self, config: &str) -> String {
        match self {
            Self::Shipped => config.into(),
            Self::Long => (config.replace("multiplier 3", "multiplier 200"))
                .replace("hold time 3", "hold time 240")
                .replace("timers 1 3", "timers 60 180"),
        }
    }
}

impl Site {
    /// Returns once the load flows through the `nodes`.
    fn new(fixture: &mut Fixture, nodes: u8, timeouts: Timeouts, flags: &[&str]) -> Result<Self> {
        let (routing, router) = (fixture.routing, Arc::new(Namespace::new()?));
        let of_switch = timeouts.apply_to(routing.switch.switch_config());
        let of_node =
            timeouts.apply_to(routing.servers.server_config()).replace("# ipv6 {", "ipv6 {");
        make_router(&router)?;
        let wan = VethPair::new(&fixture.switch_namespace, &router, 1)?.with_addresses()?;
        let rack = VethPair::new(&fixture.switch_namespace, &router, 2)?.with_addresses()?;
        rack.far.add_route(DESTINATIONS.parse()?, rack.address(254))?;
        let neighbour =
            format!("{} lladdr {} dev {}", rack.address(254), rack.near.mac, rack.far.name);
        run_in(&router, &format!("ip neighbour add {neighbour}"))?;
        for rule in of_switch.lines().filter(|line| line.contains(" rule add ")) {
            run_in(&router, &rule[1..].replace("wan", &wan.far.name))?;
        }
        for (veth, is_loaded) in [(&wan, true), (&rack, false)] {
            let port = SwitchPort::new(&veth.near, &veth.far, None, is_loaded)?;
            fixture.switch.lock().ports.push(port);
        }
        fixture.switch.lock().tracker.keep_times();

        let served = (0..PREFIXES as u16).map(|it| format!("--serve={}/32", destination(it)));
        let mut all = vec![format!("--serve={IPV6_PREFIX}")];
        all.extend(served.chain(flags.iter().map(ToString::to_string)));
        all.extend((routing.servers == Routing::Frr).then(|| "--serve-table=254".into()));
        all.extend((timeouts == Timeouts::Long).then(|| "--serve-timeout=20s".into()));
        let mut site = Self { router, veths: Vec::new(), flags: all };
        for number in FIRST_LINK..FIRST_LINK + nodes {
            site.add_node(fixture, number, &of_node)?;
        }
        fixture.start_routing(routing.switch, &site.router, &of_switch)?;
        (0..site.veths.len()).try_for_each(|index| site.until_routed(index, true))?;
        for veth in &site.veths {
            fixture.watch_host("no_node", &veth.far.namespace)?;
        }
        fixture.set_load(Some(Load { payload: 64, ..Load::default() }));
        fixture.wait_for_status(0, "steered packets", |it| it.reinjected >= 500)?;
        Ok(site)
    }

    fn add_node(&mut self, fixture: &mut Fixture, number: u8, config: &str) -> Result<()> {
        let server = Arc::new(Namespace::new()?);
        let veth = VethPair::with_queues(&self.router, &server, number, 2)?.with_addresses()?;
        for (end, last) in [(&veth.near, 254), (&veth.far, 1)] {
            end.add_address(format!("2001:db8:{number}::{last}").parse()?, 64)?;
        }
        let neighbour =
            format!("{} lladdr {} dev {}", veth.address(1), veth.far.mac, veth.near.name);
        run_in(&self.router, &format!("ip neighbour add {neighbour}"))?;
        self.veths.push(veth);
        self.start(fixture, self.veths.len() - 1)?;
        let config = config.replace("198.18.3.", &format!("198.18.{number}."));
        fixture.start_routing(fixture.routing.servers, &server, &config)
    }

    fn start(&self, fixture: &mut Fixture, index: usize) -> Result<()> {
        let flags = Vec::from_iter(self.flags.iter().map(String::as_str));
        fixture.start(index, &self.veths[index].far, &flags)
    }

    /// How many prefixes the router steers to this node.
    fn routes(&self, index: usize) -> Result<usize> {
        let mut count = 0;
        for family in ["-4", "-6"] {
            let routes = run_in(&self.router, &format!("ip {family} -json route show table all"))?;
            let routes: Vec<serde_json::Value> =
                serde_json::from_str(&routes).context("cannot read the router's routes")?;
            let name = &self.veths[index].near.name;
            let is_steered =
                |it: &&serde_json::Value| it["table"] == "100" && it.to_string().contains(name);
            count += routes.iter().filter(is_steered).count();
        }
        Ok(count)
    }

    fn until_routed(&self, index: usize, is_routed: bool) -> Result<()> {
        let (change, wanted) = if is_routed { ("come", PREFIXES + 1) } else { ("go", 0) };
        wait_for(&format!("the routes by node {index} to {change}"), TIMEOUT, || {
            // Each look at the routes takes CPU time from the load and the routing daemons.
            sleep(FAULT_DURATION / 3);
            Ok(self.routes(index)? == wanted)
        })
    }

    /// Waits until traffic flows around the first node, and notes how long after `fault` that began.
    fn until_bypassed(&self, fixture: &mut Fixture, fault: Time) -> Result<()> {
        let sent_before = fixture.switch.lock().tracker.sent;
        wait_for("traffic to flow around the node", TIMEOUT, || {
            let mut switch = fixture.switch.lock();
            switch.catch_up();
            let sent_since = switch.tracker.sent - sent_before;
            Ok(switch.tracker.delivered_in_a_row().min(sent_since) >= 2000)
        })?;
        let load = fixture.switch.lock().load.take();
        self.until_routed(0, false)?;
        fixture.note_outage(fault);
        fixture.set_load(load);
        Ok(())
    }
}

impl Fixture {
    /// The outage lasts from `fault` until the last packet that is still missing was sent. Call this
    /// with the load at rest.
    fn note_outage(&mut self, fault: Time) {
        let mut switch = self.switch.lock();
        switch.catch_up();
        self.losses.outage = Some(switch.tracker.last_missing_sent_at().unwrap_or(fault) - fault);
    }
}

pub(super) fn killed(fixture: &mut Fixture) -> Result<String> {
    let site = Site::new(fixture, 1, Timeouts::Shipped, &[])?;
    let fault = Time::now();
    fixture.kill(0)?;
    site.until_bypassed(fixture, fault)?;
    fixture.losing_nothing(|fixture| {
        site.start(fixture, 0).and_then(|()| site.until_routed(0, true))
    })?;
    Ok("traffic went around the dead node, and came back to a new one with no loss".into())
}

pub(super) fn hung(fixture: &mut Fixture) -> Result<String> {
    let site = Site::new(fixture, 1, Timeouts::Shipped, &["--workers=2"])?;
    // A ring that overflowed would count the replies to markers among its drops.
    fixture.set_behaviour(Behaviour::IgnorePings);
    let (fault, frozen) = (Time::now(), Frozen::new(fixture.node(0).id(), "worker-1")?);
    site.until_bypassed(fixture, fault)?;
    drop(frozen);
    site.until_routed(0, true)?;
    Ok("the routes went while one worker of two was frozen, and came back after it".into())
}

/// Neither the node nor its routing daemon can send, and the link stays up, so only BFD can notice.
pub(super) fn server_hung(fixture: &mut Fixture) -> Result<String> {
    let site = Site::new(fixture, 1, Timeouts::Shipped, &[])?;
    let End { namespace: server, name: port, .. } = &site.veths[0].far;
    // BFD starts slowly, with one packet a second.
    fixture.wait_for_sent(3 * u64::from(PACKETS_A_SECOND))?;
    fixture.set_behaviour(Behaviour::IgnorePings);
    // A queue with no room silences the routing daemon, whatever its sockets are bound to.
    let fault = Time::now();
    run_in(server, &format!("tc qdisc add dev {port} root pfifo limit 0"))?;
    fixture.node(0).signal(Signal::STOP)?;
    site.until_bypassed(fixture, fault)?;
    run_in(server, &format!("tc qdisc delete dev {port} root"))?;
    fixture.node(0).signal(Signal::CONT)?;
    site.until_routed(0, true)?;
    Ok("BFD took the routes of a silent server away, and they came back after it".into())
}

pub(super) fn upgraded(fixture: &mut Fixture) -> Result<String> {
    upgrade(fixture, 1)
}

pub(super) fn pair_upgraded(fixture: &mut Fixture) -> Result<String> {
    upgrade(fixture, 2)
}

/// Restarts each node in turn as `systemctl try-restart` does: SIGTERM, a wait, and a new start.
fn upgrade(fixture: &mut Fixture, nodes: u8) -> Result<String> {
    let site = Site::new(fixture, nodes, Timeouts::Long, &["--drain-timeout=20s"])?;
    let (fault, mut most) = (Time::now(), [0; 2]);
    fixture.losing_nothing(|fixture| {
        for index in 0..nodes.into() {
            fixture.set_behaviour(Behaviour::AnswerOnlyProbes);
            fixture.wait_for_status(index, "a backlog", |it| it.held >= 100)?;
            sleep(FAULT_DURATION);
            fixture.switch.lock().tracker.take_most_reorders();
            fixture.node(index).signal(Signal::TERM)?;
            let stopping = fixture
                .wait_for_status(index, "the drain to begin", |it| it.state == "draining")?;
            let is_served = stopping.serve.iter().all(|it| it.announced);
            ensure(is_served, "it withdrew with a backlog, which later packets would overtake")?;
            fixture.set_behaviour(Behaviour::Deliver);
            let (code, _) = fixture.wait_for_exit(index)?;
            ensure(code == Some(0), format!("after SIGTERM the node exited with {code:?}"))?;
            most[0] = most[0].max(fixture.switch.lock().tracker.take_most_reorders());
            site.start(fixture, index)?;
            site.until_routed(index, true)?;
            fixture.wait_for_delivery()?;
            most[1] = most[1].max(fixture.switch.lock().tracker.take_most_reorders());
        }
        Ok(())
    })?;
    let load = fixture.quiesce()?;
    fixture.note_outage(fault);
    fixture.set_load(load);
    let [leaving, returning] = most;
    fixture.losses.most_reorders = Some(leaving.max(returning));
    let too_often = format!(
        "a flow was reordered {leaving} times as a node left, and {returning} as it returned"
    );
    ensure(leaving.max(returning) <= 1, too_often)?;
    Ok(format!(
        "nothing was lost; the most that a flow was reordered was {leaving} times as a node left, \
         and {returning} as it returned"
    ))
}

/// The node's link is the limit, so the router drops the excess, and the node cannot see how much.
pub(super) fn overloaded(fixture: &mut Fixture) -> Result<String> {
    /// With this the load is 40 Mbit/s.
    const PAYLOAD: usize = 444;
    let site = Site::new(fixture, 1, Timeouts::Long, &["--rate=20M"])?;
    let port = &site.veths[0].near.name;
    // While the kernel replaces a root queueing discipline, it drops packets and counts them nowhere.
    fixture.quiesce()?;
    // As on a switch, BGP and BFD have a queue of their own.
    for line in [
        "qdisc add dev PORT root handle 1: htb default 1",
        "class add dev PORT parent 1: classid 1:1 htb rate 1gbit quantum 1500",
        "class add dev PORT parent 1: classid 1:2 htb rate 20mbit burst 10kb cburst 10kb quantum 1500",
        "qdisc add dev PORT parent 1:2 bfifo limit 50kb",
        "filter add dev PORT parent 1: protocol ip u32 match ip dport 4791 0xffff match ip protocol 17 0xff classid 1:2",
    ] {
        run_in(&site.router, &format!("tc {}", line.replace("PORT", port)))?;
    }
    let fault = Time::now();
    fixture.set_load(Some(Load { payload: PAYLOAD, ..Load::default() }));
    let kept = |fixture: &Fixture| -> Result<usize> {
        Ok(fixture
            .status(0)?
            .serve
            .iter()
            .filter(|it| it.announced && it.prefix != IPV6_PREFIX)
            .count())
    };
    let mut counts = vec![PREFIXES];
    wait_for("the node to give up half of its load", TIMEOUT, || {
        fixture.wait_for_sent(PACKETS_A_SECOND.into())?;
        counts.push(kept(fixture)?);
        Ok(counts.len() > 3
            && counts.ends_with(&[site.routes(0)? - 1])
            && 2 * kept(fixture)? <= PREFIXES)
    })?;
    ensure(counts.is_sorted_by(|a, b| a >= b), "a prefix that was given up came back")?;
    let (kept, load) = (kept(fixture)?, fixture.quiesce()?);
    let queue = || Queue::of_load(&site.router, port);
    wait_for("the router's queue to empty", TIMEOUT, || Ok(queue()?.qlen == 0))?;
    fixture.quiesce()?;
    fixture.note_outage(fault);
    fixture.losses.count("router_queue", queue()?.drops);
    run_in(&site.router, &format!("tc qdisc delete dev {port} root"))?;
    fixture.set_load(load);
    Ok(format!("it kept {kept} of {PREFIXES} prefixes, and the rest went direct"))
}

/// What `tc` says of a queue, in packets.
#[derive(Deserialize)]
struct Queue {
    qlen: u64,
    drops: u64,
}

impl Queue {
    fn of_load(router: &Namespace, port: &str) -> Result<Self> {
        let printed = run_in(router, &format!("tc -stats -json qdisc show dev {port} parent 1:2"))?;
        let [queue] = serde_json::from_str(&printed).context("cannot read the router's queue")?;
        Ok(queue)
    }
}
