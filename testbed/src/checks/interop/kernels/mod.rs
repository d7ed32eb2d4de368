//! Runs the node inside a guest, to test it under load on other kernels and drivers.

mod cases;
pub(super) mod dpdk;
mod rig;
mod traffic;
mod tunnels;

pub(super) use cases::Case;
pub(crate) use tunnels::deflected;

use crate::guest::{Guest, Nic};
use crate::live::replay::Tally;
use cases::Finding;
use rig::Rig;
use serde::Serialize;
use spillway::Result;
use spillway::wire::Mac;

pub(crate) const NODE_MAC: Mac = Mac([2, 0, 0, 0, 3, 1]);
pub(crate) const SWITCH_MAC: Mac = Mac([2, 0, 0, 0, 3, 254]);
/// Each interface MTU, and the RDMA MTU that fits it under any tunnel.
pub(super) const MTUS: [(usize, usize); 2] = [(1500, 1024), (4200, 4096)];

/// The results for one kernel, with one NIC, at one MTU.
#[derive(Serialize)]
pub(super) struct Trial {
    /// The kernel's release.
    pub kernel: String,
    /// The emulated NIC.
    pub nic: Nic,
    /// Its driver.
    pub driver: String,
    /// Its MTU.
    pub mtu: usize,
    /// The node's I/O mode.
    pub io: String,
    /// The reasons that the node gave at its start for not using a faster I/O mode.
    pub reasons: Vec<String>,
    /// Whether the pool was in huge pages.
    pub huge_pages: bool,
    /// The counts from sending packets through the node in every kind of tunnel.
    #[serde(flatten)]
    pub tally: Tally,
    /// Whether each of the guest's own tunnel devices got the packet that was meant for it.
    pub own_tunnels_kept: bool,
    /// The outcome of each test case.
    pub cases: Vec<Finding>,
    /// Whether the guest ran to its end.
    pub completed: bool,
}

/// Runs a trial at each MTU. The guest must be ready, and its image must contain `spill-lab`.
/// `progress` is called before each step.
pub(super) fn run(
    guest: Guest,
    nic: Nic,
    cases: &[Case],
    progress: &dyn Fn(String),
    skipped: &mut Vec<String>,
) -> Result<Vec<Trial>> {
    let (mut rig, mut trials) = (Rig::new(guest, nic)?, Vec::new());
    for (mtu, rdma_mtu) in MTUS {
        rig.set_mtu(mtu, rdma_mtu)?;
        if rig.carries_full_frames()? {
            trials.push(trial(&mut rig, cases, progress)?);
        } else {
            let kernel = rig.guest.run("uname -r")?;
            skipped.push(format!("{nic} at MTU {mtu} on {kernel}, where even without a node a ping of that size gets no answer"));
        }
    }
    Ok(trials)
}

fn trial(rig: &mut Rig, cases: &[Case], progress: &dyn Fn(String)) -> Result<Trial> {
    let mtu = rig.mtu;
    progress(format!("MTU {mtu}, tunnels"));
    let banner = rig.start_node("--iface eth0 --pool 32MiB")?;
    let (tunnels, io) = (tunnels::run(rig)?, rig.status()?.io);
    rig.stop_node()?;
    let under_io =
        banner.lines().map(str::trim).skip_while(|line| !line.starts_with("io ")).skip(1);
    let reasons =
        Vec::from_iter(under_io.take_while(|line| !line.starts_with("pool ")).map(String::from));
    // Only a large MTU may keep the node from using AF_XDP, and the node must then give the MTU as
    // the reason.
    let kernel = rig.guest.run("uname -r")?;
    let is_mode_right = match mtu > 1500 {
        true => io.starts_with("xdp") || reasons.iter().any(|it| it.contains("MTU")),
        false if rig.nic.has_zero_copy(&kernel) => io == "xdp-native-zero-copy",
        false => io.starts_with("xdp"),
    };
    let run = |case: &Case| {
        progress(format!("MTU {mtu}, {case}"));
        case.run(rig, io.starts_with("xdp"))
    };
    let cases = cases.iter().map(run).collect::<Result<Vec<_>>>()?;
    Ok(Trial {
        kernel,
        nic: rig.nic,
        driver: rig.guest.run("basename $(readlink /sys/class/net/eth0/device/driver)")?,
        mtu,
        reasons,
        huge_pages: banner.contains("on huge pages"),
        completed: is_mode_right && tunnels.completed && cases.iter().all(|it| it.passed),
        io,
        tally: tunnels.tally,
        own_tunnels_kept: tunnels.own_tunnels_kept,
        cases,
    })
}

impl Trial {
    /// What went wrong, in sentences.
    pub fn failures(&self) -> Vec<String> {
        let of_cases = self
            .cases
            .iter()
            .filter_map(|it| Some(format!("{}: {}", it.case, it.failure.as_ref()?)));
        let mut failures = Vec::from_iter(of_cases);
        if failures.is_empty() && !self.completed {
            let Self { io, tally, own_tunnels_kept, .. } = self;
            failures.push(format!(
                "the mode, {io}, is not as expected, or a tunnelled packet went astray: {tally:?}, \
                 and own_tunnels_kept is {own_tunnels_kept}"
            ));
        }
        let Self { kernel, nic, mtu, .. } = self;
        failures.iter().map(|it| format!("on {kernel} with {nic} at MTU {mtu}, {it}")).collect()
    }
}
