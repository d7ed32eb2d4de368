//! Says which I/O path a node will use on this NIC and at this MTU, what one worker then carries, and
//! what would be faster.

use super::{SystemInfo, Verdict, ok, server, warning};
use spillway::port::dpdk::IS_LINKED;
use spillway::port::{Io, Mode, XdpMode, ZeroCopy, cost, max_single_buffer};
use spillway::units::Rate;
use std::time::Duration;

/// An MTU that carries an RDMA MTU of 2,048 bytes in any tunnel, and that fits one buffer of XDP.
const MTU_FOR_2048: usize = 2400;

pub(super) fn io_path(system: &SystemInfo) -> Vec<Verdict> {
    let (mtu, node) = (system.interface.mtu, system.node.as_ref());
    let running = node.and_then(|node| Mode::ALL.into_iter().find(|it| it.to_string() == node.io));
    let Some(mode) = running.or_else(|| expected_mode(system)) else {
        return vec![ok("AF_XDP, in the best mode that the driver turns out to have")];
    };
    let measured = node.and_then(|node| node.per_worker.iter().filter_map(|it| it.packet_ns).max());
    let time = measured.map_or(cost::packet_time(mode), Duration::from_nanos);
    let rate = cost::worker_rate(time, cost::full_packet_len(mtu));
    let link = system.settings.rate.or(system.interface.speed).filter(|link| *link > rate);
    let workers =
        link.map(|link| format!(", and {link} takes {}", link.bps().div_ceil(rate.bps())));
    let finding = format!(
        "{mode} at MTU {mtu}; one worker, and so one queue pair, carries {} {}{}",
        if measured.is_some() { "a measured" } else { "an estimated" },
        rounded(rate),
        workers.map(|it| it + " workers").unwrap_or_default()
    );
    vec![match faster(system, mode).filter(|_| link.is_some()) {
        Some(fix) => warning(finding, fix),
        None => ok(finding),
    }]
}

fn rounded(rate: Rate) -> Rate {
    let unit = if rate.bps() >= 10_000_000_000 { 1_000_000_000 } else { 100_000_000 };
    Rate::from_bps(((rate.bps() + unit / 2) / unit).max(1) * unit)
}

/// `None` if the kernel is too old to say what the driver has.
fn expected_mode(system: &SystemInfo) -> Option<Mode> {
    let SystemInfo { settings, interface, driver, .. } = system;
    match settings.io() {
        Io::Dpdk => return Some(Mode::Dpdk),
        Io::Packet => return Some(Mode::Packet),
        Io::Auto if server::lacks_xdp(system) => return Some(Mode::Packet),
        _ if interface.is_stacked() || settings.xdp_mode == XdpMode::Generic => {
            return Some(Mode::XdpGeneric);
        }
        _ => {}
    }
    let (xdp, buffers) = (driver.xdp?, interface.max_frame_len().div_ceil(max_single_buffer()));
    Some(if !xdp.native || buffers > 1 && !xdp.multi_buffer {
        Mode::XdpGeneric
    } else if settings.zero_copy == ZeroCopy::Off || (xdp.zero_copy_buffers as usize) < buffers {
        Mode::XdpNative
    } else {
        Mode::XdpZeroCopy
    })
}

/// How to avoid the copy, if `mode` has one and the interface is a NIC.
fn faster(system: &SystemInfo, mode: Mode) -> Option<String> {
    let (name, driver) = (&system.interface.name, &system.driver);
    // Whatever rules out AF_XDP has a finding of its own, with the fix.
    let is_fallback = mode == Mode::Packet && system.settings.io() == Io::Auto;
    if mode.is_zero_copy() || is_fallback || system.interface.is_stacked() || !driver.is_on_pci() {
        return None;
    }
    let rate_at =
        |mtu| rounded(cost::worker_rate(cost::packet_time(Mode::Dpdk), cost::full_packet_len(mtu)));
    let package = if IS_LINKED { "" } else { "install spillway-dpdk, and " };
    let how = match (cost::best_mode(&driver.name, system.interface.max_frame_len()), &*driver.name)
    {
        (Mode::XdpZeroCopy, _) => "use AF_XDP with zero-copy, on Linux 6.6 or later".into(),
        (_, "mlx5_core") => format!(
            "{package}pass --io dpdk; or, for {} on AF_XDP, give the hosts an RDMA MTU of 2048, \
             and run: ip link set {name} mtu {MTU_FOR_2048}",
            rate_at(MTU_FOR_2048)
        ),
        _ => format!("{package}give the NIC to DPDK with --dpdk-device {}", driver.bus),
    };
    Some(format!("for about {} a worker, {how}", rate_at(system.interface.mtu)))
}
