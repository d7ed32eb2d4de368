//! What a fault's script works with: cables, nodes, the load, and the books.

use super::books::{Books, Run, refused_by_host};
use super::routing::Routing;
use super::switch::{Cable, Conduct, Load, Switch};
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

pub(super) const PATIENCE: Duration = Duration::from_secs(20);
/// How long a fault lasts, unless its script says otherwise.
pub(super) const A_WHILE: Duration = Duration::from_millis(300);
pub(super) const MTU: usize = 1500;
/// Each script may override these. A node that lets all go at once must not overrun the lab's rings.
const DEFAULTS: [&str; 3] = ["--pool=16MiB", "--rate=100M", "--max-hold=30s"];
/// The share of a core beyond which a node with nothing to send counts as spinning.
const MAX_IDLE_LOAD: f64 = 0.3;
const IDLE_SAMPLE: Duration = Duration::from_millis(100);
/// Fewer packets than any receive ring holds, even with a burst on top.
const WINDOW: u64 = 700;

pub(super) struct Stage {
    pub lab: PathBuf,
    pub switch: Switch,
    /// Where the switch's ends of its cables are.
    pub home: Arc<Namespace>,
    pub nodes: Vec<Option<NodeProcess>>,
    pub forwarder: Option<NodeProcess>,
    /// The namespaces whose stacks get the load while nothing takes it: the reason to count it under,
    /// the namespace, and what it had refused before.
    hosts: Vec<(&'static str, Arc<Namespace>, u64)>,
    pub books: Books,
    /// Whatever else must last until the audit.
    pub props: Vec<Box<dyn Any>>,
    pub directory: TempDir,
    pub soak_for: Duration,
    pub routing: Routing,
}

/// A cable on the network 198.18.`number`.0, from .254 at its near end to .1 at its far one.
pub(super) struct Link {
    pub near: End,
    pub far: End,
    number: u8,
}

impl Link {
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
        let link = Self { near: end(near, "near", 254), far: end(far, "far", 1), number };
        veth::connect(&link.near, &link.far, MTU, queues).map(|()| link)
    }

    pub fn with_addresses(self) -> Result<Self> {
        self.near.add_address(self.address(254), 24)?;
        self.far.add_address(self.address(1), 24).map(|()| self)
    }

    pub fn address(&self, last: u8) -> Address {
        [198, 18, self.number, last].into()
    }

    /// A cable of the switch's that deflects to `destination`.
    pub fn toward(&self, destination: Address) -> Result<Cable> {
        let tunnel =
            Tunnel { kind: TunnelKind::Vxlan, id: 1, source: self.address(254), destination };
        Cable::new(&self.near, &self.far, Some(tunnel), true)
    }
}

/// With no IPv6, nothing but the load is on the cables to be counted.
pub(super) fn quiet_namespace() -> Result<Arc<Namespace>> {
    let namespace = Namespace::new()?;
    namespace.silence_ipv6().map(|()| Arc::new(namespace))
}

impl Stage {
    pub fn new(soak_for: Duration, routing: Routing) -> Result<Self> {
        Ok(Self {
            lab: this_program()?,
            switch: Switch::start(),
            home: quiet_namespace()?,
            nodes: Vec::new(),
            forwarder: None,
            hosts: Vec::new(),
            books: Books::default(),
            props: Vec::new(),
            directory: TempDir::with_prefix("spill-lab-").context("cannot make a directory")?,
            soak_for,
            routing,
        })
    }

    /// A namespace for a node.
    pub fn add_server(&mut self) -> Result<Arc<Namespace>> {
        let server = quiet_namespace()?;
        self.watch_host("no_node", &server).map(|()| server)
    }

    /// What the stack of `host` throws away from now on is counted under `reason`.
    pub fn watch_host(&mut self, reason: &'static str, host: &Arc<Namespace>) -> Result<()> {
        refused_by_host(host).map(|before| self.hosts.push((reason, Arc::clone(host), before)))
    }

    /// A cable from the switch to `server`, which the load goes down.
    pub fn add_link(&mut self, server: &Arc<Namespace>, number: u8) -> Result<Link> {
        let link = Link::new(&self.home, server, number)?.with_addresses()?;
        let cable = link.toward(link.address(1))?;
        self.switch.lock().cables.push(cable);
        Ok(link)
    }

