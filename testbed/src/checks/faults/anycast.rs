//! Three nodes behind one anycast address, with BIRD on each and the kernel's ECMP in front.
//!
//! ```text
//! load ── router ─┬─ node
//!                 ├─ node
//!                 └─ node
//! ```

use super::ledger::DESTINATIONS;
use super::routing::{Routing, make_router};
use super::stage::{A_WHILE, Link, PATIENCE, Stage, quiet_namespace};
use super::switch::Load;
use crate::live::wait::{ensure, wait_for};
use rustix::process::Signal;
use spill_node::Command;
use spillway::Result;
use std::thread::sleep;
use std::time::Instant;

const ANYCAST: [u8; 4] = [198, 18, 255, 1];
const FLAG: &str = "--anycast=198.18.255.1";
const SHIPPED: &str = include_str!("../../../../packaging/routing/bird.conf");
const ROUTER: &str = "
router id 198.18.1.1;
protocol device {}
protocol kernel { merge paths on; ipv4 { export all; }; }
template bgp node { local as 65000; passive on; hold time 3; ipv4 { import all; export none; }; }
protocol bgp from node { neighbor 198.18.10.1 as 65101; }
protocol bgp from node { neighbor 198.18.11.1 as 65101; }
protocol bgp from node { neighbor 198.18.12.1 as 65101; }
";
/// More than BGP and ARP bring a node in a while, and far less than its share of the load.
const A_TRICKLE: u64 = 20;

impl Stage {
    /// The first node gets `flags`. Returns each node's link.
    fn with_three_nodes(&mut self, flags: &[&str]) -> Result<Vec<Link>> {
        let router = quiet_namespace()?;
        make_router(&router)?;
        let uplink = Link::new(&self.home, &router, 1)?.with_addresses()?;
        uplink.far.add_route(DESTINATIONS.parse()?, uplink.address(254))?;
        let cable = uplink.toward(ANYCAST.into())?;
        self.switch.lock().cables.push(cable);

        let mut links = Vec::new();
        for place in 0..3 {
            let (server, number) = (self.add_server()?, 10 + place as u8);
            let link = Link::new(&router, &server, number)?.with_addresses()?;
            self.start(
                place,
                &link.far,
                &[&[FLAG][..], if place == 0 { flags } else { &[] }].concat(),
            )?;
            let config = SHIPPED.replace("198.18.3.", &format!("198.18.{number}."));
            self.start_routing(Routing::Bird, &server, &config)?;
            links.push(link);
        }
        self.start_routing(Routing::Bird, &router, ROUTER)?;
        self.watch_host("no_route", &router)?;
        self.load(Some(Load::default()));
        links.iter().try_for_each(|link| self.until_used(link, true))?;
        Ok(links)
    }

    /// Waits until the router sends a share of the load down `link`, or none.
    fn until_used(&self, link: &Link, is_used: bool) -> Result<()> {
        let received = || link.far.with_interface(|it| Ok(it.rx_packets));
        let what =
            format!("the route by {} to {}", link.near.name, if is_used { "come" } else { "go" });
        wait_for(&what, PATIENCE, || {
            let before = received()?;
            self.sends(500)?;
            Ok((received()? - before > A_TRICKLE) == is_used)
        })
    }
}

pub(super) fn killed(stage: &mut Stage) -> Result<String> {
    let links = stage.with_three_nodes(&["--rate=1M"])?;
    stage.until(0, "a backlog", |it| it.held >= 1000)?;
    let (start, held) = (Instant::now(), stage.kill(0)?);
    stage.until_used(&links[0], false)?;
    let took = start.elapsed().as_millis();
    stage.losing_nothing(|stage| {
        stage.flows()?;
        stage.start(0, &links[0].far, &[FLAG])?;
        stage.until_used(&links[0], true)
    })?;
    Ok(format!("it held {held}; its route went within {took} ms, and the others then lost nothing"))
}

pub(super) fn drained(stage: &mut Stage) -> Result<String> {
    let links = stage.with_three_nodes(&[])?;
    stage.losing_nothing(|stage| {
        let said = stage.node(0).tool(&stage.lab, &["drain"])?;
        ensure(said.starts_with("withdrawn, holding 0"), said)?;
        stage.until_used(&links[0], false)?;
        stage.node(0).ask(Command::Resume)?;
        stage.until_used(&links[0], true)?;
        stage.terminate(1)?;
        stage.until_used(&links[1], false)
    })?;
    Ok("one was drained and resumed, another stopped, and nothing was lost".into())
}

pub(super) fn full(stage: &mut Stage) -> Result<String> {
    let flag = stage.configure("")?;
    let links = stage.with_three_nodes(&[&flag])?;
    stage.losing_nothing(|stage| {
        stage.unlimit_load();
        stage.configure(&format!("prefix_rate = '{DESTINATIONS}=1kbit'"))?;
        stage.until_used(&links[0], false)?;
        let held = stage.status(0)?.held;
        stage.configure("")?;
        stage.until_used(&links[0], true)?;
        Ok(format!(
            "it withdrew when it held {held} packets, came back when empty, and lost nothing"
        ))
    })
}

pub(super) fn hung(stage: &mut Stage) -> Result<String> {
    let links = stage.with_three_nodes(&[])?;
    let start = Instant::now();
    stage.node(0).signal(Signal::STOP)?;
    stage.until_used(&links[0], false)?;
    let took = start.elapsed().as_secs_f64();
    sleep(A_WHILE);
    stage.node(0).signal(Signal::CONT)?;
    stage.until_used(&links[0], true)?;
    Ok(format!("its route went within {took:.1} s of SIGSTOP, and came back after SIGCONT"))
}
