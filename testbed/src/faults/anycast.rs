//! Three nodes behind one anycast address, with BIRD on each and the kernel's ECMP in front.
//!
//! ```text
//! load ── router ─┬─ node
//!                 ├─ node
//!                 └─ node
//! ```

use super::ledger::DESTINATIONS;
use super::stage::{A_WHILE, Link, PATIENCE, Stage, quiet_namespace};
use super::switch::Load;
use crate::checks::{ensure, wait_for};
use crate::{Namespace, guest};
use rustix::process::Signal;
use spill_node::Command;
use spillway::{Context, Result};
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Child, Stdio};
use std::thread::sleep;
use std::time::Instant;

const ANYCAST: [u8; 4] = [198, 18, 255, 1];
const FLAG: &str = "--anycast=198.18.255.1";
const SHIPPED: &str = include_str!("../../../routing/bird.conf");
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

struct Bird(Child);

impl Drop for Bird {
    fn drop(&mut self) {
        // Both fail only if it has been waited for already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Stage {
    /// The kernel ends it with the thread that starts it, so `nsenter` takes it to its namespace.
    fn start_bird(&mut self, namespace: &Namespace, config: &str) -> Result<()> {
        let path = self.directory.path().join(format!("bird{}", self.props.len()));
        fs::write(&path, config.replace("log syslog all;", "")).context("cannot write a config")?;
        let place = format!("--net=/proc/{}/fd/{}", process::id(), namespace.as_fd().as_raw_fd());
        let mut command = guest::command("setpriv");
        command.args(["--pdeathsig", "KILL", "nsenter", &place]).args(guest::find("bird"));
        command.args(["-f", "-c"]).arg(&path).arg("-s").arg(path.with_extension("socket"));
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .context("cannot run BIRD")?;
        self.props.push(Box::new(Bird(child)));
        Ok(())
    }

    /// The first node gets `flags`. Returns each node's link.
    fn with_three_nodes(&mut self, flags: &[&str]) -> Result<Vec<Link>> {
        let router = quiet_namespace()?;
        let set = |(name, value)| fs::write(format!("/proc/sys/net/ipv4/{name}"), value);
        let settings = [
            ("ip_forward", "1"),
            ("fib_multipath_hash_policy", "1"),
            ("conf/all/rp_filter", "0"),
            ("conf/default/rp_filter", "0"),
        ];
        router.enter(|| {
            settings.into_iter().try_for_each(set).context("cannot make a router with ECMP")
        })?;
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
            self.start_bird(&server, &SHIPPED.replace("198.18.3.", &format!("198.18.{number}.")))?;
            links.push(link);
        }
        self.start_bird(&router, ROUTER)?;
        self.hosts.push(("no_route", router));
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