    /// One cable, and no node yet.
    pub fn bare(&mut self) -> Result<Link> {
        let server = self.add_server()?;
        self.add_link(&server, 3)
    }

    /// One cable and one node, with the load flowing.
    pub fn simple(&mut self, flags: &[&str]) -> Result<Link> {
        let link = self.bare()?;
        self.start(0, &link.far, flags)?;
        self.load(Some(Load::default()));
        self.flows().map(|()| link)
    }

    /// Starts a node, behind a `wrapper` such as `prlimit` if that is not empty.
    pub fn launch(&self, wrapper: &[&str], end: &End, flags: &[&str]) -> Result<NodeProcess> {
        let name = |flag: &str| flag.split('=').next().map(String::from);
        let defaults =
            DEFAULTS.into_iter().filter(|it| flags.iter().all(|flag| name(flag) != name(it)));
        let arguments =
            ["run", "--json", "--iface", &end.name].into_iter().chain(flags.iter().copied());
        NodeProcess::launch_behind(
            wrapper,
            &self.lab,
            &end.namespace,
            &Vec::from_iter(arguments.chain(defaults)),
        )
    }

    pub fn start(&mut self, place: usize, end: &End, flags: &[&str]) -> Result<()> {
        let node = self.launch(&[], end, flags)?;
        self.nodes.resize_with(self.nodes.len().max(place + 1), || None);
        self.nodes[place] = Some(node);
        Ok(())
    }

    /// Checks that a node refuses to start, and says why and what to do.
    pub fn refusal(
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

    pub fn node(&self, place: usize) -> &NodeProcess {
        self.nodes[place].as_ref().expect("the script has started it")
    }

    pub fn status(&self, place: usize) -> Result<Status> {
        self.node(place).ask(Command::Status)
    }

    pub fn until(
        &self,
        place: usize,
        what: &str,
        is_so: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        wait_for(what, PATIENCE, || self.status(place).map(|status| is_so(&status)))?;
        self.status(place)
    }

    /// Waits for a node to end by itself. Returns its exit code and its last status.
    pub fn collect(&mut self, place: usize) -> Result<(Option<i32>, Status)> {
        let (exit, report) = self.nodes[place].take().expect("the script has started it").wait()?;
        let last = serde_json::from_str(&report)
            .context(format!("the node ended with {exit}, and no last status"))?;
        self.books.close_node(&last);
        Ok((exit.code(), last))
    }

    pub fn terminate(&mut self, place: usize) -> Result<Status> {
        self.node(place).signal(Signal::TERM)?;
        let (code, last) = self.collect(place)?;
        ensure(code == Some(0), format!("after SIGTERM the node exited with {code:?}"))
            .map(|()| last)
    }

    /// It may lose what it held when it was last asked, and what was sent from then until it was
    /// dead. Returns the first.
    pub fn kill(&mut self, place: usize) -> Result<u64> {
        let sent = self.switch.lock().handed_over();
        let status = self.status(place)?;
        self.nodes[place] = None;
        self.books.add_drops(&status);
        self.books.killed_at_most +=
            status.held + status.frames["sending"] + self.switch.lock().ledger.sent - sent;
        Ok(status.held)
    }

    pub fn load(&self, load: Option<Load>) {
        self.switch.lock().load = load;
    }

    pub fn behave(&self, conduct: Conduct) {
        self.switch.lock().conduct = conduct;
    }

    /// From now on the load waits while a window's worth more packets are missing than are now. No
    /// stall of a process can then overflow a ring or a pool.
    pub fn limit_load(&self) {
        let mut switch = self.switch.lock();
        switch.most_missing = Some(switch.ledger.missing() + WINDOW);
    }

    pub fn unlimit_load(&self) {
        self.switch.lock().most_missing = None;
    }

    /// Waits until the load has sent this many more packets.
    pub fn sends(&self, packets: u64) -> Result<()> {
        let goal = self.switch.lock().ledger.sent + packets;
        wait_for("the load", PATIENCE, || Ok(self.switch.lock().ledger.sent >= goal))
    }

    /// Writes the first node's config file, and has it reloaded if it runs. Returns the file's flag.
    pub fn configure(&self, settings: &str) -> Result<String> {
        let path = self.directory.path().join("node.toml");
        std::fs::write(&path, format!("version = 1\n{settings}"))
            .context("cannot write a config")?;
        self.nodes
            .iter()
            .flatten()
            .take(1)
            .try_for_each(|it| it.request(Command::Reload).map(drop))?;
        Ok(format!("--config={}", path.display()))
    }

    /// Waits for a good many more packets to be delivered.
    pub fn flows(&self) -> Result<()> {
        let goal = self.switch.lock().ledger.delivered + 1000;
        wait_for("traffic to flow", PATIENCE, || Ok(self.switch.lock().ledger.delivered >= goal))
    }

    /// Stops the load, and waits until nothing moves. Returns the load.
    pub fn rest(&self) -> Result<Option<Load>> {
        let (load, mut before) = (self.switch.lock().load.take(), None);
        wait_for("the nodes to empty", PATIENCE, || {
            // Each process empties its rings before it answers, so no stall can pass for rest.
            self.switch.lock().catch_up();
            let statuses = self.nodes.iter().flatten().map(|node| node.ask(Command::Status));
            let statuses = statuses.collect::<Result<Vec<_>>>()?;
            let held: u64 = statuses.iter().map(|it| it.held).sum();
            let received: u64 = statuses.iter().map(|it| it.received).sum();
            let in_transit =
                self.forwarder.as_ref().map(NodeProcess::forwarder_status).transpose()?;
            let mut switch = self.switch.lock();
            switch.catch_up();
            let now = Some((switch.ledger.delivered, received));
            Ok(std::mem::replace(&mut before, now) == now
                && held == 0
                && in_transit.is_none_or(|it| it.in_transit == 0))
        })?;
        Ok(load)
    }

    /// Checks that every packet that is sent while `work` runs is delivered. It limits the load.
    pub fn losing_nothing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let missing = |stage: &Self| {
            let load = stage.rest()?;
            let missing = stage.switch.lock().ledger.missing();
            stage.limit_load();
            stage.load(load);
            Ok(missing)
        };
        let (before, outcome) = (missing(self)?, self.flows().and_then(|()| work(self))?);
        let lost = missing(self)?.saturating_sub(before);
        ensure(lost == 0, format!("{lost} packets were lost, where none may be")).map(|()| outcome)
    }

