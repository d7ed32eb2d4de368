//! Checks the interface and its driver, and looks for anything else on the server that could take
//! the node's packets.

use super::{SystemInfo, Verdict, ok, or_else, problem, server, warning};
use spillway::host::{Interface, OwnTunnel};
use spillway::port::{Io, XdpMode, ZeroCopy};

/// The bytes of headers and ICRC, from the IP header on, in a WRITE with immediate data over IPv6.
const ROCE_OVERHEAD: usize = 84;
/// The bytes that the largest tunnel adds: ERSPAN III over IPv6, with the inner Ethernet header and
/// a VLAN tag.
const TUNNEL_OVERHEAD: usize = 94;
/// Fewer packets than this are too few to show how traffic is spread over the RX queues.
const ENOUGH_PACKETS: u64 = 1000;

pub(super) fn link(system: &SystemInfo) -> Vec<Verdict> {
    let Interface { name, speed, .. } = &system.interface;
    vec![match speed.or(system.settings.rate) {
        _ if !system.interface.is_up => problem("it is down", format!("ip link set {name} up")),
        _ if !system.interface.has_carrier => {
            warning("it has no carrier", "see to the cable and the switch's port")
        }
        None => warning("the driver does not know its speed", "set --rate"),
        Some(speed) => ok(format!("up, at {speed}")),
    }]
}

pub(super) fn driver(system: &SystemInfo) -> Vec<Verdict> {
    let (name, mtu) = (&system.driver.name, system.interface.mtu);
    let frames =
        system.interface.max_frame_len().div_ceil(spillway::port::max_single_buffer()) as u32;
    let lacks = |is_forced: bool, finding: String, fix: &str| match is_forced {
        true => problem(finding + ", which the settings insist on", fix),
        // The check `io_path` says what that costs, and what would be faster.
        false => ok(finding),
    };
    let wants_zero_copy = system.settings.zero_copy == ZeroCopy::On;
    let wants_native = wants_zero_copy || system.settings.xdp_mode == XdpMode::Native;
    let better = "use a NIC and a kernel that have it at this MTU, or lower the MTU";
    vec![match (system.driver.xdp, &system.node) {
        _ if system.interface.is_stacked() && wants_native => {
            lacks(true, format!("{name} has no native XDP for AF_XDP"), "serve the NICs below it")
        }
        _ if system.interface.is_stacked() => ok(format!("{name} has generic XDP")),
        (None, Some(node)) => ok(format!("{name}; the running node is on {}", node.io)),
        (None, None) => warning(
            format!("{name}; before Linux 6.3 a kernel does not say which XDP modes a driver has"),
            "start a node: it tries each, and logs what it got",
        ),
        (Some(xdp), _) if !xdp.native || system.is_multi_buffer() && !xdp.multi_buffer => lacks(
            wants_native,
            format!("at MTU {mtu} {name} has generic XDP, but no native mode"),
            better,
        ),
        (Some(xdp), _) if xdp.zero_copy_buffers < frames => lacks(
            wants_zero_copy,
            format!("at MTU {mtu} {name} has native XDP, but no zero-copy"),
            better,
        ),
        (Some(_), _) => ok(format!("{name} has native XDP and zero-copy at MTU {mtu}")),
    }]
}

pub(super) fn mtu(system: &SystemInfo) -> Vec<Verdict> {
    let Interface { name, mtu, .. } = &system.interface;
    // Only a switch that deflects uses a tunnel.
    let is_steered = system.settings.feedback.routes() && system.settings.anycast.is_empty();
    let (tunnel, how) =
        if is_steered { (0, "without a tunnel") } else { (TUNNEL_OVERHEAD, "in any tunnel") };
    let needed = |rdma_mtu: usize| rdma_mtu + ROCE_OVERHEAD + tunnel;
    let fix = |mtu: usize| format!("ip link set {name} mtu {mtu}, and the same on the switch");
    vec![match [4096, 2048, 1024, 512, 256].into_iter().find(|it| needed(*it) <= *mtu) {
        _ if *mtu > Interface::MAX_MTU => warning(
            format!("frames beyond MTU {} may be dropped as truncated", Interface::MAX_MTU),
            fix(Interface::MAX_MTU),
        ),
        Some(4096) => ok(format!("{mtu} carries an RDMA MTU of 4096 {how}")),
        Some(fits) => warning(
            format!("{mtu} carries an RDMA MTU of only {fits} {how}"),
            format!("if the hosts use more: {}", fix(4400)),
        ),
        None => problem(format!("{mtu} is too small for RoCE {how}"), fix(4400)),
    }]
}

