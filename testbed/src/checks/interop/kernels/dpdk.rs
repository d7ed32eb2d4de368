//! Runs one node on DPDK in a guest, with two emulated PCI NICs of different makes behind an IOMMU.
//!
//! The guest's BIRD announces a served network through both taps to a router's BIRD. Their BGP hold
//! time is longer than any wait here, so only BFD, or a withdrawal, takes a route away.

use super::rig::Rig;
use super::traffic::Traffic;
use super::{NODE_MAC, SWITCH_MAC};
use crate::guest::{self, Accelerator, Guest, Image, Kernel, Nic};
use crate::live::memory_file::MemoryFile;
use crate::live::{End, KillOnDrop, output};
use serde::Serialize;
use spillway::{Context, Error, Result};
use std::path::{Path, PathBuf};
use std::process::Stdio;

pub(in crate::checks::interop) const STEPS: usize = 5;
const NICS: [Nic; 2] = [Nic::Virtio, Nic::Vmxnet3];
/// The packets that the node holds at once on each port: 21 MB, and several times any ring.
const BACKLOG: usize = 5000;
/// The served network is not the receivers'. They answer no ping while the lab waits for the guest's
/// console, for which the node would rightly withdraw it.
const FLAGS: &str = "--iface spill0 --iface spill1 --dpdk-device $A --dpdk-device $B \
    --pool 64MiB --feedback auto --serve 198.18.9.0/24 --worker-rate 10G";
