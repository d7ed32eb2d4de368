//! Provides the fixture that every fault script works with: the switch and its load, the veth
//! pairs, the nodes, and the loss counts.

use super::loss_counts::{LossCounts, Run, refused_by_host};
use super::routing::Daemons;
use super::switch::{Behaviour, Load, Switch, SwitchPort};
use crate::live::wait::{ensure, wait_for};
use crate::live::{End, Namespace, NodeProcess, this_program, veth};
use rustix::process::Signal;
use spill_node::{Command, Status};
use spillway::wire::{Address, Mac, Tunnel, TunnelKind};
use spillway::{Context, Error, Result};
use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub(super) const TIMEOUT: Duration = Duration::from_secs(20);
/// How long a fault lasts, unless its script says otherwise.
pub(super) const FAULT_DURATION: Duration = Duration::from_millis(300);
pub(super) const MTU: usize = 1500;
/// The node's flags, unless a script overrides them. The rate keeps a node that releases its whole
/// backlog from overflowing the lab's rings.
const DEFAULTS: [&str; 4] = ["--pool=16MiB", "--rate=100M", "--max-hold=30s", "--poll-after=0"];
/// The share of a core beyond which a node with nothing to send counts as spinning.
const MAX_IDLE_LOAD: f64 = 0.3;
const IDLE_SAMPLE: Duration = Duration::from_millis(100);
/// The most packets that a limited load has in flight. Any receive ring holds this many, even with
/// a burst on top.
const WINDOW: u64 = 700;

pub(super) struct Fixture {
    pub lab: PathBuf,
    pub switch: Switch,
    /// The namespace of the switch's ports.
    pub switch_namespace: Arc<Namespace>,
    pub nodes: Vec<Option<NodeProcess>>,
    pub forwarder: Option<NodeProcess>,
    /// The namespaces whose network stacks get the load while no node takes it. Each entry has the
    /// reason under which those packets are counted, the namespace, and the stack's count of
    /// discards when the fixture began to watch it.
    hosts: Vec<(&'static str, Arc<Namespace>, u64)>,
    pub losses: LossCounts,
    /// Other values, such as routing daemons and namespaces, that must live until the audit.
    pub keep_alive: Vec<Box<dyn Any>>,
    pub directory: TempDir,
    pub soak_for: Duration,
    pub routing: Daemons,
}

/// A veth pair on the network 198.18.`number`.0/24. Its near end is .254, and its far end is .1.
pub(super) struct VethPair {
    pub near: End,
    pub far: End,
    number: u8,
}

impl VethPair {
    pub fn new(near: &Arc<Namespace>, far: &Arc<Namespace>, number: u8) -> Result<Self> {
        Self::with_queues(near, far, number, 1)
    }

    pub fn with_queues(
        near: &Arc<Namespace>,
        far: &Arc<Namespace>,
        number: u8,
        queues: u32,
    ) -> Result<Self> {
        let end = |namespace, name: &str, last| End {
            namespace: Arc::clone(namespace),
            name: format!("{name}{number}"),
            mac: Mac([2, 0, 0, 0, number, last]),
        };
        let veth = Self { near: end(near, "near", 254), far: end(far, "far", 1), number };
        veth::connect(&veth.near, &veth.far, MTU, queues).map(|()| veth)
    }

    pub fn with_addresses(self) -> Result<Self> {
        self.near.add_address(self.address(254), 24)?;
        self.far.add_address(self.address(1), 24).map(|()| self)
    }

    pub fn address(&self, last: u8) -> Address {
        [198, 18, self.number, last].into()
    }

