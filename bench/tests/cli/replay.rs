//! Tests `spill-bench replay` on a veth pair.

use crate::*;
use spill_lab::{Pair, skip_without_root};
use spillway::port::PacketSocket;
use spillway::trace::Decoded;
use spillway::wire::{Encapsulation, TunnelKind};

/// A veth pair with a listener on the node's end.
pub struct Cable {
    pub pair: Pair,
    pub listener: PacketSocket,
}

impl Cable {
    pub fn new(mtu: usize) -> Option<Self> {
        let pair = (!skip_without_root()).then(|| Pair::new(mtu, 1).unwrap())?;
        let listener = pair.node.with_interface(|it| PacketSocket::open(&it)).unwrap();
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&listener, 256 << 20).unwrap();
        Some(Self { pair, listener })
    }

    pub fn replay(&self, arguments: &[&str]) -> Output {
        let arguments = [&["replay", "--json", "-i", "switch0"], arguments].concat();
        self.pair.switch.namespace.enter(|| Ok(bench(&arguments))).unwrap()
    }

    pub fn received(&self) -> Vec<Vec<u8>> {
        let frames =
            std::iter::from_fn(|| self.listener.receive(Duration::from_millis(50)).unwrap());
        frames.filter(|frame| Decoded::new(frame, 0).roce.is_ok()).collect()
    }
}

#[test]
fn loops_deliver_exact_counts_of_unchanged_frames() {
    let Some(cable) = Cable::new(4400) else { return };
    let once = [frames("deflected-gre"), frames("send-write-mtu4096")].concat();
    for (io, mode) in [("auto", "xdp-copy"), ("packet", "packet")] {
        let files = [trace("deflected-gre"), trace("send-write-mtu4096")];
        let report =
            json(&cable.replay(&["--io", io, "--topspeed", "--loop", "50", &files[0], &files[1]]));
        assert_eq!(
            (counts(&report, ["packets", "loops"]), report["io"].text()),
            ([5300, 50], mode)
        );
        assert!(cable.received().iter().eq(once.iter().cycle().take(5300)));
    }
}

#[test]
fn a_duration_ends_an_endless_loop_at_the_requested_rate() {
    let Some(cable) = Cable::new(4400) else { return };
    // A stall at the start can take up the whole duration, and sending nothing is a failure.
    let report = unless_stalled(Duration::from_millis(200), || {
        let output =
            cable.replay(&["--pps=500", "--loop=0", "--duration=0.2", &trace("deflected-gre")]);
        output.status.success().then(|| json(&output)).ok_or_else(|| failure(&output))
    });
    assert_eq!(report["requested"]["pps"].figure().round(), 500.0);
    let [packets] = counts(&report, ["packets"]);
    assert!((1..=100).contains(&packets));
    assert_eq!(cable.received().len() as u64, packets);
}

#[test]
fn each_tunnel_reaches_a_node_found_by_arp_or_ndp() {
    let Some(cable) = Cable::new(4400) else { return };
    let plain = frames("deflected-plain");
    for (i, &kind) in TunnelKind::ALL.iter().enumerate() {
        let (from, to) = Pair::endpoints(i % 2 == 1);
        json(&cable.replay(&[
            "-t",
            "--to",
            &to.to_string(),
            "--encap",
            kind.name(),
            &trace("deflected-vxlan"),
        ]));
        let received = cable.received();
        assert_eq!(received.len(), 24);
        for (frame, plain) in received.iter().zip(&plain) {
            let (encap, _) = Encapsulation::with_roce(frame).unwrap();
            let tunnel = encap.tunnel.unwrap();
            assert_eq!((tunnel.kind, tunnel.source, tunnel.destination), (kind, from, to));
            assert_eq!(encap.outer.destination, cable.pair.node.mac);
            assert!(frame[encap.start..] == plain[14..]);
        }
    }
}

#[test]
fn padded_and_renumbered_loops_form_one_valid_transfer() {
    let Some(cable) = Cable::new(4400) else { return };
    let whole = frames("send-write-mtu4096");
    let headers = capture(&whole, 96);
    json(&cable.replay(&[
        "-t",
        "--pad",
        "--renumber",
        "--loop",
        "5",
        headers.path().to_str().unwrap(),
    ]));
    let received = cable.received();
    assert!(received.iter().map(Vec::len).eq(whole.iter().cycle().take(5 * 82).map(Vec::len)));
    assert_eq!(
        counts(&inspect(&received, usize::MAX), ["bad_icrcs", "psn_gaps", "resends"]),
        [0; 3]
    );
}