const BIRD: &str = "log \"/tmp/bird.log\" all; protocol device {}
    protocol bfd { interface \"*\" { interval 500 ms; multiplier 6; }; }
    template bgp session { bfd on; hold time 240; graceful restart off; connect delay time 1;
      connect retry time 1; error wait time 1, 2; ipv4 { import all; export where source ~ [RTS_INHERIT]; }; }";

/// What a node on DPDK did on one kernel.
#[derive(Serialize)]
pub(in crate::checks::interop) struct DpdkTrial {
    /// The kernel's release.
    pub kernel: String,
    /// The packets that were sent to the node while it worked.
    pub sent: usize,
    /// Those that came back unchanged and in order.
    pub returned: usize,
    /// The packets that a NIC reported as missed while the node's process was stopped.
    pub missed: u64,
}

struct Site {
    rig: Rig,
    _router: KillOnDrop,
}

pub(in crate::checks::interop) fn run(
    kernel: &Kernel,
    accelerator: Accelerator,
    progress: &dyn Fn(&str),
) -> Result<DpdkTrial> {
    progress("starting");
    let mut guest = boot(kernel, accelerator)?;
    let release = guest.run("uname -r")?;
    let mut rig = Rig::new(guest, NICS[0])?;
    let second = End { name: "switch1".into(), mac: SWITCH_MAC, ..rig.switch.clone() };
    let _cable = rig.guest.cable_ends[1].connect_to(&second)?;
    second.add_address([198, 18, 4, 254].into(), 24)?;
    hand_nics_to_dpdk(&mut rig.guest)?;
    let config = MemoryFile::new(bird_config(true).as_bytes())?;
    let mut site = Site { _router: start_router(&rig.switch, &config)?, rig };
    site.try_all(release, progress).map_err(|error| {
        let said = site
            .rig
            .guest
            .run("timeout 20 spill-lab node status <>/tmp/lifeline; tail /tmp/log /tmp/bird.log");
        Error::new(format!("{error}\n{}", said.unwrap_or_default()))
    })
}

fn boot(kernel: &Kernel, accelerator: Accelerator) -> Result<Guest> {
    let missing = |what| Error::new(format!("{what} is missing")).fix("install bird2 and dpdk-dev");
    let (lab, bird) = (crate::live::this_program()?, guest::find("bird").ok_or(missing("bird"))?);
    let client = bird.with_file_name("birdcl");
    let drivers = dpdk_drivers().ok_or(missing("a driver of DPDK"))?;
    let by_path = drivers.iter().map(|it| (it.to_str().unwrap_or_default(), &**it));
    let files = Vec::from_iter(by_path.chain([
        ("spill-lab", &*lab),
        ("bird", &*bird),
        ("birdcl", &*client),
    ]));
    let nics = NICS.map(|nic| (nic, NODE_MAC));
    let image = Image::build(kernel, &files)?;
    let mut guest = Guest::start_with_iommu("node", &image, accelerator, &nics)?;
    guest.wait_until_ready().map(|()| guest)
}

/// The drivers that DPDK loads when it starts, which `ldd` does not list.
fn dpdk_drivers() -> Option<Vec<PathBuf>> {
    let mut folders = Path::new("/usr/lib/x86_64-linux-gnu/dpdk").read_dir().ok()?.flatten();
    let folder = folders.find(|it| it.file_name().to_string_lossy().starts_with("pmds-"))?;
    let version = folder.file_name().to_string_lossy().replace("pmds-", "");
    let file = |name| folder.path().join(format!("librte_{name}.so.{version}"));
    ["mempool_ring", "net_virtio", "net_vmxnet3"]
        .map(|it| Some(file(it)).filter(|it| it.exists()))
        .into_iter()
        .collect()
}

/// Does what each of the node's errors tells an operator to do, in turn.
fn hand_nics_to_dpdk(guest: &mut Guest) -> Result<()> {
    guest.run(
        "A=$(grep -l 0x1af4 /sys/bus/pci/devices/*/vendor | cut -d/ -f6)
         B=$(grep -l 0x15ad /sys/bus/pci/devices/*/vendor | cut -d/ -f6)
         echo 0 >/proc/sys/vm/nr_hugepages; ip link set eth0 up; modprobe tun
         chmod 755 /; mkdir /var; ln -s /run /var/run",
    )?;
    expect_refusal(guest, "--iface eth0 --io dpdk", "--dpdk-device 0000:")?;
    expect_refusal(guest, FLAGS, "--bind vfio-pci")?;
    guest.run(
        "modprobe vfio_iommu_type1 && modprobe vfio-pci
         for nic in $A $B; do cd /sys/bus/pci/devices/$nic; echo vfio-pci >driver_override; \\
           echo $nic >driver/unbind; echo $nic >/sys/bus/pci/drivers_probe; done; cd /",
    )?;
    expect_refusal(guest, FLAGS, "vm.nr_hugepages by 64 pages")?;
    // The kernel may reserve only some of the pages at a time.
    guest.run("P=/proc/sys/vm/nr_hugepages; until grep -qx 64 $P; do echo 64 >$P; done")?;
    expect_refusal(guest, &format!("{FLAGS} --workers 3"), "pass --workers 1")
}

fn expect_refusal(guest: &mut Guest, flags: &str, words: &str) -> Result<()> {
    guest.begin(&format!("timeout 100 spill-lab node run {flags} <>/tmp/lifeline"))?;
    match guest.finish()? {
        outcome if !outcome.succeeded && outcome.output.contains(words) => Ok(()),
        outcome => Err(Error::new(format!("`{flags}` did not give {words:?}: {}", outcome.output))),
    }
}

fn bird_config(is_router: bool) -> String {
    let (own, peer, own_as, peer_as, kernel) = match is_router {
        true => (254, 1, 65000, 65101, "kernel table 100; merge paths on; ipv4 { export all; };"),
        false => (1, 254, 65101, 65000, "kernel table 179; learn; ipv4 { import all; };"),
    };
    let session = |network| {
        format!(
            "protocol bgp from session {{ debug {{ states, events }}; local 198.18.{network}.{own} as {own_as}; \
             neighbor 198.18.{network}.{peer} as {peer_as}; }}"
        )
    };
    let parts = [format!("router id 198.18.3.{own};"), BIRD.into(), session(3), session(4)];
    format!("{} protocol kernel {{ {kernel} }}", parts.join(" ").replace('\n', " "))
}

fn start_router(switch: &End, config: &MemoryFile) -> Result<KillOnDrop> {
    // BIRD insists on a control socket, so it gets a folder that goes when it does.
    let script = "mount -t tmpfs none /tmp && exec bird -f -s /tmp/control -c \"$0\"";
    let mut command = guest::command("setpriv");
    command.args(["--pdeathsig", "KILL", "nsenter", &format!("--net={}", switch.namespace.path())]);
    command.args(["unshare", "--mount", "sh", "-c", script, &config.path()]).stdin(Stdio::null());
    command.spawn().map(KillOnDrop).context("cannot start BIRD")
}

impl Site {
    fn try_all(&mut self, kernel: String, progress: &dyn Fn(&str)) -> Result<DpdkTrial> {
        self.start_node()?;
        expect_refusal(&mut self.rig.guest, "--iface other --dpdk-device $A", "is in use")?;
        progress("a backlog on each port");
        self.rig.begin(Traffic::new(4, 4096, None));
        [0, 1].into_iter().try_for_each(|port| self.carry_backlog(port))?;
        let Traffic { sent, returned, .. } = self.rig.traffic;
        progress("a lost carrier");
        self.lose_carrier()?;
        progress("a process that hangs");
        let missed = self.hang()?;
        progress("SIGKILL under a backlog");
        self.kill().map(|()| DpdkTrial { kernel, sent, returned, missed })
    }

    /// Starts the node and BIRD, and waits for both routes. The node makes the first tap, and the second
    /// is made as the manual says.
    fn start_node(&mut self) -> Result<()> {
        self.rig.guest.run(&format!(
            "ip tuntap add spill1 mode tap; ip link set spill1 address {NODE_MAC} mtu 4400 up"
        ))?;
        self.rig.spawn_node(FLAGS)?;
        self.rig.guest.run(&format!(
            "ip address add 198.18.3.1/24 dev spill0; ip address add 198.18.4.1/24 dev spill1
             ip route add default nexthop via 198.18.3.254 nexthop via 198.18.4.254
             echo '{}' >/tmp/bird.conf; bird -s /tmp/bird.control -c /tmp/bird.conf",
            bird_config(false)
        ))?;
        self.wait_for_routes([true, true])
    }

    /// Waits until the router steers through these ports, and no others.
    fn wait_for_routes(&mut self, wanted: [bool; 2]) -> Result<()> {
        self.rig.wait_for(&format!("the routes by the two ports to be {wanted:?}"), |rig| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let list = || output(guest::command("ip").args(["route", "show", "table", "all"]));
            let routes = rig.switch.namespace.enter(list)?;
            Ok(["via 198.18.3.1", "via 198.18.4.1"].map(|it| routes.contains(it)) == wanted)
        })?;
        if wanted == [true; 2] { self.wait_for_bfd() } else { Ok(()) }
    }

    /// BGP comes up before BFD does, and BFD reports the loss only of a session that was up.
    fn wait_for_bfd(&mut self) -> Result<()> {
        self.rig.wait_for("both BFD sessions", |rig| {
            let sessions =
                rig.guest.run("birdcl -s /tmp/bird.control show bfd sessions; sleep 1")?;
            Ok(sessions.matches(" Up ").count() == 2)
        })
    }

    fn hold_backlog(&mut self, port: usize) -> Result<()> {
        self.rig.use_cable(port)?;
        self.rig.guest.run("node pause")?;
        self.rig.fill(BACKLOG)
    }

    fn carry_backlog(&mut self, port: usize) -> Result<()> {
        self.hold_backlog(port)?;
        let held = self.rig.status()?.held;
        self.rig.guest.run("node resume")?;
        let is_back = |it: &Traffic| it.returned + it.wrong >= it.sent;
        self.rig.wait_for("the backlog to come back", |rig| Ok(is_back(&rig.traffic)))?;
        let (status, wrong) = (self.rig.status()?, self.rig.traffic.wrong);
        let is_counted = status.frames.values().sum::<u64>() == status.pool.frames;
        match (held as usize, wrong, status.dropped_total()) {
            (BACKLOG, 0, 0) if is_counted && status.io == "dpdk" => Ok(()),
            _ => Err(Error::new(format!("it held {held}, and {wrong} came back wrong:\n{status}"))),
        }
    }

    fn lose_carrier(&mut self) -> Result<()> {
        [false, true].into_iter().try_for_each(|is_up| {
            self.rig.guest.set_link(is_up)?;
            self.rig.wait_for("the node to see its carrier change", |rig| {
                Ok(rig.status()?.ports[0].carrier == is_up)
            })?;
            self.wait_for_routes([is_up, true])
        })
    }

    /// Stops the process, overflows a ring meanwhile, and returns what the node then says it missed.
    fn hang(&mut self) -> Result<u64> {
        self.wait_for_routes([true, true])?;
        self.rig.guest.run("kill -STOP $!")?;
        self.rig.use_cable(1)?;
        self.rig.flood(BACKLOG);
        self.wait_for_routes([false, false])?;
        self.rig.guest.run("kill -CONT $!")?;
        self.rig.wait_for("the missed packets to be counted", |rig| {
            Ok(rig.status()?.ports[1].kernel_drops["rx_ring_full"] > 0)
        })?;
        Ok(self.rig.status()?.ports[1].kernel_drops["rx_ring_full"])
    }

    /// Kills a node that has a backlog, and checks that its routes go. They must return with the next
    /// node, and with no other command.
    fn kill(&mut self) -> Result<()> {
        self.wait_for_routes([true, true])?;
        self.rig.use_cable(0)?;
        self.rig.guest.run("node pause")?;
        self.rig.flood(BACKLOG / 5);
        self.rig.wait_for("a backlog", |rig| Ok(rig.status()?.held > 0))?;
        let left = self.rig.guest.run(
            "kill -KILL $!; wait $! || true
             pages() { grep 'HugePages_Free' /proc/meminfo | grep -v ' 64$'; }
             for i in $(seq 60); do pages >/dev/null && sleep 0.5; done; true
             pages; grep 1 /sys/class/net/spill[01]/carrier; find /run/dpdk -mindepth 1; true",
        )?;
        if !left.is_empty() {
            return Err(Error::new(format!("a node that was killed left {left}")));
        }
        self.wait_for_routes([false, false])?;
        self.rig.spawn_node(FLAGS)?;
        self.wait_for_routes([true, true])
    }
}
