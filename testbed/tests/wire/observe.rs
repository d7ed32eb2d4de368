//! Tests a real node under `--observe`, and `spill-node report` before and after it goes into service.

use crate::metrics::{ADDRESS, get};
use crate::rig::*;
use crate::site::{Site, TTL};
use rustix::process::Signal;
use spill_lab::{NodeProcess, Pair};
use spill_node::{Command, Report, VerdictKind};
use spillway::wire::{Tunnel, TunnelKind};

/// The length of each frame, without a tunnel.
const LEN: u64 = 1002;

/// Mirrors packets toward 198.18.`network`.1. The node is stopped meanwhile, so that a stall of the
/// test puts no pause between them.
fn mirror(
    (cable, node): (&Cable, &NodeProcess),
    network: u8,
    psns: impl IntoIterator<Item = u32>,
    frames: impl Fn(&[u8]) -> Vec<Vec<u8>>,
) {
    node.signal(Signal::STOP).unwrap();
    let packets = psns.into_iter().map(|psn| packet([198, 18, network, 1].into(), 7, psn, 944));
    packets.flat_map(|it| frames(&it)).for_each(|frame| cable.send(&frame));
    node.signal(Signal::CONT).unwrap();
    status(node);
}

fn report(cable: &Cable, flags: &[&str]) -> (Report, String) {
    let text = cable.output_of(&[&["report", CONTROL, "--json"], flags].concat());
    (serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}")), text)
}

#[test]
fn a_faulty_mirror_shows_no_loss_and_none_of_it_is_sent_on() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--observe", "--io", io]);
        assert_eq!(report(&cable, &[]).0.verdict.kind, VerdictKind::NoTraffic);
        let (rig, erspan) =
            ((&cable, &node), |it: &[u8]| cable.tunnelled(TunnelKind::Erspan2, 1, false, it));
        mirror(rig, 10, 0..50, |it| vec![cable.routed(it)]);
        mirror(rig, 11, 0..50, |it| vec![cable.plain(&it[..64])]);
        mirror(rig, 12, 0..50, |it| vec![erspan(&it[..64])]);
        mirror(rig, 13, 0..50, |it| vec![cable.plain(it); 2]);
        mirror(rig, 14, 0..50, |it| vec![cable.plain(it), erspan(it)]);
        mirror(rig, 15, (0..100).step_by(2), |it| vec![erspan(it)]);
        let status = wait_for(&node, |it| it.received == 400);
        cable.expect(0);
        assert!(
            status.reinjected + status.dropped_total() == 0 && status.warnings.is_empty(),
            "{status}"
        );

        let (report, text) = report(&cable, &[]);
        let it = report.mirror.unwrap();
        assert_eq!([it.packets, it.truncated, it.duplicates, it.missed], [300, 100, 100, 49]);
        assert_eq!(Vec::from_iter(report.networks.iter().map(|it| it.bytes)), [50 * LEN; 6]);
        assert_eq!(
            (report.verdict.kind, report.total.losses),
            (VerdictKind::NoNeed, Default::default())
        );
        assert!(report.sizing.is_none() && text.contains("missed 14% of the packets"), "{text}");
    }
}

#[test]
fn copies_from_several_tunnel_sources_count_once_with_two_workers() {
    needs_root!();
    let cable = Cable::new(1500, 2);
    let node = cable.start(&["--observe", "--workers=2"]);
    // The tunnels' sources decide which RX queue gets each copy.
    let from = |switch, packet: &[u8]| {
        let (source, destination) = ([198, 18, 9, switch].into(), Pair::endpoints(false).1);
        let tunnel = Tunnel { kind: TunnelKind::Erspan2, id: 1, source, destination };
        tunnel.wrap(cable.header(packet), &cable.header(packet), packet, 0)
    };
    for network in 10..14 {
        mirror((&cable, &node), network, 0..10, |it| (1..=12).map(|n| from(n, it)).collect());
    }
    wait_for(&node, |it| it.received == 480);
    let (report, text) = report(&cable, &[]);
    let it = report.mirror.unwrap();
    assert_eq!([it.packets, it.duplicates, report.total.bytes], [40, 440, 40 * LEN], "{text}");
    assert_eq!(report.total.losses, Default::default());
}