#[test]
fn what_cannot_be_sent_is_counted_and_sending_nothing_fails_with_the_reason() {
    let Some(cable) = Cable::new(1500) else { return };
    let report = json(&cable.replay(&["-t", &trace("send-write-mtu4096")]));
    let small = frames("send-write-mtu4096").iter().filter(|frame| frame.len() <= 1514).count();
    assert_eq!(
        [&report["packets"], &report["skipped"]["oversized"]].map(|it| it.count() as usize),
        [small, 82 - small]
    );

    let (big, empty, headers) =
        (trace("deflected-gre"), capture(&[], 0), capture(&frames("deflected-gre"), 96));
    for (arguments, expected) in [
        (&[big.as_str()][..], "ip link set switch0 mtu 4"),
        (&[headers.path().to_str().unwrap()], "--pad"),
        (&[empty.path().to_str().unwrap()], "has no packets"),
        (&["--encap", "gre", &big], "--to"),
        (&["--to", "198.18.3.77", &big], "does not answer ARP"),
    ] {
        let error = failure(&cable.replay(arguments));
        assert!(error.contains(expected), "{error}");
    }
    cable.pair.node.set_up(false).unwrap();
    assert!(failure(&cable.replay(&[&big])).contains("no carrier"));
}

#[test]
fn a_streamed_capture_is_sent_as_a_loaded_one_is() {
    let Some(cable) = Cable::new(4400) else { return };
    // Several chunks, and long enough to be read ahead.
    let file = crate::generate::generate(&["all-to-all", "-n4200", "--mtu=4096", "--hosts=3"]);
    let [loaded, streamed] = ["--preload-pcap", "--stream"].map(|how| {
        let report = json(&cable.replay(&[
            how,
            "-t",
            "-l3",
            "--renumber",
            file.path().to_str().unwrap(),
            &trace("go-back-n"),
        ]));
        (counts(&report, ["packets", "loops", "bytes"]), cable.received())
    });
    assert!(loaded == streamed && loaded.1.len() > 3 * 4200);
}

#[test]
fn a_fifo_is_streamed_once_and_refused_for_more() {
    let Some(cable) = Cable::new(4400) else { return };
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo").display().to_string();
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    assert!(failure(&cable.replay(&["--stream", "--loop=2", &fifo])).contains("only once"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::fs::write(&fifo, std::fs::read(trace("deflected-gre")).unwrap()).unwrap()
        });
        assert_eq!(json(&cable.replay(&["--stream", "-t", &fifo]))["packets"], 24);
    });
}

#[test]
fn losing_the_carrier_ends_an_endless_replay_with_its_report() {
    for io in ["packet", "xdp"] {
        let Some(cable) = Cable::new(4400) else { return };
        let output = std::thread::scope(|scope| {
            scope.spawn(|| {
                let is_sent = |frame: Vec<u8>| Encapsulation::with_roce(&frame).is_ok();
                let mut frames = (0..100)
                    .map_while(|_| cable.listener.receive(Duration::from_secs(30)).unwrap());
                assert!(frames.any(is_sent));
                cable.pair.node.set_up(false).unwrap();
            });
            cable.replay(&[
                "--io",
                io,
                "--pps=1000",
                "--loop=0",
                "--duration=60",
                &trace("deflected-gre"),
            ])
        });
        assert!(failure(&output).contains("switch0 lost its carrier"), "{}", failure(&output));
        assert!(Json::printed(&output)["packets"].count() > 0);
    }
}

#[test]
fn a_long_gap_is_announced_and_maxsleep_shortens_it() {
    let Some(cable) = Cable::new(1500) else { return };
    // The capture has gaps of 1 ms, a minute and 1 ms. The next loop would start 20 s later.
    for (maxsleep, millis) in [("50", 102.0), ("0.01s", 22.0)] {
        let output = cable.replay(&["--maxsleep", maxsleep, &field("qp-reused")]);
        assert_eq!((4e3 / json(&output)["requested"]["pps"].figure()).round(), millis);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("gap"));
    }
    let start = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spill-bench"));
        command.args(["replay", "-i", "switch0", &field("qp-reused")]);
        Ok(command.stderr(std::process::Stdio::piped()).spawn().unwrap())
    };
    let mut replay = cable.pair.switch.namespace.enter(start).unwrap();
    let lines = std::io::BufRead::lines(std::io::BufReader::new(replay.stderr.take().unwrap()));
    let note = lines.map(Result::unwrap).find(|line| line.contains("gap"));
    replay.kill().and_then(|()| replay.wait()).unwrap();
    assert!(note.unwrap().contains("s after packet 2; --maxsleep"));
}
