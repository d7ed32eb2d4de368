//! Provides a site for routed traffic: a Linux router that steers to a node, and a Linux receiver.
//!
//! ```text
//! sender ── wan ─ router ─ rack ── receiver, 198.18.2.1
//!                    └─ switch0 ── node, 198.18.3.1
//! ```

use crate::rig::*;
use spill_lab::{End, Namespace, NodeProcess};
use spill_node::{EchoStatus, Status};
use spillway::wire::{Address, Encapsulation, Ethernet, Ip, Mac, Psn, RoceBuilder};
use std::cell::Cell;
use std::net::UdpSocket;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::Arc;

pub const WAN: Mac = Mac([2, 0, 0, 0, 1, 254]);
/// The TTL that packets leave the sender with. They pass the router twice.
pub const TTL: u8 = 64;

/// The rule matches the DSCP alone, as on a switch that cannot match ports. Linux's `tos` selector
/// knows only the low bits of a DSCP, so the class here is 4.
pub const DSCP: u8 = 4;
const ROUTER: &str = "
    sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
    sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.switch0.rp_filter=0
    ip rule add iif wan tos 0x10 table 100
    ip route add 198.18.2.0/24 via 198.18.3.1 table 100
    ip -6 rule add iif wan tos 0x10 table 100
    ip route add 2001:db8:2::/64 via 2001:db8:3::1 table 100
    ip neighbour add 198.18.3.1 lladdr 02:00:00:00:03:01 dev switch0
    ip neighbour add 2001:db8:3::1 lladdr 02:00:00:00:03:01 dev switch0";

pub struct Site {
    pub cable: Cable,
    pub sender: End,
    pub receiver: End,
    pub is_ipv6: bool,
    /// The packet sockets of the sender and of the receiver.
    sockets: [SwitchSocket; 2],
    /// Without a listener the receiver would answer each packet with an ICMP error.
    _listener: UdpSocket,
    next_psn: Cell<u32>,
}

pub fn shell(end: &End, script: &str) {
    end.namespace.enter(|| spill_lab::output(Command::new("sh").args(["-ec", script]))).unwrap();
}

/// Gives a host the address 198.18.`network`.1 on `eth0`, and connects that interface to a new port
/// of the `router`, called `name`.
pub fn attach(host: Arc<Namespace>, router: &End, name: &str, network: u8) -> End {
    let mut end = router.clone();
    (end.namespace, end.name) = (host, "eth0".into());
    let namespace =
        format!("/proc/{}/fd/{}", std::process::id(), end.namespace.as_fd().as_raw_fd());
    let [v4, v6, mac] = [
        format!("198.18.{network}."),
        format!("2001:db8:{network}::"),
        format!("02:00:00:00:0{network}"),
    ];
    shell(router, &format!(
        "ip link add {name} address {mac}:fe up type veth peer eth0 address {mac}:01 netns {namespace}
        ip address add {v4}254/24 dev {name}
        ip address add {v6}254/64 dev {name} nodad
        ip neighbour add {v4}1 lladdr {mac}:01 dev {name}
        ip neighbour add {v6}1 lladdr {mac}:01 dev {name}"
    ));
    shell(
        &end,
        &format!(
            "ip link set eth0 up
        ip address add {v4}1/24 dev eth0
        ip address add {v6}1/64 dev eth0 nodad
        ip neighbour add {v6}254 lladdr {mac}:fe dev eth0
        ip route add 198.18.0.0/15 via {v4}254
        ip route add 2001:db8::/32 via {v6}254"
        ),
    );
    end
}

