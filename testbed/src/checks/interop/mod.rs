//! `spill-lab interop` tests Spillway against software that is not its own: Soft-RoCE hosts, a
//! stock Linux router, and Debian's kernels.

mod burst;
mod forwarded;
mod hosts;
mod kernels;
mod layout;
mod recovery;
mod results;
mod stock;
mod tool;
mod transfer;
mod watch;

pub(crate) use kernels::{NODE_MAC, SWITCH_MAC, deflected};

use crate::guest::{self, Accelerator, Guest, GuestFlags, Image, Kernel, Nic, Source};
use crate::live::privilege;
use crate::report::Progress;
use clap::{Args, ValueEnum};
use hosts::Hosts;
use layout::Device;
use recovery::{Comparison, Fault};
use results::{Results, Run};
use serde::Serialize;
use spillway::port::dpdk;
use spillway::{Error, Result};
use std::fmt;
use std::path::PathBuf;
use stock::Router;
use tool::Tool;
use transfer::TransferCase;

const SERIES: [&str; 2] = ["6.1", "6.12"];

#[derive(Args)]
pub(crate) struct Flags {
    /// Run only this variant; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    variant: Vec<Variant>,
    /// Run two transfers of each variant instead of eight. Without --variant, also run only the
    /// variants drop and spill
    #[arg(long)]
    short: bool,
    /// A kernel series that apt has, or a linux-image .deb; may be repeated. The node runs on each
    /// kernel, and the hosts and the router run on the first [default: 6.1, 6.12, and the newest
    /// that apt has]
    #[arg(long, value_name = "SERIES|FILE")]
    kernel: Vec<Source>,
    /// In the variant `kernels`, test only this NIC; may be repeated [default: all that QEMU has]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    nic: Vec<Nic>,
    /// In the variant `kernels`, run only this case; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    case: Vec<kernels::Case>,
    #[command(flatten)]
    guests: GuestFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Variant {
    /// Soft-RoCE through the forwarder, with no node
    Drop,
    /// Soft-RoCE through the forwarder, with a node in credit mode
    Spill,
    /// Soft-RoCE through a stock Linux router, with no node
    StockDrop,
    /// The router mirrors the packets that it drops to a node
    StockSpill,
    /// The router only routes the class through a node in echo mode, which pings the receiver
    StockEcho,
    /// Compare the lab's hosts with Soft-RoCE under the same losses
    Hosts,
    /// Run the node inside guests, on each kernel and NIC
    Kernels,
    /// Run a node on DPDK in a guest, on each kernel, with two PCI NICs and BIRD
    Dpdk,
}

impl Variant {
    fn is_stock(self) -> bool {
        matches!(self, Self::StockDrop | Self::StockSpill | Self::StockEcho)
    }

    fn has_transfers(self) -> bool {
        !matches!(self, Self::Hosts | Self::Kernels | Self::Dpdk)
    }

