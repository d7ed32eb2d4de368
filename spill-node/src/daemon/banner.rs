//! Builds the summary that a node logs at start-up: its I/O mode and the reasons for it, its
//! settings, and anything that needs attention.

use super::{ServedInterface, interfaces};
use crate::settings::Settings;
use spillway::host::{Host, Interface, is_routable};
use spillway::pool::Pool;
use spillway::port::Opened;
use spillway::units::Rate;
use spillway::wire::{Address, Prefix, Tenant};
use std::net::SocketAddr;

pub(super) fn describe(
    settings: &Settings,
    served: &[ServedInterface],
    opened: &Opened,
    workers: usize,
    metrics: Option<SocketAddr>,
) -> String {
    let Opened { pool, mode, reasons, .. } = opened;
    let (interface, speed) =
        (&served[0].current, Rate::from_bps(served.iter().map(|it| it.speed.bps()).sum()));
    let host = interfaces::read_host(settings, &settings.allow_from, served).unwrap_or_default();
    let pages = if pool.is_on_huge_pages() { ", on huge pages" } else { "" };
    let (packet_len, held) = capacity(pool, interface.mtu);

    let port =
        |ServedInterface {
             current: Interface { name, mac, mtu, rx_queues, .. }, speed, ..
         }: &ServedInterface| {
            (
                "port",
                format!(
                    "{name}, {mac}, MTU {mtu}, {speed}, RX queues: {rx_queues}, workers: {workers}"
                ),
            )
        };
    let mut rows = Vec::from_iter(served.iter().map(port));
    rows.push(("io", mode.to_string()));
    rows.extend(reasons.iter().map(|reason| ("", reason.clone())));
    rows.push((
        "pool",
        format!(
            "{} in {} frames of {} bytes{pages}",
            settings.pool(),
            pool.frames(),
            pool.frame_len()
        ),
    ));
    let millis = speed.time_for(held).as_secs_f64() * 1e3;
    let holds = format!("holds {millis:.1} ms at {speed}, in packets of {packet_len} bytes");
    rows.extend((!settings.observe).then_some(("", holds)));
    if mode.is_xdp() {
        let cost = opened.kernel_memory;
        rows.push((
            "",
            format!("the kernel uses about {cost} more to track it; fewer RX queues cost less"),
        ));
    }
    if let staged @ 1.. = opened.staged_queues {
        rows.push((
            "",
            format!(
                "to bound that, {staged} queues copy their packets once more; see --direct-queues"
            ),
        ));
    }
    rows.extend(settings.machine.describe(interface).map(|text| ("cpu", text)));
    let (feedback, rate, max_hold) = (
        settings.feedback,
        Rate::from_bps(served.iter().map(|it| it.rate(settings).bps()).sum()),
        settings.max_hold,
    );
    rows.push(match settings.observe {
        true => {
            ("mode", "observing: nothing is sent on. For a verdict, run spill-node report".into())
        }
        false => (
            "drain",
            format!("feedback {feedback}, at up to {rate}, holding for up to {max_hold:?}"),
        ),
    });
    if feedback.routes() && !settings.observe {
        rows.push(("", settings.echo.describe()));
        let sources = |(index, port)| Some(("", marker_sources(settings, &host, index, port)?));
        rows.extend(served.iter().enumerate().filter_map(sources));
    }
    rows.extend(steering(settings).map(|text| ("", text)));
    rows.push(("from", trusted(settings, &host)));
    rows.extend(networks(&settings.allow_to).map(|text| ("to", text)));
    rows.extend(
        settings
            .anycast
            .iter()
            .map(|it| ("any", format!("{it}, held while the node is healthy and has room"))),
    );
    rows.extend(metrics.map(|address| ("see", format!("http://{address}/metrics and /healthz"))));
    let mut notes =
        Vec::from_iter(served.iter().flat_map(|port| notes(settings, &port.current, workers)));
    notes.extend(
        settings
            .unused_gateways()
            .map(|name| format!("--gateway names {name}, which this node does not serve")),
    );
    notes.extend(
        settings
            .cautions()
            .iter()
            .map(|it| format!("{}; {}", it.cause(), it.remedy().unwrap_or_default())),
    );
    if served.iter().any(|port| port.current.mtu != interface.mtu) {
        notes.push("the ports' MTUs differ, and none takes over from one with a larger MTU".into());
    }
    rows.extend(notes.into_iter().map(|note| ("note", note)));

    let rows: String = rows.iter().map(|(label, text)| format!("  {label:<6} {text}\n")).collect();
    format!("spill-node {}\n{rows}", env!("CARGO_PKG_VERSION"))
}

