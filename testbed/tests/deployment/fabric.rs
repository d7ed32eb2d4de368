//! The network into which the tests deploy: a Linux router between a sender and some receivers.

use crate::machine::Machine;
use crate::switch_socket::SwitchSocket;
use spill_lab::End;
use spillway::wire::{Address, Encapsulation, Ethernet, Psn, RoceBuilder};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

/// How long to wait for routing to settle. No test depends on its settling sooner.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How many packets each receiver is sent in one try, and how long the test waits for the next.
const BURST: u32 = 20;
const PATIENCE: Duration = Duration::from_millis(300);
const TTL: u8 = 64;

/// How packets reached their receiver.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way<'a> {
    Direct,
    /// Through a node, however the switch chose it.
    ThroughAny,
    /// Through the node on this port of the switch, by table 100.
    Through(&'a str),
}

pub struct Fabric {
    pub switch: Machine,
    sender: (Address, Ethernet, SwitchSocket),
    receivers: Vec<Address>,
    arrivals: SwitchSocket,
    next_psn: Cell<u32>,
    /// Without a listener the receivers would answer each packet with an ICMP error.
    _listener: UdpSocket,
    _hosts: [Machine; 2],
}

impl Fabric {
    /// The sender and each receiver is host 1 of the network 198.18.N.0/24. The switch's port toward
    /// the sender is called `wan`. `None` if the test must be skipped.
    pub fn new(wan: &str, sender: u8, receivers: &[u8]) -> Option<Self> {
        let programs = ["ip", "tc", "sysctl", "bash", "unshare", "nsenter", "bird", "birdc"];
        if spill_lab::skip_without_root() || spill_lab::skip_without(&programs) {
            return None;
        }
        let [switch, remote, rack] = [(); 3].map(|()| Machine::new());
        let [wan, from] = attach(&switch, wan, &remote, &[sender]);
        let [_, to] = attach(&switch, "rack", &rack, receivers);
        switch.run("sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=1");
        let address = |network: u8| Address::from([198, 18, network, 1]);
        let header = Ethernet::new(wan.mac, from.mac, address(sender).ether_type());
        Some(Self {
            switch,
            sender: (address(sender), header, SwitchSocket::open(&from)),
            receivers: receivers.iter().copied().map(address).collect(),
            arrivals: SwitchSocket::open(&to),
            next_psn: 0.into(),
            _listener: to.namespace.enter(|| Ok(UdpSocket::bind("0.0.0.0:4791").unwrap())).unwrap(),
            _hosts: [remote, rack],
        })
    }

    /// Sends bursts until a whole one reaches each receiver in the way that is `wanted` for it.
    #[track_caller]
    pub fn expect(&self, wanted: &[Way<'_>]) {
        let deadline = Instant::now() + TIMEOUT;
        let is_met = |(&to, &way): (&Address, &Way<'_>)| match way {
            Way::Direct => self.burst(to, 1),
            Way::ThroughAny => self.burst(to, 2),
            Way::Through(port) => self.steered_ports(to) == [port] && self.burst(to, 2),
        };
        while !self.receivers.iter().zip(wanted).all(is_met) {
            let routes = || self.switch.run("ip rule; ip route show table all; cat /run/log");
            assert!(Instant::now() < deadline, "traffic never went {wanted:?}:\n{}", routes());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The ports to which the switch's table 100 leads for the network of `to`.
    fn steered_ports(&self, to: Address) -> Vec<String> {
        let routes = self.switch.run(&format!("ip route show table 100 match {to} || true"));
        let words = Vec::from_iter(routes.split_whitespace());
        words.windows(2).filter(|it| it[0] == "dev").map(|it| it[1].into()).collect()
    }

    /// Whether all of a burst arrives, after passing the switch this many `times`.
    fn burst(&self, to: Address, times: u8) -> bool {
        let (from, header, socket) = &self.sender;
        let first = self.next_psn.replace(self.next_psn.get() + BURST);
        let mut awaited = BTreeSet::from_iter(first..first + BURST);
        for &psn in &awaited {
            let mut builder = RoceBuilder::new(*from, to, 7, Psn::new(psn));
            builder.traffic_class = 26 << 2;
            socket.send(&header.frame(&builder.packet(&[0; 1024]))).unwrap();
        }
        let deadline = Instant::now() + TIMEOUT;
        while !awaited.is_empty() && Instant::now() < deadline {
            let Some(frame) = self.arrivals.receive(PATIENCE) else { break };
            if let Ok((_, roce)) = Encapsulation::with_roce(&frame)
                && roce.ip.ttl == TTL - times
            {
                awaited.remove(&roce.psn.get());
            }
        }
        awaited.is_empty()
    }
}

/// Connects `host` to the switch's port `name`, and gives both an address in each of `networks`.
fn attach(switch: &Machine, name: &str, host: &Machine, networks: &[u8]) -> [End; 2] {
    let ends = switch.connect(name, host, "eth0");
    for (machine, name, last) in [(switch, name, 254), (host, "eth0", 1)] {
        let add = |it| format!("; ip address add 198.18.{it}.{last}/24 dev {name}");
        let addresses = String::from_iter(networks.iter().map(add));
        machine.run(&format!("ip link set dev {name} mtu 4200 up{addresses}"));
    }
    host.run(&format!("ip route add 198.18.0.0/15 via 198.18.{}.254", networks[0]));
    ends
}
