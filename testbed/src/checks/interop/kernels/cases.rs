//! Defines the test cases for a node in a guest. In each case, every packet must come back in order
//! or be counted as lost. No case depends on how fast the guest is.
//!
//! Only `long-stall` and `refused` may lose packets. The node must warn if it has lost one, and not
//! otherwise. Only virtio-net can be stalled from outside the guest, so on other NICs the stall
//! cases make frames wait in a qdisc below a VLAN device.

use super::SWITCH_MAC;
use super::rig::Rig;
use super::traffic::Traffic;
use crate::guest::Nic;
use crate::live::Pair;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use spill_node::Status;
use spillway::{Error, Result};
use std::fmt;
use std::time::Duration;

/// The default number of frames in a node's transmit ring.
const TX_RING: usize = 1024;
const VLAN: u16 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(in crate::checks::interop) enum Case {
    /// A paused node takes in ten times as many packets as its transmit ring holds, and is resumed
    Backlog,
    /// Ten times as many packets as the transmit ring holds pass as fast as the guest can go
    Sustained,
    /// The NIC stops sending for a second while the node has a backlog
    Stall,
    /// The NIC stops sending for longer than --max-hold
    LongStall,
    /// The kernel refuses every packet that the node sends
    Refused,
    /// The node starts without a carrier, and loses the carrier again while it has a backlog
    Carrier,
    /// The node is started with two workers, and drains a backlog of sixteen flows
    TwoWorkers,
    /// The node holds a backlog on an active-backup bond, which gets its two members after the node
    /// starts and then fails over
    Bond,
    /// The node drains a backlog on a VLAN device
    Vlan,
    /// A routed, VLAN-tagged backlog of four transmit rings leaves as the node's markers are
    /// answered
    Echo,
    /// `spill-bench replay` sends ten times as many packets as a transmit ring holds, at top speed
    Replay,
}

#[derive(Serialize)]
pub(in crate::checks::interop) struct Finding {
    /// The test case.
    pub case: Case,
    /// The node's I/O mode.
    pub io: String,
    /// The node's workers.
    pub workers: usize,
    /// The packets sent.
    pub sent: usize,
    /// The packets that came back unchanged and in order.
    pub returned: usize,
    /// The packets that the node counted as lost, less those that it then sent late.
    pub counted: usize,
    /// The drops that the node reported from the interface's own counters.
    pub by_interface: usize,
    /// Whether it passed.
    pub passed: bool,
    /// Why it failed, if it did.
    pub failure: Option<String>,
}

/// The counts that a case took from the node's last status, or from the replay's report.
#[derive(Default)]
struct NodeCounts {
    io: String,
    workers: usize,
    counted: usize,
    /// Drops that only the interface has counted. They may have been the guest's own traffic.
    by_interface: usize,
}

impl Case {
    /// Runs the case. A case that fails is reported in the `Finding`; an error means that the guest
    /// can run no further case. `has_xdp` says whether AF_XDP is available.
    pub(super) fn run(self, rig: &mut Rig, has_xdp: bool) -> Result<Finding> {
        let mut counts = NodeCounts::default();
        let outcome = self.carry_out(rig, &mut counts).and_then(|()| {
            let NodeCounts { counted, by_interface, .. } = counts;
            rig.wait_for("every packet to come back or be counted", |rig| {
                Ok(rig.traffic.returned + rig.traffic.wrong + counted + by_interface
                    >= rig.traffic.sent)
            })?;
            let Traffic { sent, returned, wrong, .. } = rig.traffic;
            expect(
                wrong == 0,
                format!("{wrong} packets came back changed, twice or out of order"),
            )?;
            expect(returned + counted <= sent, "more were counted than went missing")?;
            let may_lose = matches!(self, Self::LongStall | Self::Refused);
            expect(may_lose || returned == sent, "packets were lost")?;
            let has_queues = self == Self::TwoWorkers && rig.nic != Nic::Virtio;
            expect(!has_queues || counts.workers == 2, "it did not get its two workers")?;
            expect(!has_xdp || counts.io.starts_with("xdp"), "it did not run on AF_XDP")
        });
        // The whole suite takes a long time, so a failure is also printed at once.
        if let Err(error) = &outcome {
            let Traffic { sent, returned, .. } = rig.traffic;
            let status = rig.status().map(|it| it.to_string()).unwrap_or_default();
            eprintln!("FAILED: {error}; {returned} of {sent} came back\n{status}");
        }
        let stopped = if self == Self::Replay { Ok(()) } else { rig.stop_node() };
        restore(rig)?;
        let failure = stopped.and(outcome).err().map(|error| error.cause().into());
        let (NodeCounts { io, workers, counted, by_interface }, Traffic { sent, returned, .. }) =
            (counts, &rig.traffic);
        Ok(Finding {
            case: self,
            io,
            workers,
            sent: *sent,
            returned: *returned,
            counted,
            by_interface,
            passed: failure.is_none(),
            failure,
        })
    }

