//! Tests how a real node starts, stops, restarts and answers on its control socket.

use crate::rig::*;
use rustix::process::Signal;
use spill_node::Command;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

fn has_xdp_program(cable: &Cable) -> bool {
    cable.pair.node.with_interface(|it| Ok(it.xdp_program.is_some())).unwrap()
}

#[test]
fn sigterm_drains_even_a_paused_node_then_reports() {
    needs_root!();
    let cable = Cable::new(1500, 4);
    for io in BOTH_IO_MODES {
        let node = cable.start(&[
            "--io",
            io,
            "--workers",
            "2",
            "--max-hold",
            "60s",
            "--drain-timeout",
            "20s",
        ]);
        node.ask(Command::Pause).unwrap();
        let packets = flow(1, 500, 1024);
        packets.iter().for_each(|packet| cable.send(&cable.plain(packet)));
        node.signal(Signal::TERM).unwrap();
        assert!(cable.expect(500) == packets);
        let (exit, report) = node.wait().unwrap();
        assert!(
            exit.success() && report.starts_with("stopped") && report.contains(" 500\n"),
            "{report}"
        );
        assert!(!has_xdp_program(&cable));
    }
}

#[test]
fn packets_abandoned_on_a_second_signal_or_arriving_during_a_stop_are_counted() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&["--rate", "1kbit", "--max-hold", "60s", "--drain-timeout", "60s"]);
    cable.deflect(&node, &flow(1, 100, 1400), 100);
    cable.expect(1);
    node.signal(Signal::TERM).unwrap();
    wait_for(&node, |status| status.state == "draining");
    cable.deflect(&node, &flow(2, 7, 64), 7);
    node.signal(Signal::TERM).unwrap();
    let (exit, report) = node.wait().unwrap();
    assert!(
        exit.success() && report.contains(" 99  abandoned") && report.contains(" 7  stopping"),
        "{report}"
    );
}

#[test]
fn sigkill_leaves_nothing_attached_and_a_restart_need_not_wait() {
    needs_root!();
    let cable = Cable::new(4400, 2);
    let mut node = cable.start(&[]);
    for _ in 0..5 {
        assert!(has_xdp_program(&cable));
        node.signal(Signal::KILL).unwrap();
        node = cable.start(&[]);
        cable.deflect(&node, &flow(1, 3, 4096), 3);
        cable.expect(3);
        assert_eq!(status(&node).io, "xdp-native-copy");
    }
    drop(node);
    assert!(!has_xdp_program(&cable));
}

#[test]
fn packets_are_held_while_the_link_is_down() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&["--max-hold", "60s"]);
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &flow(1, 50, 64), 50);
    cable.pair.switch.set_up(false).unwrap();
    node.ask(Command::Resume).unwrap();
    std::thread::sleep(QUIET_TIME);
    assert_eq!((status(&node).held, status(&node).ports[0].carrier), (50, false));
    cable.pair.switch.set_up(true).unwrap();
    assert_eq!(settle(&node).reinjected, 50);
}

#[test]
fn a_start_that_cannot_work_says_why_and_what_to_do() {
    needs_root!();
    let cable = Cable::new(1500, 16);
    let refusal =
        |flags: &[&str]| cable.try_start(flags).err().expect("it must not start").to_string();
    for (flags, expected) in [
        (&["--zero-copy", "on"][..], "does not offer it\n  fix: leave out --zero-copy"),
        (&["--pool", "1MiB"], "16 RX queues\n  fix: pass --pool 4MiB"),
        (&["--pool", "256"], "too small"),
        (&["--pool", "900TiB"], "that is free\n  fix: pass a smaller --pool"),
        (&["--rate", "fast"], "like 10Gbit"),
    ] {
        assert!(refusal(flags).contains(expected), "{}", refusal(flags));
    }
    let node = cable.start(&["--io", "packet"]);
    assert!(refusal(&["--io", "packet"]).contains("another spill-node is running on node0"));
    drop(node);
    cable.pair.node.set_up(false).unwrap();
    assert!(refusal(&[]).contains("node0 is down\n  fix: ip link set node0 up"));
}

#[test]
fn the_control_commands_work_on_a_path_despite_a_stale_socket_and_a_bad_client() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("node.sock");
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let spawn = |arguments: &[&str]| {
        let mut command = process::Command::new(LAB);
        command.arg("node").args(arguments).arg("--control").arg(&path);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        cable.pair.node.namespace.enter(|| Ok(command.spawn().unwrap())).unwrap()
    };
    let output = |arguments: &[&str]| {
        let mut child = spawn(arguments);
        let _keeps_it_alive = child.stdin.take();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    };
    let mut node = spawn(&["run", "--iface", "node0", "--pool", "8MiB", "--max-hold", "60s"]);
    let deadline = Instant::now() + TIMEOUT;
    let _silent_client = std::iter::repeat_with(|| {
        UnixStream::connect(&path).inspect_err(|_| std::thread::sleep(Duration::from_millis(5)))
    })
    .take_while(|_| Instant::now() < deadline)
    .find_map(Result::ok);

    let (mut bad_client, mut reply) = (UnixStream::connect(&path).unwrap(), String::new());
    bad_client.write_all(b"{\"command\":\"explode\"}\n").unwrap();
    bad_client.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("{\"error\":"), "{reply}");

    assert_eq!(output(&["pause"]), "paused, holding 0 packets\n");
    flow(1, 5, 64).iter().for_each(|packet| cable.send(&cable.plain(packet)));
    let json = Json::parse(output(&["status", "--json"]));
    assert_eq!(
        [&json["received"], &json["held"], &json["ports"][0]["rx_queues"][0]["packets"]]
            .map(Json::count),
        [5; 3]
    );
    assert!(output(&["resume"]).starts_with("running"));
    cable.expect(5);
    node.wait().unwrap();
}