#[test]
fn an_observer_names_the_network_that_nodes_would_help_and_a_node_in_service_shows_the_gain() {
    let Some(site) = Site::new(1) else { return };
    let (cable, folder) = (&site.cable, tempfile::tempdir().unwrap());
    let [json, html] =
        ["before.json", "after.html"].map(|it| folder.path().join(it).display().to_string());
    let node = cable.start(&["--observe", "--metrics", ADDRESS]);
    let plain = |it: &[u8]| vec![cable.plain(it)];
    mirror((cable, &node), 5, [0..30, 31..40, 30..60].into_iter().flatten(), plain);
    wait_for(&node, |it| it.received == 69);
    assert_eq!(report(cable, &[]).0.verdict.kind, VerdictKind::LossIsBefore);
    mirror((cable, &node), 2, (0..50).chain(30..80), plain);
    wait_for(&node, |it| it.received == 169);

    let (before, text) = report(cable, &[]);
    assert_eq!(before.verdict.kind, VerdictKind::WouldHelp);
    assert_eq!(before.verdict.networks, ["198.18.2.0/24"]);
    assert!(
        before.sizing.is_some_and(|it| it.ports == 1 && it.memory_bytes == 256 << 20),
        "{text}"
    );
    assert_eq!(before.timeline.steps.iter().map(|it| it.resent_bytes).sum::<u64>(), 30 * LEN);
    for command in [&["status", CONTROL][..], &["top", CONTROL, "-d0.1"], &["report", CONTROL]] {
        let page = cable.output_of(command);
        let words = Vec::from_iter(page.split_whitespace()).join(" ");
        assert!(words.contains(" 0 1 19.57 KiB 20% ") && words.contains("observing"), "{page}");
    }
    let metrics = get(cable, "/metrics").1;
    for line in [
        r#"spillway_network_bytes_total{network="198.18.2.0/24"} 100200"#,
        r#"spillway_network_losses_total{network="198.18.5.0/24",place="before_node"} 1"#,
        r#"spillway_network_resent_bytes_total{network="198.18.2.0/24"} 20040"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} in\n{metrics}");
    }
    assert_eq!(get(cable, "/healthz"), (200, "ok\n".into()));
    assert!(get(cable, "/report").1.contains("would_help"));
    std::fs::write(&json, text).unwrap();
    drop(node);

    let node = cable.start(&[]);
    node.ask(Command::Pause).unwrap();
    site.send(&node, 0..200, TTL);
    wait_for(&node, |it| it.held == 200 && it.bursts.count == 1);
    node.ask(Command::Resume).unwrap();
    site.expect(&node, 0..200, TTL);
    let (after, text) = report(cable, &["--compare", &json, "--html", &html]);
    assert_eq!((after.verdict.kind, after.bursts.absorbed), (VerdictKind::Absorbing, 1), "{text}");
    assert_eq!((after.episodes[0].packets, after.total.bytes), (200, status(&node).received_bytes));
    let (gain, page) =
        ("20% of their bytes earlier, and 0% now", std::fs::read_to_string(&html).unwrap());
    assert!(text.contains(gain) && page.contains(gain) && page.contains("<svg"), "{page}");
    assert!(page.contains(&after.episodes[0].start), "{page}");
}

#[test]
fn the_health_check_shows_losses_after_the_node_and_a_node_that_serves_nothing() {
    let Some(site) = Site::new(1) else { return };
    let (cable, node) = (&site.cable, site.cable.start(&["--metrics", ADDRESS]));
    [0..20, 10..30].into_iter().for_each(|psns| site.send(&node, psns, TTL));
    let (code, body) = get(cable, "/healthz");
    assert!(code == 200 && body.contains("warning: packets have been lost after"), "{body}");
    // The verdict covers ten seconds, so a stalled test needs further losses.
    poll("an unhealthy node", || {
        site.send(&node, 28..30, TTL);
        Some(get(cable, "/healthz"))
            .filter(|it| it.0 == 503 && it.1.contains("lost after the node"))
    });
    drop(node);

    let _node = cable.start(&["--metrics", ADDRESS, "--rate=1G", "--serve=198.18.2.0/24=5G"]);
    assert_eq!(get(cable, "/healthz"), (503, "serves nothing\n".into()));
}