fn trusted(settings: &Settings, host: &Host) -> String {
    let subnets = host.subnets().filter(|it| is_routable(it.address));
    let all = Vec::from_iter(subnets.chain(settings.allow_from.iter().copied()));
    match networks(&all) {
        _ if settings.observe => "anyone, since the node sends nothing on".into(),
        Some(list) => format!("tunnels and grants: {list}; --allow-from adds networks"),
        None => "tunnels and grants: only this link; --allow-from adds networks".into(),
    }
}

fn networks(prefixes: &[Prefix]) -> Option<String> {
    match prefixes.len() {
        0 => None,
        1..=8 => {
            Some(Vec::from_iter(prefixes.iter().map(|it| it.network().to_string())).join(", "))
        }
        many => Some(format!("{many} networks")),
    }
}

/// A missing address is pointed out only if routed packets are expected. Otherwise the status warns
/// of it when the first one comes.
fn marker_sources(
    settings: &Settings,
    host: &Host,
    index: usize,
    port: &ServedInterface,
) -> Option<String> {
    let source = |is_ipv4| {
        let anywhere = if is_ipv4 { [0; 4].into() } else { Address::default() };
        let given = settings.echo.sources().of_family(is_ipv4);
        given.or(host.marker_source(index, Tenant::default(), anywhere))
    };
    let of_family = |(is_ipv4, family)| match source(is_ipv4) {
        Some(source) => Some(format!("markers from {source}")),
        None => (settings.expects_routed())
            .then(|| format!("no {family} address, so {family} gets no window")),
    };
    let parts = Vec::from_iter([(true, "IPv4"), (false, "IPv6")].into_iter().filter_map(of_family));
    (!parts.is_empty()).then(|| format!("{}: {}", port.current.name, parts.join("; ")))
}

fn steering(settings: &Settings) -> impl Iterator<Item = String> {
    let flags = &settings.steering;
    let rates = flags
        .prefix_rate
        .iter()
        .map(|(to, rate)| format!("toward {} at up to {rate}", to.network()));
    let remarks = flags.remark.iter().map(|(from, to)| format!("DSCP {from} leaves as {to}"));
    rates.chain(remarks)
}

/// Returns the length of a full-size RoCE packet at this MTU, and how many bytes of such packets
/// the pool can hold.
fn capacity(pool: &Pool, mtu: usize) -> (usize, u64) {
    let len = spillway::port::cost::full_packet_len(mtu);
    (len, (pool.free_frames() / pool.frames_for(len) * len) as u64)
}

fn notes(settings: &Settings, interface: &Interface, workers: usize) -> Vec<String> {
    let Interface { name, mtu, .. } = interface;
    let mut notes = crate::daemon::nic::notes(settings, interface);
    let queues = interface.rx_queues.min(interface.tx_queues) as usize;
    let mut note = |applies: bool, text: String| notes.extend(applies.then_some(text));
    note(
        workers < settings.workers(interface) && queues == workers && !interface.is_stacked(),
        format!(
            "each worker needs an RX and a TX queue, so there are {workers}; for more, first run: ethtool -L {name} combined {}",
            settings.workers(interface)
        ),
    );
    note(!interface.has_carrier, format!("{name} has no carrier; the node waits for one"));
    note(
        interface.speed.is_none(),
        format!("{name} does not know its speed, so that is a guess until it does; or pass --rate"),
    );
    note(
        *mtu > Interface::MAX_MTU,
        format!("frames beyond MTU {} may be dropped as truncated", Interface::MAX_MTU),
    );
    note(
        interface.addresses.iter().all(|own| own.0.starts_with(&[0xfe, 0x80])),
        format!(
            "{name} has no address; a tunnel is taken only if it is to an address of this host"
        ),
    );
    note(
        settings.no_promiscuous,
        format!(
            "{name} filters out frames for other MACs, so plain mirrored packets cannot arrive"
        ),
    );
    notes.extend(settings.rate_above_link(interface).map(|it| it.cause().into()));
    notes
}
