//! Lists every benchmark with its target, and runs each kind of benchmark.

use super::engine::{DpdkPeer, Headers, Telemetry, Workload};
use super::memif::Loop;
use super::peers::Peer;
use super::results::{Comparison, Figure, Latency, Results, spread};
use super::wire::{self, Buffers, Device, Tuning};
use super::{Bench, Counted, cost, frames, memif};
use crate::latency::{Latencies, Percentiles};
use spillway::Result;
use std::cell::RefCell;
use std::process::Command;

/// The peers busy-poll, so a node that is compared with them does too.
const BUSY_POLL: &[&str] = &["--busy-poll"];

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// This variant and the next three hold a frame length in bytes. This one also has the node's
    /// flags.
    Roundtrip(usize, &'static [&'static str]),
    Drain(usize, Buffers),
    Replay(usize),
    Forward(usize),
    /// Routed frames through a whole node on DPDK.
    DpdkRoundtrip(Loop),
    DpdkBurst,
    Engine(Workload),
    Scheduler(Workload),
    /// Compares the first workload with the second. The string describes the second.
    Growth(Workload, Workload, &'static str),
    /// Compares a workload with this telemetry against the same workload with none.
    WithTelemetry(Workload, Telemetry),
    Figures(fn(&Bench) -> Result<Vec<Figure>>),
    Instructions(Counted),
    Latency,
}

pub(super) struct Benchmark {
    pub name: &'static str,
    kind: Kind,
    target: Option<f64>,
}

const fn entry(name: &'static str, kind: Kind, target: Option<f64>) -> Benchmark {
    Benchmark { name, kind, target }
}

const DEEP: Workload = Workload::DEEP;
const MANY: Workload = Workload { destinations: 10_000, flows: 100_000, ..DEEP };
const MANY_ROUTED: Workload = Workload { destinations: 10_000, flows: 100_000, ..Workload::ECHO };
const INCAST: Workload = Workload { destinations: 4, flows: 4096, ..DEEP };
const ONE_HOST: Workload = Workload::ONE_HOST;

pub(super) const ALL: [Benchmark; 44] = [
    entry(
        "dpdk-roundtrip-4170",
        Kind::DpdkRoundtrip(Loop { len: 4170, receivers: 16 }),
        Some(0.95),
    ),
    entry("dpdk-roundtrip-122", Kind::DpdkRoundtrip(Loop { len: 122, receivers: 16 }), Some(0.75)),
    entry("dpdk-one-host-4170", Kind::DpdkRoundtrip(Loop { len: 4170, receivers: 1 }), None),
    entry("dpdk-one-host-122", Kind::DpdkRoundtrip(Loop { len: 122, receivers: 1 }), None),
    entry("dpdk-burst", Kind::DpdkBurst, None),
    entry("roundtrip-122", Kind::Roundtrip(122, BUSY_POLL), Some(1.0)),
    entry("roundtrip-1082", Kind::Roundtrip(1082, BUSY_POLL), Some(1.0)),
    entry("roundtrip-122-default", Kind::Roundtrip(122, &[]), Some(1.0)),
    entry("roundtrip-1082-default", Kind::Roundtrip(1082, &[]), Some(1.0)),
    entry("drain-1082", Kind::Drain(1082, Buffers::Reused), Some(1.0)),
    entry("drain-1082-cold", Kind::Drain(1082, Buffers::Cold), None),
    entry("engine-deep", Kind::Engine(DEEP), Some(0.75)),
    entry("engine-credit", Kind::Engine(Workload::CREDIT), Some(0.75)),
    entry("engine-echo", Kind::Engine(Workload::ECHO), Some(1.0)),
    entry("engine-mixed", Kind::Engine(Workload::MIXED), None),
    entry("engine-deep-4k", Kind::Engine(Workload { on_huge_pages: false, ..DEEP }), None),
    entry("engine-hot", Kind::Engine(Workload::HOT), Some(0.25)),
    entry("scheduler", Kind::Scheduler(Workload::ECHO), Some(3.0)),
    entry("scheduler-many", Kind::Scheduler(MANY_ROUTED), Some(3.0)),
    entry("replay-122", Kind::Replay(122), Some(1.8)),
    entry("replay-1082", Kind::Replay(1082), Some(1.5)),
    entry("forward-122", Kind::Forward(122), None),
    entry("forward-1082", Kind::Forward(1082), None),
    entry("two-workers", Kind::Growth(Workload { workers: 2, ..DEEP }, DEEP, "one"), Some(1.7)),
    entry(
        "two-workers-echo",
        Kind::Growth(Workload { workers: 2, ..ONE_HOST }, ONE_HOST, "one"),
        Some(1.8),
    ),
    entry("many-flows", Kind::Growth(MANY, DEEP, "16 flows"), Some(0.5)),
    entry(
        "large-pool",
        Kind::Growth(
            Workload { depth: 1_000_000, ..DEEP },
            Workload { depth: 100_000, ..DEEP },
            "a tenth of it",
        ),
        Some(0.9),
    ),
    entry(
        "tagged",
        Kind::Growth(Workload { headers: Headers::Tagged, ..DEEP }, DEEP, "untagged"),
        Some(0.9),
    ),
    entry(
        "ipv6",
        Kind::Growth(Workload { headers: Headers::Ipv6, ..DEEP }, DEEP, "IPv4"),
        Some(0.9),
    ),
    entry("telemetry", Kind::WithTelemetry(DEEP, Telemetry::AlwaysOn), Some(0.97)),
    entry("telemetry-hot", Kind::WithTelemetry(Workload::HOT, Telemetry::AlwaysOn), Some(0.97)),
    entry("telemetry-incast", Kind::WithTelemetry(INCAST, Telemetry::AlwaysOn), Some(0.97)),
    entry("telemetry-many", Kind::WithTelemetry(MANY, Telemetry::AlwaysOn), Some(0.97)),
    entry("capture-one", Kind::WithTelemetry(DEEP, Telemetry::Capturing("198.19.0.1/32")), None),
    entry(
        "capture-all",
        Kind::WithTelemetry(DEEP, Telemetry::Capturing(frames::DESTINATIONS)),
        None,
    ),
    entry("instructions-deep", Kind::Instructions(Counted::Deep), None),
    entry("instructions-credit", Kind::Instructions(Counted::Credit), None),
    entry("instructions-echo", Kind::Instructions(Counted::Echo), None),
    entry("full-size", Kind::Figures(full_size), None),
    entry("memory", Kind::Figures(cost::memory), None),
    entry("kernel-memory", Kind::Figures(cost::kernel_memory), None),
    entry("pacing", Kind::Figures(cost::pacing), None),
    entry("idle", Kind::Figures(cost::idle), None),
    entry("latency", Kind::Latency, None),
];