    /// Checks that no node uses a core for nothing, with no load and as things stand.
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
        // A virtual machine's stall counts as the time of whichever thread was running.
        let share = sample().and_then(|it| if it < MAX_IDLE_LOAD { Ok(it) } else { sample() })?;
        self.load(load);
        ensure(
            share < MAX_IDLE_LOAD,
            format!("a node with nothing to do uses {:.0}% of a core", 100.0 * share),
        )
    }

    /// Books what the hosts' stacks have got, and looks at them no more.
    pub fn close_hosts(&mut self) -> Result<()> {
        for (reason, host, before) in std::mem::take(&mut self.hosts) {
            self.books.count(reason, refused_by_host(&host)? - before);
        }
        Ok(())
    }

    /// Checks that traffic flows again, stops everything, and settles the accounts.
    pub fn audit(mut self, variant: &'static str, outcome: Result<String>) -> Run {
        let recovery = outcome.and_then(|found| {
            self.behave(Conduct::Deliver);
            self.flows()?;
            self.rest()?;
            self.check_idle().map(|()| found)
        });
        let closing = self.close();
        let mut switch = self.switch.lock();
        switch.catch_up();
        switch.lost().into_iter().for_each(|(reason, count)| self.books.count(reason, count));
        self.books.judge(
            variant,
            &switch.ledger,
            recovery.and_then(|found| closing.map(|()| found)),
        )
    }

    fn close(&mut self) -> Result<()> {
        self.load(None);
        self.close_hosts()?;
        self.close_forwarder()?;
        let running =
            Vec::from_iter((0..self.nodes.len()).filter(|&place| self.nodes[place].is_some()));
        running.iter().try_for_each(|&place| self.node(place).signal(Signal::TERM))?;
        for place in running {
            let (code, _) = self.collect(place)?;
            code.filter(|code| *code == 0)
                .ok_or_else(|| Error::new("a node failed as it stopped"))?;
        }
        Ok(())
    }
}
