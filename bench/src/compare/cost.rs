//! Measures a running node's memory and idle CPU time, and how accurately it keeps its rate.

use super::Bench;
use super::results::Figure;
use super::wire::{self, Cable};
use spill_lab::NodeProcess;
use spill_node::Command;
use spillway::units::{Rate, Time};
use spillway::{Error, Result};
use std::time::Duration;
use std::{fs, thread};

const POOL: f64 = (1u64 << 30) as f64;
const POOL_FLAGS: [&str; 2] = ["--pool=1GiB", "--max-hold=60s"];
const MIB: f64 = (1 << 20) as f64;

/// Fills a pool from one of two RX queues. It does so at the largest RDMA MTU, and then at the
/// usual MTU of 1024, where the pool holds the most packets.
pub(super) fn memory(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for len in [4170, 1082] {
        let cable = Cable::new(bench, len, 2)?;
        let cores = format!("--cores={},{}", bench.cores[1], bench.cores[0]);
        let node = cable.node(&[&POOL_FLAGS[..], &[&cores]].concat())?;
        let status = wire::fill(&cable, &node, len, u64::MAX)?;
        if len == 4170 {
            let filled = 100.0 * status.frames["held"] as f64 / status.pool.frames as f64;
            figures
                .push(Figure::new("fill-from-one-queue", filled, "% of the pool").at_least(95.0));
            let bytes = 100.0 * (status.held * len as u64) as f64 / POOL;
            figures.push(Figure::new("packet-bytes", bytes, "% of the pool").at_least(85.0));
        }
        let kib = |key| read_number(&format!("/proc/{}/status", node.id()), key);
        let other = ((kib("VmHWM:")? + kib("HugetlbPages:")?) * 1024.0 - POOL) / MIB;
        let allowance = (0.03 * POOL / MIB + 32.0).floor();
        figures.push(Figure::new(format!("other-memory-{len}"), other, "MiB").at_most(allowance));
    }
    Ok(figures)
}

/// Measures the kernel memory that a node causes. The counters cover the whole machine, so other
/// activity adds noise.
pub(super) fn kernel_memory(bench: &Bench) -> Result<Vec<Figure>> {
    let used = || {
        let keys = ["VmallocUsed:", "SUnreclaim:", "PageTables:"];
        keys.into_iter().map(|key| read_number("/proc/meminfo", key)).sum::<Result<f64>>()
    };
    let of = |queues| {
        let cable = Cable::new(bench, 4170, queues)?;
        // The kernel frees an earlier node's memory a little after that node has gone.
        thread::sleep(Duration::from_secs(1));
        let (before, _node) = (used()?, cable.node(&POOL_FLAGS)?);
        let share = 100.0 * (used()? - before) * 1024.0 / POOL;
        Ok(Figure::new(format!("kernel-memory-{queues}"), share, "% of the pool").at_most(25.0))
    };
    [1, 16].into_iter().map(of).collect()
}

/// Measures the pacer's accuracy at rates from 10 Mbit/s up to 80% of what the port carries.
pub(super) fn pacing(bench: &Bench) -> Result<Vec<Figure>> {
    const LEN: usize = 1082;
    let most = wire::drain(bench, &[], LEN)? * LEN as f64 * 8.0 * 0.8;
    let of = |mbps: f64| {
        let (cable, rate) = (Cable::new(bench, LEN, 1)?, Rate::from_bps(mbps as u64 * 1_000_000));
        let node = cable.node(&[&POOL_FLAGS[..], &[&format!("--rate={}", rate.bps())]].concat())?;
        let held =
            wire::fill(&cable, &node, LEN, rate.bytes_in(Duration::from_secs(3)) / LEN as u64)?
                .held;
        node.ask(Command::Resume)?;
        let length = rate.time_for(held * LEN as u64).mul_f64(0.7).min(Duration::from_secs(2));
        let share = 100.0 * cable.arrival_rate(length)? * 8e6 * LEN as f64 / rate.bps() as f64;
        Ok(Figure::new(format!("paced-{}M", mbps as u64), share, "% of --rate")
            .at_least(98.0)
            .at_most(102.0))
    };
    [10.0, 100.0, 1000.0].into_iter().filter(|mbps| *mbps < most).chain([most]).map(of).collect()
}

pub(super) fn idle(bench: &Bench) -> Result<Vec<Figure>> {
    let cable = Cable::new(bench, 4170, 1)?;
    let node = cable.node(&["--feedback=bounce"])?;
    let (start, before) = (Time::now(), cpu_nanos(&node)?);
    thread::sleep(2 * bench.length);
    let share = 100.0 * (cpu_nanos(&node)? - before) / (Time::now() - start).as_nanos() as f64;
    Ok(vec![Figure::new("idle", share, "% of a core").at_most(2.0)])
}

fn cpu_nanos(node: &NodeProcess) -> Result<f64> {
    let threads = fs::read_dir(format!("/proc/{}/task", node.id())).into_iter().flatten().flatten();
    threads.map(|thread| read_number(&format!("{}/schedstat", thread.path().display()), "")).sum()
}

/// The first number on the line of `path` that starts with `key`.
fn read_number(path: &str, key: &str) -> Result<f64> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let number = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    number.ok_or_else(|| Error::new(format!("cannot read {key} in {path}")))
}