    fn carry_out(self, rig: &mut Rig, counts: &mut NodeCounts) -> Result<()> {
        let is_on_vlan = matches!(self, Self::Vlan | Self::Refused | Self::Echo)
            || matches!(self, Self::Stall | Self::LongStall) && !rig.nic.has_back_pressure();
        let flows = if self == Self::TwoWorkers { 16 } else { 1 };
        rig.begin(Traffic::new(flows, rig.rdma_mtu, is_on_vlan.then_some(VLAN)));
        let mut flags = "--iface eth0 --pool 32MiB";
        if is_on_vlan {
            rig.guest.run(&format!("ip link add link eth0 name upper up type vlan id {VLAN}"))?;
            flags = "--iface upper --pool 32MiB";
        }
        match self {
            Self::Backlog => drain_backlog(rig, "--iface eth0 --pool 128MiB", 10 * TX_RING)?,
            Self::Sustained => rig.start_node(flags).and_then(|_| rig.stream(10 * TX_RING))?,
            Self::Stall | Self::LongStall => stall(rig, flags, self == Self::LongStall)?,
            Self::Refused => refuse(rig, flags)?,
            Self::Carrier => lose_carrier(rig, flags)?,
            Self::TwoWorkers => {
                drain_backlog(rig, "--iface eth0 --pool 64MiB --workers 2", 4 * TX_RING)?
            }
            Self::Bond => bond(rig)?,
            Self::Vlan => drain_backlog(rig, flags, 2 * TX_RING)?,
            Self::Echo => echo(rig)?,
            Self::Replay => return replay(rig, counts),
        }
        let status = wait_for_status(rig, "the node to empty", |it| {
            it.held == 0 && it.frames["sending"] == 0 && it.ports[0].sending == 0
        })?;
        let (port, io, workers) = (&status.ports[0], status.io.clone(), status.workers);
        let of_kernel = port.kernel_drops.iter().filter(|it| !it.0.starts_with("interface_"));
        let lost = of_kernel.chain(&status.dropped).map(|it| *it.1 as usize).sum::<usize>();
        let by_interface = port.interface_losses.values().sum::<u64>() as usize;
        *counts = NodeCounts { io, workers, counted: lost - port.sent_late as usize, by_interface };
        let lost = lost + by_interface;
        let is_warned = status.warnings.iter().any(|it| it.contains("have been lost"));
        expect(
            is_warned == (lost > 0),
            format!("{lost} were lost, and it warns of {:?}", status.warnings),
        )
    }
}

fn expect(condition: bool, otherwise: impl fmt::Display) -> Result<()> {
    condition.then_some(()).ok_or_else(|| Error::new(otherwise))
}

fn wait_for_status(
    rig: &mut Rig,
    what: &str,
    is_wanted: impl Fn(&Status) -> bool,
) -> Result<Status> {
    let mut status = Status::default();
    rig.wait_for(what, |rig| {
        // Each status request uses processor time in the guest, which the node needs.
        std::thread::sleep(Duration::from_millis(100));
        status = rig.status()?;
        Ok(is_wanted(&status))
    })
    .map(|()| status)
}

/// Undoes whatever a case has done to the guest's network.
fn restore(rig: &mut Rig) -> Result<()> {
    rig.guest.set_link(true)?;
    if rig.nic.has_back_pressure() {
        rig.set_stalled(false)?;
    }
    let (own, mtu) = (Pair::endpoints(false).1, rig.mtu);
    let undo = "ip link del upper; ip link del spare; tc qdisc del dev eth0 clsact; tc qdisc del dev eth0 root";
    rig.guest
        .run(&format!(
            "{undo}; ip link set eth0 mtu {mtu} up && ip address replace {own}/24 dev eth0"
        ))
        .map(drop)
}

fn hold_backlog(rig: &mut Rig, flags: &str, packets: usize) -> Result<()> {
    rig.start_node(flags)?;
    rig.guest.run("node pause")?;
    rig.fill(packets)
}

fn drain_backlog(rig: &mut Rig, flags: &str, packets: usize) -> Result<()> {
    hold_backlog(rig, flags, packets)?;
    rig.guest.run("node resume").map(drop)
}