pub(super) fn queues(system: &SystemInfo) -> Vec<Verdict> {
    let (Interface { name, rx_queues, tx_queues, .. }, (ring, max_ring)) =
        (&system.interface, system.driver.rx_ring);
    let workers =
        system.node.as_ref().map_or(system.settings.workers(&system.interface), |it| it.workers);
    let count = match *rx_queues.min(tx_queues) as usize {
        queues if queues < workers => warning(
            format!(
                "{workers} workers need as many RX and TX queues, and there are {rx_queues} and {tx_queues}"
            ),
            if workers <= system.driver.max_queues as usize {
                format!("ethtool -L {name} combined {workers}")
            } else {
                format!("set --workers {queues}")
            },
        ),
        _ => system.nic().spare_queues(),
    };
    let ring = (ring < max_ring.min(2048)).then(|| {
        let finding = format!("the NIC's rings of {ring} frames can overflow in a burst");
        warning(finding, format!("ethtool -G {name} rx {}", max_ring.min(4096)))
    });
    [count].into_iter().chain(ring).collect()
}

pub(super) fn offloads(system: &SystemInfo) -> Vec<Verdict> {
    const HARMFUL: [(&str, &str); 4] = [
        ("rx-lro", "merges frames, and keeps most drivers from native XDP"),
        ("rx-gro-hw", "merges frames, and keeps some drivers from native XDP"),
        ("rx-fcs", "leaves the check sequence on each frame, which wastes room"),
        ("rx-all", "lets damaged frames in"),
    ];
    let (name, on) = (&system.interface.name, &system.driver.offloads);
    let harmful = HARMFUL.into_iter().filter(|(offload, _)| on.iter().any(|it| it == offload));
    let verdict = |(offload, harm)| {
        warning(format!("{offload} {harm}"), format!("ethtool -K {name} {offload} off"))
    };
    or_else(harmful.map(verdict).collect(), "no enabled offload gets in the way")
}

pub(super) fn xdp_program(system: &SystemInfo) -> Vec<Verdict> {
    let is_ours = system.is_served && system.node.as_ref().is_none_or(|it| it.io != "packet");
    vec![match system.interface.xdp_program {
        None => ok("there is none"),
        Some(id) if is_ours => ok(format!("program {id} is the running node's")),
        Some(id) => problem(
            format!("another program (id {id}) is attached, and sees every frame first"),
            format!(
                "stop what attached it; `ip link show {}` names the program",
                system.interface.name
            ),
        ),
    }]
}

pub(super) fn skew(system: &SystemInfo) -> Vec<Verdict> {
    let name = &system.interface.name;
    let own = system
        .node
        .iter()
        .filter(|it| it.io != "packet")
        .flat_map(|it| &it.ports)
        .find(|it| it.iface == *name);
    let mut packets = own.map_or_else(
        || system.driver.queue_packets.clone(),
        |port| port.rx_queues.iter().map(|it| it.packets).collect(),
    );
    packets.truncate(system.interface.rx_queues as usize);
    let total: u64 = packets.iter().sum();
    vec![match packets.iter().enumerate().max_by_key(|it| it.1) {
        _ if system.interface.rx_queues == 1 => ok("there is one RX queue"),
        None => ok("not judged: the driver does not count by queue. Ask again with a node running"),
        Some(_) if total < ENOUGH_PACKETS => ok("not judged: there has been too little traffic"),
        // Warn if one queue gets over three quarters of the traffic with two queues, or over half
        // with more.
        Some((queue, most))
            if *most as f64 / total as f64 > (1.5 / packets.len() as f64).max(0.5) =>
        {
            warning(
                format!(
                    "RX queue {queue} has had {}% of {total} packets, so one core does the work",
                    100 * most / total
                ),
                format!(
                    "hash on ports too: ethtool -N {name} rx-flow-hash udp4 sdfn. Most NICs hash GRE and ERSPAN \
                 by their outer addresses alone, so deflect in VXLAN, or to several addresses"
                ),
            )
        }
        Some((_, most)) => ok(format!(
            "the busiest of {} RX queues has had {}%",
            packets.len(),
            100 * most / total
        )),
    }]
}

pub(super) fn forwarding(system: &SystemInfo) -> Vec<Verdict> {
    let Some(error) = system.settings.duplication(&system.interface) else {
        return vec![ok("the server will not send a second copy of the node's packets")];
    };
    let io = system.settings.io();
    vec![match !io.may_be_xdp() || io == Io::Auto && server::lacks_xdp(system) {
        true => problem(error.cause(), error.remedy().unwrap_or_default()),
        false => ok("the server forwards IP, but will not see the node's packets"),
    }]
}

pub(super) fn tunnels(system: &SystemInfo) -> Vec<Verdict> {
    let verdict = |OwnTunnel { name, kind, id, .. }: &OwnTunnel| match id {
        Some(id) => warning(
            format!("{name} keeps {kind} packets with id {id} for the host"),
            format!(
                "if the switch deflects with that id, give it another, or: ip link set {name} down"
            ),
        ),
        None => warning(
            format!("{name} keeps every {kind} packet for the host"),
            format!("deflect in another kind of tunnel, or: ip link set {name} down"),
        ),
    };
    or_else(system.tunnels.iter().map(verdict).collect(), "the host has none of its own")
}
