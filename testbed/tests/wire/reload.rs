//! Tests reloading a real node's config file, and the limits on its log.

use crate::rig::*;
use rustix::process::Signal;
use spill_node::Command;
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{Address, Tunnel, TunnelKind};

#[test]
fn a_bad_reload_changes_nothing_and_a_higher_rate_releases_the_backlog() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let (node, file) = start_with_file(&cable, "rate = '1kbit'\nmax_hold = '60s'", &[]);
    let packets = flow(1, 200, 1400);
    cable.deflect(&node, &packets, 100);
    assert!(cable.expect(1) == packets[..1]);

    reload(&node, &file, "rate = '1G'\nmax_hlod = '60s'", "line 3: there is no key `max_hlod`");
    let kept = status(&node);
    assert_eq!((kept.rate_bps, kept.held, kept.reloads.failed), (1000, 199, 1));
    assert!(kept.warnings[0].contains("the last reload failed"));

    let settings = "rate = '1G'\nmax_hold = '60s'\nbatch = 8";
    reload(&node, &file, settings, "reloaded rate; not until a restart: batch");
    assert!(cable.expect(199) == packets[1..]);
    assert_eq!(settle(&node).warnings, ["the config file has changes that need a restart: batch"]);
}

#[test]
fn reloads_under_load_lose_nothing() {
    needs_root!();
    let cable = Cable::new(1500, 4);
    for io in BOTH_IO_MODES {
        let (node, file) =
            start_with_file(&cable, "", &["--io", io, "--workers=2", "--max-hold=60s"]);
        let flows = (1..=8).map(|to| flow(to, 2000, 64)).collect::<Vec<_>>();
        for round in 0..40 {
            let prefixes = ["", "'198.18.2.0/30=20M'", "'198.18.2.0/24=50M', '198.18.2.0/30=9M'"];
            let sources = ["'0.0.0.0/0'", "'198.18.2.0/24'", "'198.18.2.200', '2001:db8::/32'"];
            let settings = format!(
                "version = 2\nrate = '{}M'\nprefix_rate = [{}]\nallow_from = [{}]",
                50 + round,
                prefixes[round % 3],
                sources[round / 2 % 3]
            );
            std::fs::write(&file, settings).unwrap();
            node.signal(Signal::HUP).unwrap();
            let burst = flows.iter().flat_map(|flow| &flow[50 * round..][..50]);
            burst.for_each(|packet| cable.send(&cable.plain(packet)));
            logged(&node, "reloaded");
        }
        let (mut returned, mut sent) = (cable.expect(16_000), flows.concat());
        returned.sort();
        sent.sort();
        assert!(returned == sent && settle(&node).reloads.succeeded == 40);
    }
}

#[test]
fn only_the_ports_subnets_and_the_allowed_networks_may_tunnel_and_grant() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let send_from = |source: &str, psn| {
        let source: Address = source.parse().unwrap();
        let destination = spill_lab::Pair::endpoints(!source.is_ipv4()).1;
        let packet = packet(host(false, 1), 7, psn, 64);
        let (tunnel, header) =
            (Tunnel { kind: TunnelKind::Gre, id: 1, source, destination }, cable.header(&packet));
        cable.send(&tunnel.wrap(header, &header, &packet, 0));
        let mut frame =
            spillway::wire::Ethernet::new(header.destination, header.source, source.ether_type())
                .frame(&[]);
        let grant = Grant { queue: 1, epoch: 1, limit: 0, used: 0, wants_report: false };
        Message::Grant(grant).append(source, destination, &mut frame);
        cable.send(&frame);
    };
    for io in BOTH_IO_MODES {
        let (node, file) = start_with_file(&cable, "", &["--io", io, "--max-hold=60s"]);
        let send_all = |first: u32| {
            let sources = ["198.18.3.254", "2001:db8:3::254", "2001:db8::254", "198.18.0.254"];
            sources.into_iter().zip(first..).for_each(|(source, psn)| send_from(source, psn));
        };
        let counts = |returned| {
            cable.expect(returned);
            let status = settle(&node);
            (status.feedback["grant"], status.ports[0].kernel_drops["not_allowed"])
        };
        send_all(0);
        assert_eq!(counts(2), (2, 4), "{io}");
        let warning = status(&node).warnings.concat();
        assert!(warning.contains("--allow-from") && warning.contains("198.18.0.254"), "{warning}");
        reload(&node, &file, "allow_from = '198.18.0.254'", "reloaded allow_from");
        send_all(10);
        assert_eq!(counts(3), (5, 6), "{io}");
        assert!(!warns_of(&status(&node), "198.18.0.254"));
        reload(&node, &file, "allow_from = []", "reloaded allow_from");
        send_all(20);
        assert_eq!(counts(2), (7, 10), "{io}");
    }
}

#[test]
fn a_flood_of_drops_and_of_link_changes_logs_only_a_few_lines() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&[]);
    assert!(node.banner().contains("tunnels and grants: 198.18.3.0/24"));
    cable.deflect(&node, &vec![flow(1, 1, 64)[0][..50].to_vec(); 5000], 500);
    logged(&node, "truncated");
    for up in (0..100).map(|i| i % 2 == 1) {
        cable.pair.switch.set_up(up).unwrap();
        node.ask(Command::Status).unwrap();
    }
    node.signal(Signal::TERM).unwrap();
    let lines = std::iter::from_fn(|| node.next_logged(TIMEOUT));
    let lines = Vec::from_iter(lines.take_while(|line| !line.starts_with("stopping")));
    assert_eq!(lines.iter().filter(|line| line.contains("carrier")).count(), 20, "{lines:?}");
    assert!(lines.len() < 25, "{lines:?}");
}