    /// Opens a switch port on the near end, which deflects packets to `destination` in VXLAN.
    pub fn switch_port_to(&self, destination: Address) -> Result<SwitchPort> {
        let tunnel =
            Tunnel { kind: TunnelKind::Vxlan, id: 1, source: self.address(254), destination };
        SwitchPort::new(&self.near, &self.far, Some(tunnel), true)
    }
}

/// A namespace without IPv6, so that the kernel's own packets do not disturb the counts.
pub(super) fn quiet_namespace() -> Result<Arc<Namespace>> {
    let namespace = Namespace::new()?;
    namespace.disable_ipv6().map(|()| Arc::new(namespace))
}

impl Fixture {
    pub fn new(soak_for: Duration, routing: Daemons) -> Result<Self> {
        Ok(Self {
            lab: this_program()?,
            switch: Switch::start(),
            switch_namespace: quiet_namespace()?,
            nodes: Vec::new(),
            forwarder: None,
            hosts: Vec::new(),
            losses: LossCounts::default(),
            keep_alive: Vec::new(),
            directory: TempDir::with_prefix("spill-lab-").context("cannot make a directory")?,
            soak_for,
            routing,
        })
    }

    /// Creates the namespace of a buffer server.
    pub fn add_server(&mut self) -> Result<Arc<Namespace>> {
        let server = quiet_namespace()?;
        self.watch_host("no_node", &server).map(|()| server)
    }

    /// From now on, the packets that the network stack of `host` discards are counted under
    /// `reason`.
    pub fn watch_host(&mut self, reason: &'static str, host: &Arc<Namespace>) -> Result<()> {
        refused_by_host(host).map(|before| self.hosts.push((reason, Arc::clone(host), before)))
    }

    /// Connects `server` to a new switch port, which carries load.
    pub fn add_veth(&mut self, server: &Arc<Namespace>, number: u8) -> Result<VethPair> {
        let veth = VethPair::new(&self.switch_namespace, server, number)?.with_addresses()?;
        let port = veth.switch_port_to(veth.address(1))?;
        self.switch.lock().ports.push(port);
        Ok(veth)
    }

    /// Adds one server and connects it to the switch, but starts no node.
    pub fn add_empty_server(&mut self) -> Result<VethPair> {
        let server = self.add_server()?;
        self.add_veth(&server, 3)
    }

    /// Starts one node on a new server, starts the load, and waits until packets are delivered.
    pub fn start_one_node(&mut self, flags: &[&str]) -> Result<VethPair> {
        let veth = self.add_empty_server()?;
        self.start(0, &veth.far, flags)?;
        self.set_load(Some(Load::default()));
        self.wait_for_delivery().map(|()| veth)
    }

    /// Starts a node, behind a `wrapper` such as `prlimit` if that is not empty.
    pub fn launch(&self, wrapper: &[&str], end: &End, flags: &[&str]) -> Result<NodeProcess> {
        let name = |flag: &str| flag.split('=').next().map(String::from);
        let defaults =
            DEFAULTS.into_iter().filter(|it| flags.iter().all(|flag| name(flag) != name(it)));
        let arguments =
            ["run", "--json", "--iface", &end.name].into_iter().chain(flags.iter().copied());
        NodeProcess::launch_wrapped(
            wrapper,
            &self.lab,
            &end.namespace,
            &Vec::from_iter(arguments.chain(defaults)),
        )
    }

    pub fn start(&mut self, index: usize, end: &End, flags: &[&str]) -> Result<()> {
        let node = self.launch(&[], end, flags)?;
        self.nodes.resize_with(self.nodes.len().max(index + 1), || None);
        self.nodes[index] = Some(node);
        Ok(())
    }

    /// Checks that a node refuses to start, and says why and what to do.
    pub fn expect_refusal(
        &self,
        wrapper: &[&str],
        end: &End,
        flags: &[&str],
        expected: &str,
    ) -> Result<()> {
        let said = self.launch(wrapper, end, flags).err().map(|error| error.to_string());
        let is_clear =
            said.as_ref().is_some_and(|it| it.contains(expected) && it.contains("fix: "));
        ensure(is_clear, format!("the node should have said {expected:?}, but said {said:?}"))
    }

    pub fn node(&self, index: usize) -> &NodeProcess {
        self.nodes[index].as_ref().expect("the script has started it")
    }

