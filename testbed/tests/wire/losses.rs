//! Tests that a node warns of and logs every loss that it can see, and that `drain` and the health
//! check take the loss into account.

use crate::metrics::{ADDRESS, get};
use crate::rig::*;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use spill_node::Command;
use spillway::wire::{Ethernet, Tunnel, TunnelKind};

#[test]
fn a_node_whose_switch_tunnels_from_a_loopback_names_that_address_and_is_not_healthy() {
    needs_root!();
    for io in BOTH_IO_MODES {
        let cable = Cable::new(1500, 1);
        let node = cable.start(&["--io", io, "--metrics", ADDRESS]);
        let (source, destination) = ([198, 18, 0, 254].into(), spill_lab::Pair::endpoints(false).1);
        let (tunnel, packet) =
            (Tunnel { kind: TunnelKind::Gre, id: 0, source, destination }, &flow(1, 1, 64)[0]);
        let frame = tunnel.wrap(cable.header(packet), &cable.header(packet), packet, 0);
        assert_eq!((get(&cable, "/healthz").0, status(&node).warnings.len()), (200, 0));
        // The health check looks at the last ten seconds, so traffic is sent until the check has
        // noticed the loss.
        let refusal = (0..100).find_map(|_| {
            (0..50).for_each(|_| cable.send(&frame));
            Some(get(&cable, "/healthz")).filter(|it| it.0 == 503)
        });
        assert!(refusal.unwrap().1.starts_with("most traffic is being lost: not_allowed"));
        let status = status(&node);
        assert!(
            status.warnings.len() == 1 && warns_of(&status, "--allow-from 198.18.0.254"),
            "{status}"
        );
        logged(&node, "--allow-from 198.18.0.254");
    }
}

#[test]
fn drain_fails_with_the_count_of_what_the_kernel_dropped_meanwhile() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    // At this rate the node cannot empty, so the drain lasts until the rate is raised.
    let file = tempfile::NamedTempFile::new().unwrap();
    let set_rate = |rate| std::fs::write(&file, format!("version = 2\nrate = '{rate}'")).unwrap();
    set_rate("1kbit");
    let config = format!("--config={}", file.path().display());
    let node = cable.start(&[&config, "--rx-ring=256", "--feedback=none", "--max-hold=10min"]);
    cable.deflect(&node, &flow(1, 100, 1024), 100);
    let drain = cable.spawn(&["drain", CONTROL, "--settle=100ms", "--timeout=10min"]);
    wait_for(&node, |status| status.state == "withdrawn");

    // A frame of another protocol is no loss, though the interface counts it as dropped.
    let lldp = Ethernet::new(cable.pair.node.mac, cable.pair.switch.mac, 0x88cc).frame(&[0; 46]);
    (0..20).for_each(|_| cable.send(&lldp));
    let calm = wait_for(&node, |it| it.ports[0].kernel_drops["interface_rx_dropped"] == 20);
    assert_eq!(calm.warnings, [""; 0]);

    node.signal(Signal::STOP).unwrap();
    flow(2, 5000, 64).iter().for_each(|packet| cable.send(&cable.plain(packet)));
    node.signal(Signal::CONT).unwrap();
    set_rate("1Gbit");
    node.signal(Signal::HUP).unwrap();
    let (output, status) = (finish(drain), status(&node));
    let lost = 5100 - status.received;
    assert!(lost > 0 && warns_of(&status, "rx_dropped") && status.warnings.len() == 1, "{status}");
    let [said, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(said.contains(&format!("dropped {lost};")), "{said}{error}");
    assert!(error.contains(&format!("rx_dropped {lost}")) && !output.status.success(), "{error}");
}

#[test]
fn frames_that_only_the_interface_has_counted_are_a_loss_too() {
    needs_root!();
    let cable = Cable::new(4400, 1);
    crate::interfaces::run(&cable.pair.node, "ip link set node0 mtu 1500");
    let node = cable.start(&["--xdp-mode=generic"]);
    for packet in flow(1, 30, 4096) {
        cable.socket.send(&cable.plain(&packet)).unwrap_err();
    }
    let status = status(&node);
    assert_eq!(status.ports[0].interface_losses["interface_rx_dropped"], 30);
    assert!(warns_of(&status, "interface_rx_dropped"), "{status}");
    logged(&node, "interface_rx_dropped 30");
}

#[test]
fn a_node_that_cannot_look_at_its_interface_for_a_while_keeps_what_it_holds() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let (node, packets) = (cable.start(&["--max-hold=10min"]), flow(1, 50, 64));
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &packets, 50);
    let limit = |limit| prlimit(Pid::from_raw(node.id() as i32), Resource::Nofile, limit).unwrap();
    let usual = limit(Rlimit { current: Some(8), ..getrlimit(Resource::Nofile) });
    logged(&node, "cannot list the interfaces");
    limit(usual);
    node.ask(Command::Resume).unwrap();
    assert!(cable.expect(50) == packets);
}

#[test]
fn packets_with_two_tags_are_not_lost_although_the_kernel_counts_its_copies_as_dropped() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&["--io=packet", "--feedback=none"]);
    let tags = [0x88, 0xa8, 0, 10, 0x81, 0, 0, 20];
    for frame in flow(1, 200, 64).iter().map(|packet| cable.plain(packet)) {
        cable.send(&[&frame[..12], &tags, &frame[12..]].concat());
    }
    let status = wait_for(&node, |it| it.ports[0].kernel_drops["interface_rx_dropped"] >= 200);
    assert_eq!((status.received, status.losing, status.warnings), (200, None, Vec::new()));
}
