//! Injects faults into three nodes that share one anycast address. Each node's server runs BIRD,
//! and a Linux router spreads the load over them with ECMP.
//!
//! ```text
//! load ── router ─┬─ node
//!                 ├─ node
//!                 └─ node
//! ```

use super::fixture::{FAULT_DURATION, Fixture, TIMEOUT, VethPair, quiet_namespace};
use super::routing::{Routing, make_router};
use super::switch::Load;
use super::tracker::DESTINATIONS;
use crate::live::wait::{ensure, wait_for};
use rustix::process::Signal;
use spill_node::Command;
use spillway::Result;
use std::thread::sleep;
use std::time::Instant;

const ANYCAST: [u8; 4] = [198, 18, 255, 1];
/// The switch is a router away, and so in none of the nodes' subnets.
const FLAGS: [&str; 2] = ["--anycast=198.18.255.1", "--allow-from=198.18.1.254"];
const NODE_CONFIG: &str = include_str!("../../../../packaging/routing/bird.conf");
const ROUTER: &str = "
router id 198.18.1.1;
protocol device {}
protocol kernel { merge paths on; ipv4 { export all; }; }
template bgp node { local as 65000; passive on; hold time 3; ipv4 { import all; export none; }; }
protocol bgp from node { neighbor 198.18.10.1 as 65101; }
protocol bgp from node { neighbor 198.18.11.1 as 65101; }
protocol bgp from node { neighbor 198.18.12.1 as 65101; }
";
/// The most packets that an unused node may receive while the load sends 500. BGP and ARP send it
/// fewer than this, and its share of the load would be far more.
const MAX_CONTROL_PACKETS: u64 = 20;

impl Fixture {
    /// Starts the router, three nodes and the load. Only the first node gets `flags`. Returns each
    /// node's veth pair.
    fn with_three_nodes(&mut self, flags: &[&str]) -> Result<Vec<VethPair>> {
        let router = quiet_namespace()?;
        make_router(&router)?;
        let uplink = VethPair::new(&self.switch_namespace, &router, 1)?.with_addresses()?;
        uplink.far.add_route(DESTINATIONS.parse()?, uplink.address(254))?;
        let port = uplink.switch_port_to(ANYCAST.into())?;
        self.switch.lock().ports.push(port);

        let mut veths = Vec::new();
        for index in 0..3 {
            let (server, number) = (self.add_server()?, 10 + index as u8);
            let veth = VethPair::new(&router, &server, number)?.with_addresses()?;
            self.start(
                index,
                &veth.far,
                &[&FLAGS[..], if index == 0 { flags } else { &[] }].concat(),
            )?;
            let config = NODE_CONFIG.replace("198.18.3.", &format!("198.18.{number}."));
            self.start_routing(Routing::Bird, &server, &config)?;
            veths.push(veth);
        }
        self.start_routing(Routing::Bird, &router, ROUTER)?;
        self.watch_host("no_route", &router)?;
        self.set_load(Some(Load::default()));
        veths.iter().try_for_each(|veth| self.until_used(veth, true))?;
        Ok(veths)
    }

    /// Waits until the router sends a share of the load over `veth` or, if `is_used` is false,
    /// sends none.
    fn until_used(&self, veth: &VethPair, is_used: bool) -> Result<()> {
        let received = || veth.far.with_interface(|it| Ok(it.rx_packets));
        let what =
            format!("the route by {} to {}", veth.near.name, if is_used { "come" } else { "go" });
        wait_for(&what, TIMEOUT, || {
            let before = received()?;
            self.wait_for_sent(500)?;
            Ok((received()? - before > MAX_CONTROL_PACKETS) == is_used)
        })
    }
}

pub(super) fn killed(fixture: &mut Fixture) -> Result<String> {
    let veths = fixture.with_three_nodes(&["--rate=1M"])?;
    fixture.wait_for_status(0, "a backlog", |it| it.held >= 1000)?;
    let (start, held) = (Instant::now(), fixture.kill(0)?);
    fixture.until_used(&veths[0], false)?;
    let took = start.elapsed().as_millis();
    fixture.losing_nothing(|fixture| {
        fixture.wait_for_delivery()?;
        fixture.start(0, &veths[0].far, &FLAGS)?;
        fixture.until_used(&veths[0], true)
    })?;
    Ok(format!("it held {held}; its route went within {took} ms, and the others then lost nothing"))
}

pub(super) fn drained(fixture: &mut Fixture) -> Result<String> {
    let veths = fixture.with_three_nodes(&[])?;
    fixture.losing_nothing(|fixture| {
        let said = fixture.node(0).run_command(&fixture.lab, &["drain"])?;
        ensure(said.starts_with("withdrawn, holding 0"), said)?;
        fixture.until_used(&veths[0], false)?;
        fixture.node(0).ask(Command::Resume)?;
        fixture.until_used(&veths[0], true)?;
        fixture.terminate(1)?;
        fixture.until_used(&veths[1], false)
    })?;
    Ok("one was drained and resumed, another stopped, and nothing was lost".into())
}

pub(super) fn full(fixture: &mut Fixture) -> Result<String> {
    let flag = fixture.configure("")?;
    let veths = fixture.with_three_nodes(&[&flag])?;
    fixture.losing_nothing(|fixture| {
        fixture.unlimit_load();
        fixture.configure(&format!("prefix_rate = '{DESTINATIONS}=1kbit'"))?;
        fixture.until_used(&veths[0], false)?;
        let held = fixture.status(0)?.held;
        fixture.configure("")?;
        fixture.until_used(&veths[0], true)?;
        Ok(format!(
            "it withdrew when it held {held} packets, came back when empty, and lost nothing"
        ))
    })
}

pub(super) fn hung(fixture: &mut Fixture) -> Result<String> {
    let veths = fixture.with_three_nodes(&[])?;
    let start = Instant::now();
    fixture.node(0).signal(Signal::STOP)?;
    fixture.until_used(&veths[0], false)?;
    let took = start.elapsed().as_secs_f64();
    sleep(FAULT_DURATION);
    fixture.node(0).signal(Signal::CONT)?;
    fixture.until_used(&veths[0], true)?;
    Ok(format!("its route went within {took:.1} s of SIGSTOP, and came back after SIGCONT"))
}