impl Benchmark {
    pub fn peer(&self) -> Option<Peer> {
        match self.kind {
            Kind::Roundtrip(..) | Kind::Drain(..) | Kind::DpdkRoundtrip(_) => Some(Peer::Testpmd),
            Kind::Replay(_) => Some(Peer::Tcpreplay),
            Kind::Forward(_) => Some(Peer::Kernel),
            Kind::Engine(_) => Some(Peer::Mempool),
            Kind::Scheduler(_) => Some(Peer::Scheduler),
            Kind::Instructions(_) => Some(Peer::Valgrind),
            Kind::Growth(..)
            | Kind::WithTelemetry(..)
            | Kind::Figures(_)
            | Kind::DpdkBurst
            | Kind::Latency => None,
        }
    }

    pub fn needs_dpdk(&self) -> bool {
        matches!(self.kind, Kind::DpdkRoundtrip(_) | Kind::DpdkBurst)
    }

    pub fn run(&self, bench: &Bench, results: &mut Results) -> Result<()> {
        let pairs = match self.kind {
            Kind::Roundtrip(len, flags) => {
                let ours = || wire::roundtrip(bench, Device::Node(flags), len);
                bench.pairs(ours, &Tuning::ALL, |tuning| {
                    wire::roundtrip(bench, Device::Testpmd(tuning), len)
                })
            }
            Kind::DpdkRoundtrip(frames) => {
                dpdk_roundtrip(bench, self.name, frames, &mut results.figures)
            }
            Kind::DpdkBurst => return memif::burst(bench).map(|it| results.figures.extend(it)),
            Kind::Drain(len, buffers) => bench.pairs(
                || wire::drain(bench, BUSY_POLL, len),
                &Tuning::ALL,
                |tuning| wire::txonly(bench, tuning, buffers, len),
            ),
            Kind::Replay(len) => {
                let ours = || {
                    let mut command = Command::new(&bench.program);
                    command.arg("replay");
                    wire::replay(bench, command, len)
                };
                bench.pairs(ours, &[()], |()| wire::replay(bench, Command::new("tcpreplay"), len))
            }
            Kind::Forward(len) => bench.pairs(
                || wire::roundtrip(bench, Device::Forwarder, len),
                &[Device::Kernel],
                |it| wire::roundtrip(bench, it, len),
            ),
            Kind::Engine(workload) => {
                if workload.headers == Headers::Mixed {
                    results.figures.push(workload.longest_step(bench)?);
                }
                let peer = DpdkPeer::mempool(bench)?;
                bench.pairs(
                    || workload.run(bench),
                    &[32, 64],
                    |burst| peer.run(bench, workload, burst, &[]),
                )
            }
            Kind::Scheduler(workload) => {
                let (peer, Workload { destinations, flows, .. }) =
                    (DpdkPeer::scheduler(bench)?, workload);
                bench.pairs(
                    || workload.run(bench),
                    &[32, 64, 256],
                    |burst| peer.run(bench, workload, burst, &[destinations, flows]),
                )
            }
            Kind::Growth(workload, base, against) => {
                let pairs = bench.pairs(|| workload.run(bench), &[base], |base| base.run(bench))?;
                results.growth.push(Comparison::new(
                    self.name,
                    against.into(),
                    self.target,
                    &pairs,
                ));
                return Ok(());
            }
            Kind::WithTelemetry(workload, telemetry) => {
                let pairs = telemetry.pairs(workload, bench)?;
                results.growth.push(Comparison::new(self.name, "none".into(), self.target, &pairs));
                return Ok(());
            }
            Kind::Figures(measure) => return measure(bench).map(|it| results.figures.extend(it)),
            Kind::Instructions(counted) => {
                return counted.figure(bench).map(|it| results.figures.push(it));
            }
            Kind::Latency => return latency(bench).map(|it| results.latency = it),
        };
        let peer = self.peer().map_or("", Peer::name);
        results.results.push(Comparison::new(self.name, peer.into(), self.target, &pairs?));
        Ok(())
    }
}