    fn is_on_each_kernel(&self) -> bool {
        matches!(self, Self::Kernels | Self::Dpdk)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl Flags {
    fn variants(&self) -> Vec<Variant> {
        let is_wanted = |variant: &Variant| match self.variant[..] {
            [] if *variant == Variant::Dpdk && !dpdk::IS_LINKED => false,
            [] => !self.short || matches!(variant, Variant::Drop | Variant::Spill),
            _ => self.variant.contains(variant),
        };
        Variant::value_variants().iter().copied().filter(is_wanted).collect()
    }

    fn cases(&self) -> Vec<TransferCase> {
        match self.short {
            true => vec![(Tool::Write, 4096), (Tool::Verify, 1024)],
            false => Tool::ALL.into_iter().flat_map(|tool| [(tool, 1024), (tool, 4096)]).collect(),
        }
    }

    /// The wanted NICs that QEMU has. A missing NIC is an error if `--nic` names it, and is skipped
    /// otherwise.
    fn nics(&self, skipped: &mut Vec<String>) -> Result<Vec<Nic>> {
        let wanted = if self.nic.is_empty() { Nic::value_variants() } else { &self.nic };
        let (present, missing): (Vec<Nic>, _) = wanted.iter().partition(|nic| nic.is_in_qemu());
        for nic in missing {
            let cause = format!("this QEMU has no {nic}");
            if !self.nic.is_empty() {
                return Err(
                    Error::new(cause).fix("install QEMU 8.0 or later, as from Debian's backports")
                );
            }
            skipped.push(cause);
        }
        Ok(present)
    }

    /// The cases for the node in a guest, and the path of `spill-bench` if it is beside this
    /// program.
    fn node_cases(
        &self,
        skipped: &mut Vec<String>,
    ) -> Result<(Vec<kernels::Case>, Option<PathBuf>)> {
        let mut cases =
            if self.case.is_empty() { kernels::Case::value_variants() } else { &self.case }
                .to_vec();
        let bench = Some(crate::live::this_program()?.with_file_name("spill-bench"))
            .filter(|it| it.is_file());
        if bench.is_none() && cases.contains(&kernels::Case::Replay) {
            skipped.push("replay, since spill-bench is not beside this program".into());
            cases.retain(|case| *case != kernels::Case::Replay);
        }
        Ok((cases, bench))
    }

    /// The kernels that are needed and available. A missing kernel is an error if `--kernel` names
    /// it, and is skipped otherwise.
    fn kernels(&self, skipped: &mut Vec<String>) -> Result<Vec<Kernel>> {
        const FIX: &str = "run `sudo apt-get update`, or pass --kernel with a linux-image .deb";
        let newest = guest::newest_series()?.filter(|it| !SERIES.contains(&&**it));
        let defaults =
            Vec::from_iter(SERIES.map(String::from).into_iter().chain(newest).map(Source::Series));
        let (cache, mut kernels) = (self.guests.cache(), Vec::new());
        for source in if self.kernel.is_empty() { &defaults[..] } else { &self.kernel[..] } {
            let missing = format!("apt knows no Debian kernel of the series {source}");
            match Kernel::get(source, &cache, &|doing| eprintln!("{doing}"))? {
                Some(kernel) => kernels.push(kernel),
                None if self.kernel.is_empty() => skipped.push(missing),
                None => return Err(Error::new(missing).fix(FIX)),
            }
            if !kernels.is_empty() && !self.variants().iter().any(Variant::is_on_each_kernel) {
                break;
            }
        }
        if kernels.is_empty() {
            Err(Error::new(skipped.join(", and ")).fix(FIX))
        } else {
            Ok(kernels)
        }
    }
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    guest::check_installed()?;
    if flags.variant.contains(&Variant::Dpdk) {
        dpdk::check_linked()?;
    }
    let mut skipped = Vec::new();
    let kernels = flags.kernels(&mut skipped)?;
    privilege::leave_host_network()?;

    let accelerator = flags.guests.accelerator();
    if accelerator == Accelerator::Kvm && Accelerator::best() != accelerator {
        eprintln!(
            "note: there is no usable /dev/kvm with VMX or SVM here, so guests may never boot"
        );
    }
    let (runs, hosts, trials, failures) = Default::default();
    let mut results = Results {
        version: 1,
        accelerator,
        kernel: None,
        runs,
        hosts,
        kernels: trials,
        dpdk: Vec::new(),
        skipped,
        failures,
    };
    measure(flags, &kernels, &mut results)?;
    results.find_failures();
    spillway::report(&results, flags.json)?;
    match results.failures.first() {
        Some(failure) => Err(Error::new(failure).within("not every check passed")),
        None => Ok(()),
    }
}

fn measure(flags: &Flags, kernels: &[Kernel], results: &mut Results) -> Result<()> {
    let (variants, cases) = (flags.variants(), flags.cases());
    let (nics, (node_cases, bench)) = match variants.contains(&Variant::Kernels) {
        true => (flags.nics(&mut results.skipped)?, flags.node_cases(&mut results.skipped)?),
        false => Default::default(),
    };
    let steps = |variant: &Variant| match variant {
        Variant::Hosts => Fault::ALL.len(),
        Variant::Kernels => {
            kernels.len() * nics.len() * kernels::MTUS.len() * (1 + node_cases.len())
        }
        Variant::Dpdk => kernels.len() * kernels::dpdk::STEPS,
        _ => cases.len(),
    };
    let needs_hosts = !variants.iter().all(Variant::is_on_each_kernel);
    let progress =
        Progress::new(usize::from(needs_hosts) + variants.iter().map(steps).sum::<usize>());
    if needs_hosts {
        progress.step("booting the guests");
        let (mut hosts, mut router) =
            boot(&kernels[0], results.accelerator, variants.iter().any(|it| it.is_stock()))?;
        results.kernel = Some(hosts.remote.run("uname -r")?);
        for &variant in variants.iter().filter(|variant| variant.has_transfers()) {
            let transfers = cases.iter().enumerate().map(|(number, &case)| {
                progress.step(format!(
                    "{variant}: {} at RDMA MTU {}",
                    <&str>::from(case.0),
                    case.1
                ));
                match router.as_mut().filter(|_| variant.is_stock()) {
                    Some(router) => stock::run(&mut hosts, router, variant, number, case),
                    None => forwarded::run(&mut hosts, &variant.to_string(), case),
                }
            });
            results.runs.push(Run::new(variant, transfers.collect::<Result<_>>()?));
        }
        for fault in Fault::ALL.into_iter().filter(|_| variants.contains(&Variant::Hosts)) {
            progress.step(format!("hosts: {}", <&str>::from(fault)));
            results.hosts.push(Comparison::run(&mut hosts, fault)?);
        }
    }
    for kernel in kernels.iter().filter(|_| variants.contains(&Variant::Kernels)) {
        let lab = crate::live::this_program()?;
        let bench = bench.iter().map(|file| ("spill-bench", &**file));
        let image = Image::build(kernel, &Vec::from_iter(bench.chain([("spill-lab", &*lab)])))?;
        for &nic in &nics {
            let mut guest =
                Guest::start_with("node", &image, results.accelerator, &[NODE_MAC], nic)?;
            guest.wait_until_ready()?;
            let step =
                |doing| progress.step(format!("kernels: {} with {nic}, {doing}", kernel.source));
            let trials = kernels::run(guest, nic, &node_cases, &step, &mut results.skipped)?;
            results.kernels.extend(trials);
        }
    }
    for kernel in kernels.iter().filter(|_| variants.contains(&Variant::Dpdk)) {
        let step = |doing: &str| progress.step(format!("dpdk: {}, {doing}", kernel.source));
        results.dpdk.push(kernels::dpdk::run(kernel, results.accelerator, &step)?);
    }
    Ok(())
}

/// Boots the guests in parallel.
fn boot(
    kernel: &Kernel,
    accelerator: Accelerator,
    with_router: bool,
) -> Result<(Hosts, Option<Router>)> {
    let image = Image::build(kernel, &[])?;
    let start = |name, macs: &[_]| Guest::start(name, &image, accelerator, macs);
    let mut remote = start("remote", &[Device::Remote.mac()])?;
    let mut receiver = start("receiver", &[Device::Receiver.mac()])?;
    let mut router =
        with_router.then(|| start("router", &Device::ALL.map(Device::gateway_mac))).transpose()?;
    [&mut remote, &mut receiver]
        .into_iter()
        .chain(&mut router)
        .try_for_each(Guest::wait_until_ready)?;
    Ok((Hosts::set_up(remote, receiver)?, router.map(Router::set_up).transpose()?))
}
