//! Collects the results of `spill-lab interop`, checks them against Spillway's claims, and prints
//! them.

use super::Variant;
use super::hosts::Counters;
use super::kernels::{Trial, dpdk::DpdkTrial};
use super::recovery::Comparison;
use super::transfer::Transfer;
use crate::guest::Accelerator;
use crate::report::Table;
use serde::Serialize;
use std::fmt;

/// What `spill-lab interop --json` prints.
#[derive(Serialize)]
pub(super) struct Results {
    /// The version of this format.
    pub version: u32,
    /// How QEMU ran the guests.
    pub accelerator: Accelerator,
    /// The kernel release that the hosts and the router ran.
    pub kernel: Option<String>,
    /// The sums over each variant's transfers.
    pub runs: Vec<Run>,
    /// How Soft-RoCE and the lab's hosts recover from each fault.
    pub hosts: Vec<Comparison>,
    /// The results for each kernel, NIC and MTU.
    pub kernels: Vec<Trial>,
    /// For each kernel, what a node on DPDK did. A step that fails there ends the run.
    pub dpdk: Vec<DpdkTrial>,
    /// What could not be tried here, in sentences.
    pub skipped: Vec<String>,
    /// What went wrong, in sentences.
    pub failures: Vec<String>,
}

/// The sums over one variant's transfers.
#[derive(Serialize)]
pub(super) struct Run {
    /// The variant's name.
    variant: Variant,
    /// The packets that came to the node, deflected or routed.
    deflected: u64,
    #[serde(flatten)]
    counters: Counters,
    /// Whether every transfer completed.
    completed: bool,
    /// The data packets that the sender sent again.
    resent: u64,
    /// The packets that the switch or the node dropped for good.
    lost: u64,
    /// The reinjected packets that the switch deflected again.
    bounced: u64,
    /// Each transfer.
    transfers: Vec<Transfer>,
}

impl Run {
    pub fn new(variant: Variant, transfers: Vec<Transfer>) -> Self {
        let sum = |count: fn(&Transfer) -> u64| transfers.iter().map(count).sum();
        Self {
            variant,
            deflected: sum(|it| it.path.deflected),
            counters: transfers.iter().map(|it| it.counters).sum(),
            completed: transfers.iter().all(|it| it.completed),
            resent: sum(|it| it.resent),
            lost: sum(|it| it.path.lost),
            bounced: sum(|it| it.path.bounced),
            transfers,
        }
    }

    /// Describes the claim about this variant that does not hold, if there is one.
    fn unmet_claim(&self) -> Option<String> {
        let is_unharmed = self.counters == Counters::default();
        let text = match self.variant {
            Variant::Drop | Variant::StockDrop if is_unharmed => {
                "the burst did no harm, so there is nothing to compare with"
            }
            Variant::Drop | Variant::StockDrop => return None,
            _ if self.transfers.iter().any(|it| it.path.deflected == 0) => {
                "a transfer never reached the node"
            }
            Variant::StockEcho if self.resent > 0 => "the sender resent packets",
            Variant::Spill | Variant::StockEcho if !is_unharmed => {
                "the hosts saw packets lost, doubled or out of order"
            }
            Variant::StockSpill if self.bounced == 0 => "no packet bounced",
            _ => return None,
        };
        Some(format!("{}: {text}", self.variant))
    }

    fn faults(&self) -> impl Iterator<Item = String> {
        self.transfers.iter().flat_map(|it| {
            it.faults.iter().map(|fault| {
                format!("{}, {} at {}: {fault}", self.variant, <&str>::from(it.tool), it.rdma_mtu)
            })
        })
    }
}

impl Results {
    pub fn find_failures(&mut self) {
        let of_runs = self.runs.iter().flat_map(|run| run.faults().chain(run.unmet_claim()));
        let of_hosts = (self.hosts.iter().filter(|it| it.lab != it.soft_roce)).map(|it| {
            format!("with {}, the lab's hosts differ: {}", <&str>::from(it.fault), it.lab)
        });
        let of_kernels = self.kernels.iter().flat_map(Trial::failures);
        self.failures = of_runs.chain(of_hosts).chain(of_kernels).collect();
    }

    fn runs_table(&self) -> Table {
        let mut table = Table::new(
            2,
            [
                "variant",
                "transfer",
                "Mbit/s",
                "resent",
                "out of seq",
                "duplicate",
                "retries",
                "lost",
                "deflected",
                "bounced",
            ],
        );
        for run in &self.runs {
            for it in &run.transfers {
                let tunnel = it.path.tunnel.map(|name| format!(", {name}")).unwrap_or_default();
                let what = format!("{} {}{tunnel}", <&str>::from(it.tool), it.rdma_mtu);
                let goodput = it.goodput_mbps.map_or("-".into(), |rate| format!("{rate:.1}"));
                let counts = counts(
                    it.resent,
                    it.counters,
                    [it.path.lost, it.path.deflected, it.path.bounced],
                );
                table.add([run.variant.to_string(), what, goodput].into_iter().chain(counts));
            }
            let counts = counts(run.resent, run.counters, [run.lost, run.deflected, run.bounced]);
            table.add(
                [run.variant.to_string(), "ALL".into(), String::new()].into_iter().chain(counts),
            );
        }
        table
    }

    fn hosts_table(&self) -> Table {
        let mut table = Table::new(3, ["fault", "lab hosts", "what Soft-RoCE did"]);
        for it in &self.hosts {
            let verdict = if it.lab == it.soft_roce { "the same" } else { "DIFFER" };
            table.add([it.fault.into(), verdict, it.soft_roce.as_str()]);
        }
        table
    }

    fn kernels_table(&self) -> Table {
        let mut table =
            Table::new(6, ["node's kernel", "NIC", "MTU", "mode", "cases passed", "why no better"]);
        for it in &self.kernels {
            let passed = it.cases.iter().filter(|case| case.passed).count();
            let passed = format!("{passed} of {}", it.cases.len());
            let why = it.reasons.first().cloned().unwrap_or_default();
            table.add([
                it.kernel.clone(),
                it.nic.to_string(),
                it.mtu.to_string(),
                it.io.clone(),
                passed,
                why,
            ]);
        }
        table
    }
}

fn counts(resent: u64, hosts: Counters, path: [u64; 3]) -> impl Iterator<Item = String> {
    let hosts =
        [resent, hosts.out_of_seq_request, hosts.duplicate_request, hosts.completer_retry_err];
    hosts.into_iter().chain(path).map(|count| count.to_string())
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kernel) = &self.kernel {
            let how = if self.accelerator == Accelerator::Kvm { "on KVM" } else { "emulated" };
            writeln!(f, "Soft-RoCE on Linux {kernel}, {how}\n")?;
        }
        let tables = [self.runs_table(), self.hosts_table(), self.kernels_table()];
        tables
            .iter()
            .filter(|table| !table.is_empty())
            .try_for_each(|table| writeln!(f, "{table}"))?;
        for DpdkTrial { kernel, sent, returned, missed } in &self.dpdk {
            writeln!(
                f,
                "DPDK on {kernel}: {returned} of {sent} packets came back; {missed} were counted \
                 as missed while the node hung"
            )?;
        }
        self.skipped.iter().try_for_each(|text| writeln!(f, "skipped: {text}"))?;
        self.failures.iter().try_for_each(|text| writeln!(f, "FAILED: {text}"))?;
        if self.failures.is_empty() {
            writeln!(f, "ok: every check that ran passed")
        } else {
            Ok(())
        }
    }
}