/// The link's copying limits both sides, so this also gives the node's own time for a packet.
fn dpdk_roundtrip(
    bench: &Bench,
    name: &str,
    frames: Loop,
    figures: &mut Vec<Figure>,
) -> Result<Vec<[f64; 2]>> {
    let times = RefCell::new(Vec::new());
    let ours = || {
        let (rate, nanos) = memif::node_roundtrip(bench, frames)?;
        times.borrow_mut().extend(nanos.map(|it| it as f64));
        Ok(rate)
    };
    let pairs =
        bench.pairs(ours, &memif::BURSTS, |it| memif::testpmd_roundtrip(bench, frames, it))?;
    let time = Some(times.take()).filter(|it| !it.is_empty()).map(|it| spread(it.into_iter()).0);
    figures.extend(time.map(|it| Figure::new(format!("{name}-packet-time"), it, "ns")));
    Ok(pairs)
}

/// Measures Spillway alone with 4,170-byte frames, which no peer can handle on AF_XDP.
fn full_size(bench: &Bench) -> Result<Vec<Figure>> {
    let median = |name, run: &dyn Fn() -> Result<f64>| {
        let rates = (0..bench.pairs).map(|_| run()).collect::<Result<Vec<_>>>()?;
        Ok(Figure::new(name, spread(rates.into_iter()).0, "Mpps"))
    };
    Ok(vec![
        median("roundtrip-4170", &|| wire::roundtrip(bench, Device::Node(BUSY_POLL), 4170))?,
        median("drain-4170", &|| wire::drain(bench, BUSY_POLL, 4170))?,
    ])
}

fn latency(bench: &Bench) -> Result<Vec<Latency>> {
    let mut devices = vec![
        ("cable", None),
        ("node", Some(Device::Node(&[]))),
        ("node --busy-poll", Some(Device::Node(BUSY_POLL))),
    ];
    devices.extend(
        Peer::Testpmd
            .missing()
            .is_none()
            .then_some(("dpdk-testpmd", Some(Device::Testpmd(Tuning::ALL[0])))),
    );
    let mut times = vec![Latencies::default(); devices.len()];
    for _ in 0..bench.pairs {
        devices
            .iter()
            .zip(&mut times)
            .try_for_each(|((_, device), into)| wire::latency(bench, *device, 1082, into))?;
    }
    let cable = 2.0 * times[0].percentiles().p50;
    let added = |(&(name, _), times): (&(_, _), &Latencies)| {
        let Percentiles { p50, p99, p999, max } = times.percentiles();
        let [p50, p99, p999, max] = [p50, p99, p999, max].map(|micros| micros - cable);
        Latency { name, added_us: Percentiles { p50, p99, p999, max } }
    };
    Ok(devices.iter().zip(&times).skip(1).map(added).collect())
}
