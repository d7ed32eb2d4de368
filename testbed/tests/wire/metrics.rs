//! Tests a real node's metrics and health endpoints.

use crate::rig::*;
use spill_lab::NodeProcess;
use spill_node::Command;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{self, Stdio};

pub const ADDRESS: &str = "198.18.3.1:9791";

fn start(cable: &Cable) -> NodeProcess {
    cable.start(&["--metrics", ADDRESS, "--max-hold=60s", "--workers=2"])
}

/// Connects from the switch's side, so that the connection passes through the XDP program.
fn connect(cable: &Cable) -> TcpStream {
    let stream =
        cable.pair.switch.namespace.enter(|| Ok(TcpStream::connect(ADDRESS).unwrap())).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

fn exchange(cable: &Cable, request: &str) -> (u16, String) {
    let (mut stream, mut answer) = (connect(cable), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

pub fn get(cable: &Cable, path: &str) -> (u16, String) {
    exchange(cable, &format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n"))
}

#[test]
fn metrics_agree_with_the_traffic_and_do_not_grow_with_it() {
    needs_root!();
    let cable = Cable::new(1500, 2);
    let node = start(&cable);
    let series = get(&cable, "/metrics").1.lines().count();
    assert_eq!(get(&cable, "/healthz"), (200, "ok\n".into()));
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &Vec::from_iter((1..=199).flat_map(|to| flow(to, 1, 944))), 100);
    cable.deflect(&node, &[flow(1, 1, 64)[0][..50].to_vec()], 1);
    assert_eq!(get(&cable, "/healthz"), (503, "paused\n".into()));
    assert!(get(&cable, "/metrics").1.contains("\nspillway_held_packets 199\n"));
    assert!(cable.output_of(&["top", CONTROL, "-d", "0.1"]).contains("199 packets"));
    node.ask(Command::Resume).unwrap();
    cable.expect(199);

    let page = get(&cable, "/metrics?x=1").1;
    assert_eq!(page.lines().count(), series);
    for line in [
        "spillway_received_packets_total 200",
        "spillway_reinjected_bytes_total 199398",
        "spillway_dropped_packets_total{reason=\"truncated\"} 1",
        "spillway_hold_time_seconds_bucket{le=\"0.05\"} 0",
        "spillway_hold_time_seconds_count 199",
    ] {
        assert!(page.lines().any(|it| it == line), "{line} in\n{page}");
    }
    let mut samples = page.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    assert!(samples.all(|line| line.starts_with("spillway_")));

    if !spill_lab::skip_without(&["promtool"]) {
        let mut promtool = process::Command::new("promtool");
        let mut promtool =
            promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
        assert!(promtool.wait().unwrap().success());
    }
}

#[test]
fn slow_oversized_and_wrong_requests_hold_up_no_other() {
    needs_root!();
    let cable = Cable::new(1500, 2);
    let node = start(&cable);
    let begin = |_| {
        let mut stream = connect(&cable);
        stream.write_all(b"GET /metr").map(|()| stream).unwrap()
    };
    let mut slow = Vec::from_iter((0..300).map(begin));
    assert_eq!(get(&cable, &format!("/{}", "a".repeat(20_000))).0, 431);
    assert_eq!(exchange(&cable, "POST /metrics HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(exchange(&cable, "\0\0\0\r\n\r\n").0, 400);
    assert_eq!((get(&cable, "/").0, get(&cable, "/healthz").0), (404, 200));
    assert_eq!(exchange(&cable, "HEAD /metrics HTTP/1.0\r\n\r\n"), (200, String::new()));
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", node.id())).unwrap().count();
    assert!(descriptors < 200, "{descriptors}");
    let answer = slow.pop().unwrap().read_to_end(&mut Vec::new());
    assert_eq!(answer.unwrap(), 0, "the node hangs up in the end");
}