    pub fn status(&self, index: usize) -> Result<Status> {
        self.node(index).ask(Command::Status)
    }

    pub fn wait_for_status(
        &self,
        index: usize,
        what: &str,
        condition: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        wait_for(what, TIMEOUT, || self.status(index).map(|status| condition(&status)))?;
        self.status(index)
    }

    /// Waits for a node to end by itself. Returns its exit code and its last status.
    pub fn wait_for_exit(&mut self, index: usize) -> Result<(Option<i32>, Status)> {
        let (exit, report) = self.nodes[index].take().expect("the script has started it").wait()?;
        let last = serde_json::from_str(&report)
            .context(format!("the node ended with {exit}, and no last status"))?;
        self.losses.close_node(&last);
        Ok((exit.code(), last))
    }

    pub fn terminate(&mut self, index: usize) -> Result<Status> {
        self.node(index).signal(Signal::TERM)?;
        let (code, last) = self.wait_for_exit(index)?;
        ensure(code == Some(0), format!("after SIGTERM the node exited with {code:?}"))
            .map(|()| last)
    }

    /// Kills a node, and returns how many packets it held. The audit then allows for the loss of
    /// those packets, and of those that were sent between the node's last status and its death.
    pub fn kill(&mut self, index: usize) -> Result<u64> {
        let sent = self.switch.lock().transmitted();
        let status = self.status(index)?;
        self.nodes[index] = None;
        self.losses.add_drops(&status);
        self.losses.killed_at_most +=
            status.held + status.frames["sending"] + self.switch.lock().tracker.sent - sent;
        Ok(status.held)
    }

    pub fn set_load(&self, load: Option<Load>) {
        self.switch.lock().load = load;
    }

    pub fn set_behaviour(&self, behaviour: Behaviour) {
        self.switch.lock().behaviour = behaviour;
    }

    /// From now on the load waits whenever `WINDOW` more packets are missing than are missing now.
    /// No stall of a process can then overflow a ring or a pool.
    pub fn limit_load(&self) {
        let mut switch = self.switch.lock();
        switch.max_missing = Some(switch.tracker.missing() + WINDOW);
    }

    pub fn unlimit_load(&self) {
        self.switch.lock().max_missing = None;
    }

    /// Waits until the load has sent this many more packets.
    pub fn wait_for_sent(&self, packets: u64) -> Result<()> {
        let goal = self.switch.lock().tracker.sent + packets;
        wait_for("the load", TIMEOUT, || Ok(self.switch.lock().tracker.sent >= goal))
    }

    /// Writes the first node's config file, and reloads the node if it is running. Returns the
    /// `--config` flag for that file.
    pub fn configure(&self, settings: &str) -> Result<String> {
        let path = self.directory.path().join("node.toml");
        std::fs::write(&path, format!("version = 2\n{settings}"))
            .context("cannot write a config")?;
        self.nodes
            .iter()
            .flatten()
            .take(1)
            .try_for_each(|it| it.request(Command::Reload).map(drop))?;
        Ok(format!("--config={}", path.display()))
    }

    /// Waits until 1,000 more packets have been delivered.
    pub fn wait_for_delivery(&self) -> Result<()> {
        let goal = self.switch.lock().tracker.delivered + 1000;
        wait_for("traffic to flow", TIMEOUT, || Ok(self.switch.lock().tracker.delivered >= goal))
    }

