//! A guest that runs a node, and the lab's end of the cable to it.

use super::SWITCH_MAC;
use super::traffic::Traffic;
use crate::guest::{self, Guest, Nic, Plug};
use crate::live::raw_port::RawPort;
use crate::live::{End, Namespace, Pair, output};
use spill_node::Status;
use spillway::port::PacketSocket;
use spillway::{Context, Error, Result};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long to wait for what must come. Emulation on a busy machine is slow.
const PATIENCE: Duration = Duration::from_secs(60);
/// The most packets that the guest has yet to take. The smallest ring, which is igb's, holds
/// 127 full ones, and QEMU drops what is beyond that without counting it.
const BURST: usize = 100;
/// How many frames from the guest can wait while the lab is busy with its console.
const RING: usize = 12288;
const METRICS_PORT: u16 = 9791;

pub(super) struct Rig {
    pub guest: Guest,
    pub nic: Nic,
    pub switch: End,
    pub mtu: usize,
    pub rdma_mtu: usize,
    pub traffic: Traffic,
    port: RawPort,
    _plug: Plug,
}

impl Rig {
    pub fn new(mut guest: Guest, nic: Nic) -> Result<Self> {
        let (switch_address, own) = Pair::endpoints(false);
        guest.run(&format!(
            "ip address add {own}/24 dev eth0
             ip link set lo up
             echo 24 > /proc/sys/vm/nr_hugepages
             mkfifo /tmp/lifeline"
        ))?;
        // `spill-lab node` lives while its input is open, and a FIFO that it also writes to always is.
        guest.run("node() { spill-lab node \"$@\" <>/tmp/lifeline; }")?;
        let namespace = Arc::new(Namespace::new()?);
        namespace.silence_ipv6()?;
        let switch = End { namespace, name: "switch0".into(), mac: SWITCH_MAC };
        let _plug = guest.jacks[0].wire_to(&switch)?;
        switch.add_address(switch_address, 24)?;
        // On the tap itself, since a veth can reorder what it is given on two cores.
        let port = RawPort::with_ring(&guest.jacks[0].tap, RING)?;
        let traffic = Traffic::new(1, 0, None);
        Ok(Self { guest, nic, switch, mtu: 0, rdma_mtu: 0, traffic, port, _plug })
    }

    pub fn set_mtu(&mut self, mtu: usize, rdma_mtu: usize) -> Result<()> {
        (self.mtu, self.rdma_mtu) = (mtu, rdma_mtu);
        self.guest.run(&format!("ip link set eth0 mtu {mtu} up")).map(drop)
    }

    /// Whether the emulated NIC works at this MTU at all.
    pub fn carries_full_frames(&mut self) -> Result<bool> {
        let (switch, size) = (Pair::endpoints(false).0, self.mtu - 28);
        self.guest.run(&format!("until ping -c 1 -W 1 {switch}; do sleep 0.1; done"))?;
        self.guest.begin(&format!(
            "ping -c 1 -W 5 -s {size} {switch} || ping -c 1 -W 5 -s {size} {switch}"
        ))?;
        self.guest.finish().map(|outcome| outcome.succeeded)
    }

    /// Starts a node whose config file, `/tmp/config`, gives it time for any stall of the machine.
    /// Returns what it has said.
    pub fn spawn_node(&mut self, flags: &str) -> Result<String> {
        self.guest.run(&format!(
            "printf 'version = 1\\nmax_hold = \"10min\"\\n' >/tmp/config; : >/tmp/log
             spill-lab node run --config /tmp/config --metrics 0.0.0.0:{METRICS_PORT} {flags} \\
               <>/tmp/lifeline >>/tmp/log 2>&1 &
             while kill -0 $! && ! grep -q ^ready /tmp/log; do sleep 0.1; done
             cat /tmp/log; grep -q ^ready /tmp/log"
        ))
    }

    /// The same, and waits until the link works, since a driver may reset it to take the program.
    pub fn start_node(&mut self, flags: &str) -> Result<String> {
        let banner = self.spawn_node(flags)?;
        self.wait_for("a carrier", |rig| Ok(rig.metric("spillway_healthy") == Some(1)))?;
        Ok(banner)
    }

    /// It fails if the node has ended by itself.
    pub fn stop_node(&mut self) -> Result<()> {
        self.guest.run("kill $!; wait $! || { tail -n 5 /tmp/log; false; }").map(drop)
    }