impl Site {
    /// `None` if the test must be skipped. The node's interface has this many `queues`.
    pub fn new(queues: u32) -> Option<Self> {
        if spill_lab::skip_without_root()
            || spill_lab::skip_without(&["ip", "tc", "sysctl", "ping", "nft"])
        {
            return None;
        }
        let cable = Cable::new(1500, queues);
        let router = &cable.pair.switch;
        let [sender, receiver] = [("wan", 1), ("rack", 2)].map(|(name, network)| {
            attach(Arc::new(Namespace::new().unwrap()), router, name, network)
        });
        shell(router, ROUTER);
        shell(&cable.pair.node, "ip route add 198.18.0.0/15 via 198.18.3.254");
        let sockets = [&sender, &receiver].map(SwitchSocket::open);
        let _listener =
            receiver.namespace.enter(|| Ok(UdpSocket::bind("[::]:4791").unwrap())).unwrap();
        Some(Self {
            cable,
            sender,
            receiver,
            is_ipv6: false,
            sockets,
            _listener,
            next_psn: 0.into(),
        })
    }

    /// Slows the router's port toward the receiver to 16 Mbit/s, with a queue of this many `bytes`.
    pub fn slow_port(&self, bytes: u32) {
        let tc = format!("tc qdisc add dev rack root tbf rate 16mbit burst 10kb limit {bytes}");
        shell(&self.cable.pair.switch, &tc);
    }

    /// Has the router apply this nftables rule, and no other, to what it forwards.
    pub fn filter(&self, rule: &str) {
        let chain = format!("chain passing {{ type filter hook forward priority 0; {rule}; }}");
        let nft = format!("nft 'flush ruleset; table inet test {{ {chain}; }}'");
        shell(&self.cable.pair.switch, &nft);
    }

    /// Drops the pings in the data's class. To the node, that looks like a blocked port.
    pub fn drop_markers(&self) {
        self.filter(&format!("ip dscp {DSCP} ip protocol icmp drop"));
    }

    /// The next `count` PSNs of the site's one flow.
    pub fn next_psns(&self, count: u32) -> Range<u32> {
        self.next_psn.replace(self.next_psn.get() + count)..self.next_psn.get()
    }

    /// Sends a full packet for each of `psns`, as fast as the node takes them in.
    pub fn send(&self, node: &NodeProcess, psns: Range<u32>, ttl: u8) {
        let from: Address =
            if self.is_ipv6 { "2001:db8:1::1" } else { "198.18.1.1" }.parse().unwrap();
        let header = Ethernet::new(WAN, Mac([2, 0, 0, 0, 1, 1]), from.ether_type());
        for psn in psns {
            // A status request waits for the workers, so that no stall can overflow a receive ring.
            if psn % 100 == 0 {
                status(node);
            }
            let mut builder = RoceBuilder::new(from, host(self.is_ipv6, 1), 7, Psn::new(psn));
            builder.traffic_class = DSCP << 2;
            let mut packet = builder.packet(&[0; 1024]);
            Ip { ttl, ..Ip::parse(from.ether_type(), &packet).unwrap() }.update(&mut packet);
            self.sockets[0].send(&header.frame(&packet)).unwrap();
        }
    }

    /// Checks that the receiver's next packets are those that were sent with `psns` and `ttl`.
    pub fn expect(&self, node: &NodeProcess, psns: Range<u32>, ttl: u8) {
        let frames = std::iter::from_fn(|| self.sockets[1].receive(TIMEOUT));
        let mut packets = frames.filter_map(|it| Some(Encapsulation::with_roce(&it).ok()?.1));
        for psn in psns {
            let next = packets.next().map(|roce| (roce.psn.get(), roce.ip.ttl + 2));
            assert_eq!(next, Some((psn, ttl)), "{}", status(node));
        }
    }

    /// Sends the flow's next `count` packets, and checks that all arrive in order.
    pub fn burst(&self, node: &NodeProcess, count: u32) {
        let psns = self.next_psns(count);
        self.send(node, psns.clone(), TTL);
        self.expect(node, psns, TTL);
    }
}

pub fn echo(status: &Status) -> &EchoStatus {
    status.echo.as_ref().unwrap()
}