fn stall(rig: &mut Rig, flags: &str, is_long: bool) -> Result<()> {
    hold_backlog(rig, flags, 2 * TX_RING)?;
    rig.set_stalled(true)?;
    rig.guest.run("node resume; sleep 1")?;
    wait_for_status(rig, "the transmit ring to fill", |it| {
        it.frames["sending"] >= 64 && it.held > 0
    })?;
    if is_long {
        rig.guest.run("sed -i s/10min/200ms/ /tmp/config; node reload")?;
        let is_noticed = |it: &Status| it.warnings.iter().any(|it| it.contains("send_timeout"));
        wait_for_status(rig, "a warning of send_timeout", is_noticed)?;
    }
    rig.set_stalled(false)
}

fn refuse(rig: &mut Rig, flags: &str) -> Result<()> {
    hold_backlog(rig, flags, 200)?;
    rig.guest.run(
        "tc qdisc add dev eth0 clsact
         tc filter add dev eth0 egress matchall action drop
         node resume",
    )?;
    wait_for_status(rig, "all 200 to count as send_failed", |it| it.dropped["send_failed"] == 200)
        .map(drop)
}

fn lose_carrier(rig: &mut Rig, flags: &str) -> Result<()> {
    let set_carrier = |rig: &mut Rig, is_up| {
        rig.guest.set_link(is_up)?;
        wait_for_status(rig, "the node to follow the carrier", |it| it.ports[0].carrier == is_up)
    };
    rig.guest.set_link(false)?;
    rig.guest.run("while grep -q 1 /sys/class/net/eth0/carrier; do sleep 0.1; done")?;
    rig.spawn_node(flags)?;
    let rate = set_carrier(rig, true)?.rate_bps;
    // virtio-net never knows its speed.
    let mbps: i64 = rig.guest.json("cat /sys/class/net/eth0/speed")?;
    expect(
        mbps < 0 || rate == mbps as u64 * 1_000_000,
        format!("it paces a link of {mbps} Mbit/s at {rate} bit/s"),
    )?;
    rig.guest.run("node pause")?;
    rig.fill(2 * TX_RING)?;
    set_carrier(rig, false)?;
    rig.guest.run("node resume")?;
    expect(rig.health()?.contains("no carrier"), "/healthz does not tell of the lost carrier")?;
    set_carrier(rig, true).map(drop)
}

/// The bond's second member is a veth that leads nowhere.
fn bond(rig: &mut Rig) -> Result<()> {
    let (own, mtu) = (Pair::endpoints(false).1, rig.mtu);
    rig.guest.run(&format!(
        "modprobe bonding max_bonds=0; modprobe veth
         ip link add upper mtu {mtu} up type bond mode active-backup miimon 100"
    ))?;
    rig.spawn_node("--iface upper --pool 128MiB")?;
    rig.guest.run(&format!(
        "ip address flush dev eth0; ip link set eth0 down; ip link set eth0 master upper
         until grep -q eth0 /sys/class/net/upper/bonding/active_slave; do sleep 0.1; done
         ip link add spare mtu {mtu} type veth peer far mtu {mtu}; ip link set spare master upper
         ip link set far up; ip address add {own}/24 dev upper"
    ))?;
    wait_for_status(rig, "a carrier", |it| it.ports[0].carrier)?;
    rig.guest.run("node pause")?;
    rig.fill(2 * TX_RING)?;
    // Fail over to the backup member and back, while the node holds its packets.
    rig.guest
        .run(
            "ip link set upper type bond active_slave spare
         ip link set upper type bond active_slave eth0
         node resume",
        )
        .map(drop)
}

/// The node is on the NIC, below the VLAN device, so that the driver runs its XDP program.
fn echo(rig: &mut Rig) -> Result<()> {
    drain_backlog(rig, "--iface eth0 --pool 64MiB --feedback auto", 4 * TX_RING)?;
    let status = wait_for_status(rig, "the backlog to leave", |it| it.held == 0)?;
    let echo = status.echo.unwrap_or_default();
    expect(echo.replies > 0 && echo.forged_replies == 0, format!("its markers failed:\n{echo}"))
}

fn replay(rig: &mut Rig, counts: &mut NodeCounts) -> Result<()> {
    #[derive(Deserialize)]
    struct Report {
        io: String,
        failed: usize,
    }
    let (packets, payload) = (10 * TX_RING, rig.rdma_mtu);
    rig.begin(Traffic::external(packets));
    let switch = Pair::endpoints(false).0;
    rig.guest.run(&format!(
        "spill-bench generate incast --hosts 1 -n {TX_RING} --mtu {payload} -w /tmp/capture
         until ping -c 1 -W 1 {switch}; do sleep 0.1; done"
    ))?;
    let Report { io, failed } = rig.guest.json(&format!(
        "spill-bench replay -i eth0 --dst-mac {SWITCH_MAC} --topspeed --loop 10 --renumber --json /tmp/capture 2>/tmp/log || cat /tmp/log"
    ))?;
    *counts = NodeCounts { io, workers: 1, counted: failed, by_interface: 0 };
    Ok(())
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}