    pub fn status(&mut self) -> Result<Status> {
        self.guest.json("node status --json")
    }

    /// Forgets what has come so far.
    pub fn begin(&mut self, traffic: Traffic) {
        while self.port.receive(|_| {}) {}
        self.port.kernel_drops();
        self.traffic = traffic;
    }

    /// Sends `count` more packets to a node that holds them, no faster than it takes them in.
    pub fn fill(&mut self, count: usize) -> Result<()> {
        let total = self.traffic.sent + count;
        while self.traffic.sent < total {
            self.send_up_to((self.traffic.sent + BURST).min(total));
            self.wait_for("the node to receive all that was sent", |rig| {
                Ok(rig.metric("spillway_received_packets_total") >= Some(rig.traffic.sent))
            })?;
        }
        Ok(())
    }

    /// Sends `count` packets as fast as they come back.
    pub fn stream(&mut self, count: usize) -> Result<()> {
        self.wait_for("the packets under way to come back", |rig| {
            rig.send_up_to((rig.traffic.returned + BURST).min(count));
            Ok(rig.traffic.sent == count)
        })
    }

    fn send_up_to(&mut self, total: usize) {
        let Self { port, traffic, .. } = self;
        while traffic.sent < total || port.retry_in().is_some() {
            port.send(|frame| {
                (traffic.sent < total).then(|| *frame = traffic.next_frame()).is_some()
            });
        }
    }

    /// Checks what comes back until `is_done`. It gives up when next to nothing has come for long.
    pub fn wait_for(
        &mut self,
        what: &str,
        mut is_done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let (mut deadline, mut before) = (Instant::now() + PATIENCE, self.traffic.returned);
        loop {
            while self.port.receive(|frame| self.traffic.on_frame(frame)) {}
            let mut replies = std::mem::take(&mut self.traffic.replies).into_iter();
            self.port.send(|frame| replies.next().map(|reply| *frame = reply).is_some());
            if is_done(self)? {
                return Ok(());
            } else if self.traffic.returned >= before + BURST {
                (deadline, before) = (Instant::now() + PATIENCE, self.traffic.returned);
            } else if Instant::now() > deadline {
                return Err(Error::new(format!("waited in vain for {what}")));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// One of the node's metrics, if it answers. That is many times quicker than the console.
    fn metric(&self, name: &str) -> Option<usize> {
        let address = SocketAddr::new(Pair::endpoints(false).1.ip(), METRICS_PORT);
        let scrape = || {
            let (mut node, mut text) =
                (TcpStream::connect_timeout(&address, Duration::from_millis(300))?, String::new());
            node.set_read_timeout(Some(Duration::from_secs(5)))?;
            node.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
            node.read_to_string(&mut text).map(|_| text)
        };
        let text = self.switch.namespace.enter(|| scrape().context("no answer")).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    /// What the node says to a health check from inside the guest.
    pub fn health(&mut self) -> Result<String> {
        self.guest.run(&format!(
            "printf 'GET /healthz HTTP/1.1\\r\\n\\r\\n' | nc 127.0.0.1 {METRICS_PORT}"
        ))
    }

    /// Stops the guest's frames from leaving, or lets them go on. They wait, and none is lost.
    ///
    /// virtio-net is stopped from outside, so that its own ring fills. The other NICs cannot be, so
    /// their frames wait in a queueing discipline, which only those of a VLAN device pass through.
    pub fn set_stalled(&mut self, is_stalled: bool) -> Result<()> {
        let rate = if is_stalled { "rate 1kbit burst 5000" } else { "rate 10gbit burst 1mb" };
        let tc = |device: &str| {
            format!("qdisc replace dev {device} root handle 1: tbf {rate} limit 100mb")
        };
        // A changed discipline looks at its queue again only when another frame comes.
        if !self.nic.has_back_pressure() {
            let switch = Pair::endpoints(false).0;
            return self
                .guest
                .run(&format!("tc {}; echo | nc -w 1 {switch} 9 || true", tc("eth0")))
                .map(drop);
        }
        self.guest.jacks[0].lead().with_interface(|lead| {
            output(guest::command("tc").args(tc(&lead.name).split(' ')))?;
            PacketSocket::open(&lead)?.send(&[0; 60]).context("the lab's cable failed")
        })
    }
}