    /// Stops the load, and waits until no packet is held or in flight. Returns the load, so that
    /// the caller can start it again.
    pub fn quiesce(&self) -> Result<Option<Load>> {
        let (load, mut before) = (self.switch.lock().load.take(), None);
        wait_for("the nodes to empty", TIMEOUT, || {
            // Each process empties its rings before it answers, so a stalled process cannot be
            // mistaken for an idle one.
            self.switch.lock().catch_up();
            let statuses = self.nodes.iter().flatten().map(|node| node.ask(Command::Status));
            let statuses = statuses.collect::<Result<Vec<_>>>()?;
            let held: u64 = statuses.iter().map(|it| it.held).sum();
            let received: u64 = statuses.iter().map(|it| it.received).sum();
            let in_transit =
                self.forwarder.as_ref().map(NodeProcess::forwarder_status).transpose()?;
            let mut switch = self.switch.lock();
            switch.catch_up();
            let now = Some((switch.tracker.delivered, received));
            Ok(std::mem::replace(&mut before, now) == now
                && held == 0
                && in_transit.is_none_or(|it| it.in_transit == 0))
        })?;
        Ok(load)
    }

    /// Checks that every packet that is sent while `work` runs is delivered. The load is limited,
    /// as by [`Fixture::limit_load`], and stays limited afterwards.
    pub fn losing_nothing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let missing = |fixture: &Self| {
            let load = fixture.quiesce()?;
            let missing = fixture.switch.lock().tracker.missing();
            fixture.limit_load();
            fixture.set_load(load);
            Ok(missing)
        };
        let (before, outcome) =
            (missing(self)?, self.wait_for_delivery().and_then(|()| work(self))?);
        let lost = missing(self)?.saturating_sub(before);
        ensure(lost == 0, format!("{lost} packets were lost, where none may be")).map(|()| outcome)
    }

    /// Stops the load for a moment, and checks that no node keeps a core busy meanwhile.
    pub fn check_idle(&self) -> Result<()> {
        let used =
            || self.nodes.iter().flatten().map(NodeProcess::cpu_time).collect::<Result<Vec<_>>>();
        let load = self.switch.lock().load.take();
        let sample = || {
            let (start, before) = (Instant::now(), used()?);
            sleep(IDLE_SAMPLE);
            let most = used()?.into_iter().zip(before).map(|(now, before)| now - before).max();
            Ok(most.unwrap_or_default().div_duration_f64(start.elapsed()))
        };
        // A stall of a virtual machine counts as processor time of whichever thread was running, so
        // a high sample is taken again.
        let share = sample().and_then(|it| if it < MAX_IDLE_LOAD { Ok(it) } else { sample() })?;
        self.set_load(load);
        ensure(
            share < MAX_IDLE_LOAD,
            format!("a node with nothing to do uses {:.0}% of a core", 100.0 * share),
        )
    }

    /// Adds the discards of the watched network stacks to the loss counts, and stops watching them.
    pub fn close_hosts(&mut self) -> Result<()> {
        for (reason, host, before) in std::mem::take(&mut self.hosts) {
            self.losses.count(reason, refused_by_host(&host)? - before);
        }
        Ok(())
    }

    /// Checks that traffic flows again, stops everything, and compares the missing packets with the
    /// counted losses.
    pub fn audit(mut self, variant: &'static str, outcome: Result<String>) -> Run {
        let recovery = outcome.and_then(|found| {
            self.set_behaviour(Behaviour::Deliver);
            self.wait_for_delivery()?;
            self.quiesce()?;
            self.check_idle().map(|()| found)
        });
        let closing = self.close();
        let mut switch = self.switch.lock();
        switch.catch_up();
        switch.lost().into_iter().for_each(|(reason, count)| self.losses.count(reason, count));
        self.losses.into_run(
            variant,
            &switch.tracker,
            recovery.and_then(|found| closing.map(|()| found)),
        )
    }

    fn close(&mut self) -> Result<()> {
        self.set_load(None);
        self.close_hosts()?;
        self.close_forwarder()?;
        let running =
            Vec::from_iter((0..self.nodes.len()).filter(|&index| self.nodes[index].is_some()));
        running.iter().try_for_each(|&index| self.node(index).signal(Signal::TERM))?;
        for index in running {
            let (code, _) = self.wait_for_exit(index)?;
            code.filter(|code| *code == 0)
                .ok_or_else(|| Error::new("a node failed as it stopped"))?;
        }
        Ok(())
    }
}
