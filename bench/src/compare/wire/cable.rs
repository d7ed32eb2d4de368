//! Sets up a veth pair, and starts the device under test at its far end.

use crate::compare::{Bench, frames, peers};
use spill_lab::{KillOnDrop, NodeProcess, Pair};
use spillway::host::pin_thread;
use spillway::units::Time;
use spillway::{Context, Error, Result};
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

const STARTUP: Duration = Duration::from_secs(30);

/// How `testpmd` is set up. A pilot run picks the best of these.
#[derive(Debug, Clone, Copy)]
pub(in crate::compare) struct Tuning {
    burst: u32,
    /// 0 turns off preferred busy polling.
    busy_budget: u32,
}

impl Tuning {
    pub const ALL: [Self; 4] = [
        Self { burst: 32, busy_budget: 0 },
        Self { burst: 64, busy_budget: 0 },
        Self { burst: 128, busy_budget: 0 },
        Self { burst: 64, busy_budget: 64 },
    ];
}

/// Which buffers `testpmd` sends from.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::compare) enum Buffers {
    /// The same few buffers, which stay in the processor's caches.
    Reused,
    /// Every buffer in turn of a pool as large as the node's.
    Cold,
}

/// The device under test, which sends frames back.
#[derive(Clone, Copy)]
pub(in crate::compare) enum Device<'a> {
    /// A node with these flags, besides those that [`Cable::node`] gives.
    Node(&'a [&'a str]),
    Testpmd(Tuning),
    Forwarder,
    Kernel,
}

/// A program at the far end. Dropping this ends it.
#[derive(Default)]
pub(super) struct Running {
    _node: Option<NodeProcess>,
    child: Option<KillOnDrop>,
}

pub(in crate::compare) struct Cable<'a> {
    pub pair: Pair,
    pub bench: &'a Bench,
}

impl<'a> Cable<'a> {
    /// A pair with the usual MTU for frames of `len`.
    pub fn new(bench: &'a Bench, len: usize, queues: u32) -> Result<Self> {
        Ok(Self { pair: Pair::new(if len <= 1514 { 1500 } else { 4400 }, queues)?, bench })
    }

    /// Starts a node on the second core. Unless `flags` say otherwise, it has no feedback, and a
    /// rate so high that its pacer never waits.
    pub fn node(&self, flags: &[&str]) -> Result<NodeProcess> {
        let cores = format!("--cores={}", self.bench.cores[1]);
        let is_given = |default: &&str| {
            flags.iter().any(|flag| flag.split('=').next() == default.split('=').next())
        };
        let defaults = ["--feedback=none", "--io=xdp", "--rate=1Tbit", &cores]
            .into_iter()
            .filter(|it| !is_given(it));
        NodeProcess::start(
            &self.bench.program,
            &self.pair.node,
            &Vec::from_iter(defaults.chain(flags.iter().copied())),
        )
    }

    pub(super) fn start(&self, device: Device<'_>) -> Result<Running> {
        let node = match device {
            Device::Node(flags) => Some(self.node(flags)?),
            Device::Testpmd(tuning) => {
                return self.testpmd(tuning, Buffers::Reused, &["--forward-mode=io"]);
            }
            Device::Forwarder => Some(self.forwarder()?),
            Device::Kernel => self.route().map(|()| None)?,
        };
        Ok(Running { _node: node, child: None })
    }

    /// Starts `testpmd`. It reads its standard input, and so exits when this process does.
    pub(super) fn testpmd(
        &self,
        Tuning { burst, busy_budget }: Tuning,
        buffers: Buffers,
        mode: &[&str],
    ) -> Result<Running> {
        let (core, log) = (self.bench.cores[1], self.bench.scratch.path().join("testpmd.log"));
        let mut command = peers::dpdk("dpdk-testpmd", self.bench, &format!("0@{core},1@{core}"));
        command.arg(format!(
            "--vdev=net_af_xdp0,iface={},busy_budget={busy_budget}",
            self.pair.node.name
        ));
        command.args(match buffers {
            Buffers::Reused => ["-m512", "--", "--total-num-mbufs=32768", "--mbcache=512"],
            Buffers::Cold => ["-m1400", "--", "--total-num-mbufs=262143", "--mbcache=0"],
        });
        command.arg("--port-topology=loop");
        command
            .arg(format!("--burst={burst}"))
            .args(mode)
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        let mut running =
            self.spawn(command.stderr(File::create(&log).context("cannot make a log")?))?;
        let deadline = Time::now() + STARTUP;
        while self.pair.node.with_interface(|it| Ok(it.xdp_program.is_none()))? {
            if Time::now() > deadline
                || running.child.as_mut().is_some_and(|it| !matches!(it.0.try_wait(), Ok(None)))
            {
                return Err(Error::new(fs::read_to_string(log).unwrap_or_default())
                    .within("dpdk-testpmd did not start"));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(running)
    }

    /// Starts a program at the far end, on the second core.
    pub(super) fn spawn(&self, command: &mut Command) -> Result<Running> {
        self.pair.node.namespace.enter(|| {
            pin_thread(self.bench.cores[1])?;
            let child = command
                .spawn()
                .context(format!("cannot run {}", command.get_program().display()))?;
            Ok(Running { _node: None, child: Some(KillOnDrop(child)) })
        })
    }

    /// Starts Spillway's forwarder as a router with one port.
    fn forwarder(&self) -> Result<NodeProcess> {
        let ((switch, node), path) =
            (Pair::endpoints(false), self.bench.scratch.path().join("forwarder.toml"));
        let config = format!(
            "version = 2
             port = [{{ iface = {:?}, addresses = [\"{node}/24\"], buffer = \"8MiB\" }}]
             route = [{{ prefix = {:?}, via = [\"{switch}\"] }}]",
            self.pair.node.name,
            frames::DESTINATIONS,
        );
        fs::write(&path, config).context("cannot write the forwarder's config")?;
        self.pair.node.namespace.enter(|| {
            pin_thread(self.bench.cores[1])?;
            NodeProcess::launch(
                &self.bench.program,
                &self.pair.node.namespace,
                &["forward", "--config", &path.to_string_lossy()],
            )
        })
    }

    /// Configures the kernel to route as `forwarder` does.
    fn route(&self) -> Result<()> {
        let end = &self.pair.node;
        end.add_route(frames::DESTINATIONS.parse()?, Pair::endpoints(false).0)?;
        end.namespace.enter(|| {
            let set = |name: String, value| {
                fs::write(format!("/proc/sys/net/ipv4/conf/{name}"), value)
                    .context(format!("cannot set {name}"))
            };
            let settings = [("forwarding", "1"), ("send_redirects", "0"), ("rp_filter", "0")];
            ["all", &end.name].iter().try_for_each(|on| {
                settings.iter().try_for_each(|(name, value)| set(format!("{on}/{name}"), value))
            })
        })
    }

    /// Waits until frames arrive at the near end, and returns their rate in millions a second.
    pub fn arrival_rate(&self, length: Duration) -> Result<f64> {
        let read = || self.pair.switch.with_interface(|it| Ok((it.rx_packets, Time::now())));
        let (deadline, (before, _)) = (Time::now() + STARTUP, read()?);
        while read()?.0 < before + 100 {
            if Time::now() > deadline {
                return Err(Error::new("the sender sent nothing"));
            }
            thread::sleep(Duration::from_millis(5));
        }
        let first = read()?;
        thread::sleep(length);
        let last = read()?;
        Ok((last.0 - first.0) as f64 / (last.1 - first.1).as_secs_f64() / 1e6)
    }
}
