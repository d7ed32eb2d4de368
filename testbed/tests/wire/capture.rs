//! Tests `spill-node capture` on a running node.

use crate::rig::*;
use rustix::process::{Pid, Signal, kill_process};
use spill_lab::NodeProcess;
use spillway::trace::Reader;
use spillway::wire::TunnelKind;
use std::io::Read;
use std::path::Path;
use std::process::{self, Child};
use tempfile::NamedTempFile;

fn capture(cable: &Cable, file: &Path, flags: &[&str]) -> Child {
    let mut child =
        cable.spawn(&[&["capture", CONTROL, "-w", file.to_str().unwrap()], flags].concat());
    let mut said = [0; 9];
    child.stderr.as_mut().unwrap().read_exact(&mut said).unwrap();
    assert_eq!(&said, b"capturing");
    child
}

/// Waits for a capture to end, and returns its closing line.
fn end(child: Child) -> String {
    let output = finish(child);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said.lines().nth(1).unwrap().into()
}

fn interrupt(child: Child) -> String {
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    end(child)
}

fn frames(file: &Path) -> Vec<Vec<u8>> {
    Reader::open(file).unwrap().map(|record| record.unwrap().frame.unwrap()).collect()
}

fn start(cable: &Cable) -> (NodeProcess, NamedTempFile) {
    (cable.start(&["--max-hold=60s"]), NamedTempFile::new().unwrap())
}

#[test]
fn a_capture_has_each_packet_as_it_came_left_or_was_dropped() {
    needs_root!();
    let cable = Cable::new(4400, 1);
    let (node, file) = start(&cable);
    let child = capture(&cable, file.path(), &[]);
    assert!(cable.output_of(&["capture", CONTROL, "-w", "-"]).contains("another capture"));
    let packet = &flow(1, 1, 4096)[0];
    let (whole, cut) =
        (cable.tunnelled(TunnelKind::Vxlan, 5, true, packet), cable.plain(&packet[..60]));
    cable.send(&whole);
    cable.expect(1);
    cable.send(&cut);
    settle(&node);
    assert!(interrupt(child).starts_with("captured 4 packets"));
    let [came, left, came_cut, dropped] = &frames(file.path())[..] else {
        panic!("there are four")
    };
    assert!(*came == whole && left[14..] == packet[..] && *came_cut == cut && *dropped == cut);

    if !spill_lab::skip_without(&["tshark"]) {
        let mut tshark = process::Command::new("tshark");
        tshark.args([
            "-Tfields",
            "-e",
            "frame.packet_flags_direction",
            "-e",
            "frame.comment",
            "-r",
        ]);
        let seen = spill_lab::output(tshark.arg(file.path())).unwrap();
        assert!(
            seen.starts_with("0x00000001\t\n0x00000002\t\n0x00000001\t\n\tdropped: truncated"),
            "{seen}"
        );
    }
}

#[test]
fn each_capture_filter_and_limit_keeps_the_expected_packets() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let (node, file) = start(&cable);
    let mut psn = 0;
    let mut run = |flags: &[&str]| {
        let child = capture(&cable, file.path(), flags);
        for (ipv6, to, qp) in [(false, 1, 7), (false, 2, 7), (false, 2, 0x11), (true, 2, 0x11)] {
            psn += 1;
            cable.send(&cable.tunnelled(
                TunnelKind::Gre,
                1,
                false,
                &packet(host(ipv6, to), qp, psn, 500),
            ));
        }
        cable.expect(4);
        settle(&node);
        (interrupt(child), frames(file.path()))
    };
    for (flags, count) in [
        (&["--host=198.18.2.2"][..], 4),
        (&["--host=198.18.3.254"], 4),
        (&["--qp=0x11", "--only=leaving"], 2),
        (&["--qp=17", "--host=2001:db8::/32"], 2),
        (&["--only=dropped"], 0),
        (&["--count=3"], 3),
        (&["--size=2200B"], 3),
    ] {
        let (said, frames) = run(flags);
        assert_eq!(frames.len(), count, "{flags:?}: {said}");
    }
    assert!(file.as_file().metadata().unwrap().len() <= 2200);
    assert_eq!(Vec::from_iter(run(&["--snaplen=96"]).1.iter().map(Vec::len)), [96; 8]);
}

#[test]
fn a_stalled_reader_makes_the_capture_miss_packets_but_the_node_loses_none() {
    needs_root!();
    let cable = Cable::new(4400, 1);
    let (node, file) = start(&cable);
    let child = capture(&cable, Path::new("-"), &[]);
    let packets = flow(1, 4000, 4096);
    cable.deflect(&node, &packets, 200);
    assert!(cable.expect(4000) == packets);
    settle(&node);

    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = finish(child);
    std::fs::write(&file, output.stdout).unwrap();
    let (kept, said) = (frames(file.path()).len(), String::from_utf8(output.stderr).unwrap());
    assert!(
        (1000..8000).contains(&kept) && said.contains(&format!("missed {};", 8000 - kept)),
        "{said}"
    );
}

#[test]
fn missed_packets_are_reported_even_if_traffic_outlasts_the_capture() {
    needs_root!();
    let cable = Cable::new(4400, 1);
    let (node, _) = start(&cable);
    let mut child = capture(&cable, Path::new("-"), &["--only=arriving"]);
    let packets = flow(1, 8000, 4096);
    cable.deflect(&node, &packets[..4000], 200);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let mut file = child.stdout.take().unwrap();
    for packet in &packets[4000..] {
        cable.send(&cable.plain(packet));
        assert!(file.read(&mut [0; 1000]).is_ok());
    }
    std::io::copy(&mut file, &mut std::io::sink()).unwrap();
    let said = end(child);
    let number = |at| said.split([' ', ';']).nth(at).unwrap().parse::<u32>().unwrap();
    assert!(number(1) + number(7) >= 4000, "{said}");
}

#[test]
fn a_node_that_stops_finishes_the_file_with_what_it_abandoned() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let (node, file) = (
        cable.start(&["--rate=1kbit", "--max-hold=60s", "--drain-timeout=10ms"]),
        NamedTempFile::new().unwrap(),
    );
    let child = capture(&cable, file.path(), &["--only=dropped"]);
    cable.deflect(&node, &flow(1, 20, 1400), 20);
    cable.expect(1);
    node.signal(Signal::TERM).unwrap();
    assert!(end(child).ends_with("the node's stop"));
    assert_eq!(frames(file.path()).len(), 19);
}
