//! Measures a whole node on DPDK, over memif: a link between two processes in shared memory.
//!
//! The device under test is the zero-copy client, as it would be on a NIC. The server plays the
//! network and does the copying that a NIC would do. DPDK starts only once in a process, so the
//! network is a process of its own too.

mod burst;
mod network;

pub(crate) use network::Role;

use super::frames::{DESTINATIONS, NODE};
use super::results::Figure;
use super::{Bench, peers};
use network::Outcome;
use spill_lab::{End, KillOnDrop, Namespace, NodeProcess, Pair};
use spill_node::{Command as NodeCommand, Status};
use spillway::host::{free_huge_pages, pin_thread};
use spillway::units::ByteCount;
use spillway::{Context, Error, Result};
use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;

const CLIENT: &str = "net_memif0,role=client,zero-copy=yes";
/// Rings of 256 frames, for a backlog. With the default of 1,024 the network's process works on more
/// memory than its caches hold, and cannot copy a backlog out while it also sends.
const SHORT_RINGS: &str = "rsize=8";
/// The huge pages that both ends of the link take together, if they are reserved.
const HUGE_PAGES: ByteCount = ByteCount(1 << 30);
/// The sizes of `testpmd`'s bursts, of which a pilot run picks the best.
pub(super) const BURSTS: [u32; 3] = [32, 64, 128];

/// The frames of a closed loop.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub len: usize,
    pub receivers: u32,
}

impl Loop {
    fn link(self, bench: &Bench) -> Result<Link<'_>> {
        Link::new(
            bench,
            &[&format!("--len={}", self.len), &format!("--receivers={}", self.receivers)],
        )
    }
}

struct Link<'a> {
    bench: &'a Bench,
    namespace: Arc<Namespace>,
    has_huge_pages: bool,
    said: Lines<BufReader<ChildStdout>>,
    _network: KillOnDrop,
}

impl<'a> Link<'a> {
    /// Starts the network, which waits for a client.
    fn new(bench: &'a Bench, role: &[&str]) -> Result<Self> {
        let has_huge_pages = has_huge_pages();
        let (namespace, mut command) = (Arc::new(Namespace::new()?), Command::new(&bench.program));
        command.args(["network", &format!("--millis={}", bench.length.as_millis())]).args(role);
        let mut network = spawn(&namespace, bench.cores[0], command.stdout(Stdio::piped()))?;
        let said = BufReader::new(network.0.stdout.take().expect("it was piped")).lines();
        let mut this = Self { bench, namespace, has_huge_pages, said, _network: network };
        this.next_line().map(|_| this)
    }

    fn next_line(&mut self) -> Result<String> {
        let line = self.said.next().ok_or_else(|| Error::new("the network's process failed"))?;
        line.context("cannot read from the network's process")
    }

    fn outcome(&mut self) -> Result<Outcome> {
        serde_json::from_str(&self.next_line()?).context("cannot read the network's result")
    }

    /// Runs the network against a node whose only settings are its device, its core, and the kind of
    /// page that the peer gets too.
    fn with_node(mut self, options: &str) -> Result<(Outcome, Status)> {
        let end = End { namespace: Arc::clone(&self.namespace), name: "node0".into(), mac: NODE };
        let pages = if self.has_huge_pages { "--huge-pages=on" } else { "--huge-pages=off" };
        let device = format!("--dpdk-device={CLIENT},mac={NODE},{options}");
        let cores = format!("--cores={}", self.bench.cores[1]);
        let node = NodeProcess::start(&self.bench.program, &end, &[&device, &cores, pages])?;
        let (switch, own) = Pair::endpoints(false);
        end.add_address(own, 24)?;
        end.add_route(DESTINATIONS.parse()?, switch)?;
        Ok((self.outcome()?, node.ask(NodeCommand::Status)?))
    }

    fn with_testpmd(mut self, burst: u32) -> Result<Outcome> {
        let core = self.bench.cores[1];
        let cores = format!("0@{core},1@{core}");
        let mut command = peers::dpdk_on("dpdk-testpmd", self.bench, &cores, self.has_huge_pages);
        command.args(["-m512", "--single-file-segments", &format!("--vdev={CLIENT}"), "--"]);
        command.args(["--total-num-mbufs=8191", "--mbuf-size=4608", "--mbcache=512"]);
        command.args(["--port-topology=loop", "--forward-mode=macswap", "--no-flush-rx"]);
        command.arg(format!("--burst={burst}")).stdout(Stdio::null()).stderr(Stdio::null());
        let _testpmd = spawn(&self.namespace, core, &mut command)?;
        self.outcome()
    }
}

fn has_huge_pages() -> bool {
    free_huge_pages() >= Some(HUGE_PAGES)
}

/// The process also ends when its standard input closes.
fn spawn(namespace: &Namespace, core: usize, command: &mut Command) -> Result<KillOnDrop> {
    namespace.enter(|| {
        pin_thread(core)?;
        let child = command.stdin(Stdio::piped()).spawn();
        child.map(KillOnDrop).context(format!("cannot run {}", command.get_program().display()))
    })
}

/// Millions of round trips a second through a node, and the nanoseconds that it measured for each.
pub(super) fn node_roundtrip(bench: &Bench, frames: Loop) -> Result<(f64, Option<u64>)> {
    let (outcome, status) = frames.link(bench)?.with_node("")?;
    match &status.echo {
        Some(echo) if echo.replies > 0 => Ok((outcome.mpps, status.per_worker[0].packet_ns)),
        _ => Err(Error::new(format!("the node had no marker answered:\n{status}"))),
    }
}

pub(super) fn testpmd_roundtrip(bench: &Bench, frames: Loop, burst: u32) -> Result<f64> {
    Ok(frames.link(bench)?.with_testpmd(burst)?.mpps)
}

/// The lowest rate of several runs with a blocked receiver, and the sum of their faults.
pub(super) fn burst(bench: &Bench) -> Result<Vec<Figure>> {
    if !has_huge_pages() {
        eprintln!("note: a node on a NIC has huge pages; reserve them: sysctl vm.nr_hugepages=512");
    }
    let role = [&*format!("--len={}", burst::LEN), "--blocked"];
    let runs = (0..bench.pairs).map(|_| Link::new(bench, &role)?.with_node(SHORT_RINGS));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let gbps = runs.iter().map(|it| it.0.mpps * 8e-3 * burst::LEN as f64).fold(f64::MAX, f64::min);
    let faults = |name, count: fn(&Outcome) -> u64| {
        let sum = runs.iter().map(|it| count(&it.0)).sum::<u64>();
        Figure::new(format!("dpdk-burst-{name}"), sum as f64, "packets").at_most(0.0)
    };
    let held = runs.iter().map(|it| it.0.most_under_way).max().unwrap_or(0);
    Ok(vec![
        Figure::new("dpdk-burst", gbps, "Gbit/s").at_least(25.0),
        faults("lost", |it| it.lost),
        faults("changed", |it| it.changed),
        faults("reordered", |it| it.reordered),
        Figure::new("dpdk-burst-backlog", (held * burst::LEN as u64) as f64 / 1e6, "MB"),
    ])
}
