//! Tests `inspect` and `replay` on the captures in `tests/traces/field`.

use crate::replay::Cable;
use crate::*;
use spillway::trace::{Decoded, Extent};
use spillway::wire::{Encapsulation, icrc};

fn summary(name: &str) -> Json {
    json(&bench(&["inspect", "--json", &field(name)]))
}

fn field_frames(name: &str) -> Vec<Vec<u8>> {
    Reader::open(Path::new(&field(name))).unwrap().map(|it| it.unwrap().frame.unwrap()).collect()
}

#[test]
fn inspect_gives_the_right_counts_for_every_field_capture() {
    let keys = ["roce_packets", "psn_gaps", "resends", "duplicates", "cut_short", "cut_by_switch"];
    for (name, flows, expected) in [
        ("two-tenants", 2, [4, 0, 0, 0, 0, 0]),
        ("two-tenants-node", 2, [6, 0, 0, 1, 0, 0]),
        ("spectrum-mirror", 1, [2, 0, 0, 0, 0, 0]),
        ("nested-tunnel", 1, [2, 0, 0, 0, 0, 0]),
        ("other-overlay", 1, [2, 0, 0, 0, 0, 0]),
        ("link-shim", 1, [2, 0, 0, 0, 0, 0]),
        ("roce-v1", 0, [0; 6]),
        ("switch-cut", 1, [3, 1, 0, 0, 3, 3]),
        ("trimmed", 1, [3, 0, 0, 0, 1, 1]),
        ("seen-twice", 1, [4, 0, 0, 2, 0, 0]),
        ("qp-reused", 2, [4, 0, 0, 0, 0, 0]),
        ("xrc-read", 1, [2, 1, 0, 0, 0, 0]),
        ("bystander", 0, [0; 6]),
        ("modified-pcap", 1, [2, 0, 0, 0, 0, 0]),
        ("compressed", 1, [2, 0, 0, 0, 0, 0]),
        ("compressed-lz4", 1, [2, 0, 0, 0, 0, 0]),
        ("fcs-kept", 1, [2, 0, 0, 0, 0, 0]),
        ("clock-step", 1, [6, 0, 0, 0, 0, 0]),
    ] {
        let summary = summary(name);
        assert_eq!(
            (summary["flows"].list().len(), counts(&summary, keys)),
            (flows, expected),
            "{name}"
        );
        assert_eq!(counts(&summary, ["malformed", "bad_icrcs", "go_backs"]), [0; 3], "{name}");
    }
}

#[test]
fn inspect_names_tunnels_headers_tenants_and_what_is_not_roce() {
    for (name, key, kind, count) in [
        ("spectrum-mirror", "tunnels", "spectrum", 2),
        ("nested-tunnel", "tunnels", "erspan2", 2),
        ("nested-tunnel", "tunnels", "vxlan", 2),
        ("other-overlay", "tunnels", "geneve", 2),
        ("link-shim", "other_headers", "arista_timestamp", 2),
        ("roce-v1", "not_roce", "RoCE v1", 2),
        ("bystander", "not_roce", "later fragment of UDP", 1),
    ] {
        assert_eq!(summary(name)[key][kind].count(), count);
        assert!(String::from_utf8_lossy(&bench(&["inspect", &field(name)]).stdout).contains(kind));
    }
    let (overlay, vlans) = (summary("two-tenants"), summary("two-tenants-node"));
    assert_eq!([0, 1].map(|flow| overlay["flows"][flow]["vni"].count()), [10, 20]);
    assert_eq!([0, 1].map(|flow| vlans["flows"][flow]["vlans"][0].count()), [30, 40]);
}

#[test]
fn a_fragmented_mirror_is_read_from_its_first_fragment() {
    let mut first = frames("deflected-erspan2").remove(0);
    first.truncate(1514);
    first[16..22].copy_from_slice(&[0x05, 0xdc, 0, 0, 0x20, 0]);
    let summary = inspect(&[first], usize::MAX);
    assert_eq!(
        counts(&summary, ["roce_packets", "fragmented", "cut_short", "malformed"]),
        [1, 1, 0, 0]
    );
}

