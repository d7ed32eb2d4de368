//! Tests `spill-bench generate`.

use crate::*;

pub fn generate(arguments: &[&str]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let output = bench(&[&["generate", "-w", file.path().to_str().unwrap()], arguments].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    file
}

#[test]
fn every_pattern_makes_valid_flows_in_any_tunnel() {
    for (pattern, flows) in [("incast", 10), ("all-to-all", 40), ("bursts", 10)] {
        for (tunnel, family, mtu) in [
            ("none", "--dscp=26", "256"),
            ("vxlan", "--ipv6", "4KiB"),
            ("erspan3", "--dscp=1", "1024"),
        ] {
            let file = generate(&[
                pattern,
                "-n1000",
                "--hosts=5",
                "--qps=2",
                "--burst=200us",
                "--encap",
                tunnel,
                family,
                "--mtu",
                mtu,
            ]);
            let summary = json(&bench(&["inspect", "--json", file.path().to_str().unwrap()]));
            let keys = ["roce_packets", "bad_icrcs", "psn_gaps", "resends", "malformed"];
            assert_eq!(counts(&summary, keys), [1000, 0, 0, 0, 0], "{pattern} {tunnel}");
            assert_eq!(summary["flows"].list().len(), flows, "{pattern}");
            assert!(tunnel == "none" || summary["tunnels"][tunnel] == 1000, "{summary}");
        }
    }
}

#[test]
fn bursts_run_at_the_rate_with_gaps_between() {
    // A frame takes 100 µs.
    let file =
        generate(&["bursts", "-n25", "--mtu=192", "--rate=20Mbit", "--burst=1ms", "--gap=7ms"]);
    let times = Vec::from_iter(Reader::open(file.path()).unwrap().map(|it| it.unwrap().time));
    let pauses = times
        .windows(2)
        .enumerate()
        .filter(|(_, pair)| pair[1] - pair[0] > Duration::from_micros(110));
    assert_eq!(
        Vec::from_iter(pauses.map(|(i, pair)| (i, (pair[1] - pair[0]).as_micros()))),
        [(9, 7100), (19, 7100)]
    );
}

#[test]
fn a_capture_that_cannot_fit_is_refused_before_its_file_is_emptied() {
    let file = generate(&["incast", "-n1"]);
    let output =
        bench(&["generate", "incast", "-n1000000000000", "-w", file.path().to_str().unwrap()]);
    assert!(failure(&output).contains("fewer --packets"));
    assert_eq!(Reader::open(file.path()).unwrap().count(), 1);
}
