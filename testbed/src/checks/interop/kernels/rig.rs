//! Controls a guest that runs a node, and the lab's end of the cable to that guest.

use super::SWITCH_MAC;
use super::traffic::Traffic;
use crate::guest::{self, BridgePort, Guest, Nic};
use crate::live::raw_port::RawPort;
use crate::live::{End, Namespace, Pair, output};
use spill_node::Status;
use spillway::port::PacketSocket;
use spillway::{Context, Error, Result};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long to wait for an expected event. Emulation on a busy machine is slow.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The most packets that may be sent and not yet taken in by the guest. The smallest receive ring,
/// which is igb's, holds 127 full packets, and QEMU drops any more without counting them.
const BURST: usize = 100;
/// How many frames from the guest can wait while the lab is busy with the guest's console.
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
    _bridge_port: BridgePort,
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
        // `spill-lab node` exits when its standard input closes. A FIFO that it opens for both
        // reading and writing never closes.
        guest.run("node() { spill-lab node \"$@\" <>/tmp/lifeline; }")?;
        let namespace = Arc::new(Namespace::new()?);
        namespace.disable_ipv6()?;
        let switch = End { namespace, name: "switch0".into(), mac: SWITCH_MAC };
        let _bridge_port = guest.cable_ends[0].connect_to(&switch)?;
        switch.add_address(switch_address, 24)?;
        // The port is on the tap itself, because a veth can reorder frames that it gets from two
        // cores.
        let port = RawPort::with_ring(&guest.cable_ends[0].tap, RING)?;
        let traffic = Traffic::new(1, 0, None);
        Ok(Self { guest, nic, switch, mtu: 0, rdma_mtu: 0, traffic, port, _bridge_port })
    }

    /// Sends and receives on the cable to another of the guest's NICs from now on.
    pub fn use_cable(&mut self, nic: usize) -> Result<()> {
        RawPort::with_ring(&self.guest.cable_ends[nic].tap, RING).map(|port| self.port = port)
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

    /// Starts a node, and returns what it logged at its start. Its config file, `/tmp/config`, sets
    /// a `max_hold` that outlasts any stall of the machine. It also sets bounce mode, in which no
    /// window keeps a backlog from reaching the driver all at once.
    pub fn spawn_node(&mut self, flags: &str) -> Result<String> {
        self.guest.run(&format!(
            "printf 'version = 2\\nmax_hold = \"10min\"\\nfeedback = \"bounce\"\\n' >/tmp/config; : >/tmp/log
             spill-lab node run --config /tmp/config --metrics 0.0.0.0:{METRICS_PORT} {flags} \\
               <>/tmp/lifeline >>/tmp/log 2>&1 &
             while kill -0 $! && ! grep -q ^ready /tmp/log; do sleep 0.1; done
             cat /tmp/log; grep -q ^ready /tmp/log"
        ))
    }

    /// Like [`Rig::spawn_node`], but also waits until the link works. A driver may reset the link
    /// when an XDP program is attached.
    pub fn start_node(&mut self, flags: &str) -> Result<String> {
        let banner = self.spawn_node(flags)?;
        self.wait_for("a carrier", |rig| Ok(rig.metric("spillway_healthy") == Some(1)))
            .map(|()| banner)
    }

    /// Stops the node. This fails if the node has already ended by itself.
    pub fn stop_node(&mut self) -> Result<()> {
        self.guest.run("kill $!; wait $! || { tail -n 5 /tmp/log; false; }").map(drop)
    }

    pub fn status(&mut self) -> Result<Status> {
        self.guest.json("node status --json")
    }

    /// Starts new traffic, and discards the frames that have arrived so far.
    pub fn begin(&mut self, traffic: Traffic) {
        while self.port.receive(|_| {}) {}
        self.port.kernel_drops();
        self.traffic = traffic;
    }

    /// Sends `count` more packets to a node that holds them, no faster than it takes them in.
    pub fn fill(&mut self, count: usize) -> Result<()> {
        // The ring of an idle queue is short, and grows when its first packet comes.
        let (total, mut burst) = (self.traffic.sent + count, 1);
        while self.traffic.sent < total {
            self.send_up_to((self.traffic.sent + burst).min(total));
            burst = BURST;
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

    /// Sends `count` packets, whether or not they are taken in.
    pub fn flood(&mut self, count: usize) {
        for _ in 0..count / BURST {
            self.send_up_to(self.traffic.sent + BURST);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn send_up_to(&mut self, total: usize) {
        let Self { port, traffic, .. } = self;
        while traffic.sent < total || port.retry_in().is_some() {
            port.send(|frame| {
                (traffic.sent < total).then(|| *frame = traffic.next_frame()).is_some()
            });
        }
    }

    /// Checks the packets that come back, until `is_done` returns true. Gives up when fewer than
    /// `BURST` packets have come back within `TIMEOUT`.
    pub fn wait_for(
        &mut self,
        what: &str,
        mut is_done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let (mut deadline, mut before) = (Instant::now() + TIMEOUT, self.traffic.returned);
        loop {
            while self.port.receive(|frame| self.traffic.on_frame(frame)) {}
            let mut replies = std::mem::take(&mut self.traffic.replies).into_iter();
            self.port.send(|frame| replies.next().map(|reply| *frame = reply).is_some());
            if is_done(self)? {
                return Ok(());
            } else if self.traffic.returned >= before + BURST {
                (deadline, before) = (Instant::now() + TIMEOUT, self.traffic.returned);
            } else if Instant::now() > deadline {
                return Err(Error::new(format!("waited in vain for {what}")));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Scrapes a metric that has no labels, which is many times faster than using the console.
    /// Returns `None` if the node does not answer.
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

    /// The node's answer to a health check that is made from inside the guest.
    pub fn health(&mut self) -> Result<String> {
        self.guest.run(&format!(
            "printf 'GET /healthz HTTP/1.1\\r\\n\\r\\n' | nc 127.0.0.1 {METRICS_PORT}"
        ))
    }

    /// Stops the guest's frames from leaving, or lets them leave again. Stalled frames wait, and
    /// none is lost.
    ///
    /// virtio-net is stalled from outside the guest, so that its own ring fills. The other NICs
    /// cannot be stalled that way, so their frames wait in a queueing discipline inside the guest.
    /// The node's frames pass through that discipline only if the node is on a VLAN device.
    pub fn set_stalled(&mut self, is_stalled: bool) -> Result<()> {
        let rate = if is_stalled { "rate 1kbit burst 5000" } else { "rate 10gbit burst 1mb" };
        let tc = |device: &str| {
            format!("qdisc replace dev {device} root handle 1: tbf {rate} limit 100mb")
        };
        // A changed discipline looks at its queue again only when another frame comes, so both
        // branches send one.
        if !self.nic.has_back_pressure() {
            let switch = Pair::endpoints(false).0;
            return self
                .guest
                .run(&format!("tc {}; echo | nc -w 1 {switch} 9 || true", tc("eth0")))
                .map(drop);
        }
        self.guest.cable_ends[0].near_end().with_interface(|near_end| {
            output(guest::command("tc").args(tc(&near_end.name).split(' ')))?;
            PacketSocket::open(&near_end)?.send(&[0; 60]).context("the lab's cable failed")
        })
    }
}