#[test]
fn replay_readdresses_a_cut_mirror_and_pad_restores_what_a_switch_cut() {
    let Some(cable) = Cable::new(1500) else { return };
    json(&cable.replay(&["-t", "--to", "198.18.3.1", &field("to-ignored")]));
    let [frame] = &cable.received()[..] else { panic!("one frame was sent") };
    assert_eq!(frame[30..34], [198, 18, 3, 1]);
    assert_eq!(frame[34..], field_frames("to-ignored")[0][34..]);
    assert_eq!(Decoded::new(frame, 0).extent, Extent::CutBySwitch);

    for name in ["switch-cut", "trimmed"] {
        json(&cable.replay(&["-t", "--pad", "--to", "198.18.3.1", &field(name)]));
        let restored = cable.received().into_iter().map(|frame| {
            let (encap, roce) = Encapsulation::with_roce(&frame).unwrap();
            (roce.ip.total_len, icrc::verify(&roce, &frame[encap.start..]))
        });
        assert_eq!(Vec::from_iter(restored), [(1068, true); 3], "{name}");
    }
}

#[test]
fn replay_skips_a_tunnel_that_it_cannot_rewrite() {
    let Some(cable) = Cable::new(1500) else { return };
    let mut frames = field_frames("switch-cut");
    frames[1][20] = 0x20;
    let file = capture(&frames, usize::MAX);
    for flags in [&["--to", "198.18.3.1"][..], &["--encap", "none"]] {
        let report = json(&cable.replay(&[flags, &["-t", file.path().to_str().unwrap()]].concat()));
        assert_eq!(
            [&report["packets"], &report["skipped"]["not_rewritten"]].map(Json::count),
            [2, 1]
        );
    }
}

#[test]
fn replay_renumbers_past_a_final_read_and_within_any_tunnel() {
    let Some(cable) = Cable::new(1500) else { return };
    for (name, expected) in
        [("read-renumber", [0, 4, 8, 12, 16, 20]), ("nested-tunnel", [1, 2, 3, 4, 5, 6])]
    {
        for how in ["--preload-pcap", "--stream"] {
            json(&cable.replay(&["-t", how, "--loop=3", "--renumber", &field(name)]));
            let received = cable.received();
            let psns = received.iter().map(|it| Decoded::new(it, 0).roce.unwrap().psn.get());
            assert_eq!(Vec::from_iter(psns), expected);
            assert_eq!(inspect(&received, usize::MAX)["bad_icrcs"], 0);
        }
    }
}

#[test]
fn replay_strips_a_declared_fcs_and_keeps_an_inner_tag() {
    let Some(cable) = Cable::new(1500) else { return };
    json(&cable.replay(&["-t", &field("fcs-kept")]));
    assert_eq!(Vec::from_iter(cable.received().iter().map(Vec::len)), [122, 1514]);
    // The listener's kernel takes the tag off, so only the bytes sent show it.
    let report = json(&cable.replay(&["-t", "--encap", "none", &field("inner-vlan")]));
    assert_eq!(report["bytes"], 2 * 126);
    assert_eq!(Vec::from_iter(cable.received().iter().map(Vec::len)), [122, 122]);
}

#[test]
fn replay_keeps_the_gaps_after_a_clock_step_and_says_so() {
    let Some(cable) = Cable::new(1500) else { return };
    let output = cable.replay(&["--multiplier=10", &field("clock-step")]);
    let report = json(&output);
    // Four gaps of 10 ms, and the average gap of 8 ms that ends the loop.
    assert_eq!(
        (report["requested"]["pps"].figure().round(), report["clock_steps"].count()),
        (125.0, 1)
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("clock steps back once"));
}
