//! Tests `spill-node doctor` on real interfaces.

use crate::rig::*;
use std::process::Command;

/// Runs `doctor`. Returns whether it succeeded, and a function that gives a check's status and
/// text.
fn doctor(cable: &Cable) -> (bool, impl Fn(&str) -> String + use<>) {
    let output = finish(cable.spawn(&["doctor", "--iface=node0", "--json"]));
    let json = Json::printed(&output);
    let of = move |check: &str| {
        let findings = json["findings"].list().iter().filter(|it| it["check"] == check);
        findings.map(|it| format!("{} {}", it["status"], it["finding"].text())).collect()
    };
    (output.status.success(), of)
}

#[test]
fn check_and_doctor_refuse_settings_that_the_link_cannot_meet() {
    needs_root!();
    let (cable, file) = (Cable::new(1500, 1), tempfile::NamedTempFile::new().unwrap());
    let path = file.path().to_str().unwrap();
    let outcomes = |settings: &str| {
        std::fs::write(path, format!("version = 2\niface = 'node0'\n{settings}")).unwrap();
        [&["check", path][..], &["doctor", "--config", path]].map(|it| finish(cable.spawn(it)))
    };
    // A veth reports 10 Gbit/s.
    assert!(outcomes("rate = '10G'\nserve = '2001:db8:2::/64'")[0].status.success());
    crate::site::shell(&cable.pair.node, "echo 1 >/proc/sys/net/ipv6/conf/node0/disable_ipv6");
    for (settings, cause) in [
        ("rate = '11G'", "but node0 runs at 10"),
        ("gateway = '02:00:00:00:03:01'", "the MAC of node0 itself"),
        ("serve = '2001:db8:2::/64'", "no IPv6 address to send markers from"),
    ] {
        for output in outcomes(settings) {
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!output.status.success() && said.contains(cause), "{said}");
        }
    }
}

#[test]
fn doctor_reports_the_interface_a_running_node_and_another_xdp_program() {
    needs_root!();
    if spill_lab::skip_without(&["ip"]) {
        return;
    }
    let cable = Cable::new(4400, 4);
    let (is_fit, of) = doctor(&cable);
    assert!(is_fit && of("driver").contains("veth") && of("host_tunnels").starts_with("\"ok"));

    let file = tempfile::NamedTempFile::new().unwrap();
    let settings =
        "version = 2\ncores = 999\nnuma_node = 63\nmetrics = '198.18.9.9:1'\nrx_ring = 32768";
    std::fs::write(&file, settings).unwrap();
    let said =
        cable.output_of(&["doctor", "--iface=node0", "--config", file.path().to_str().unwrap()]);
    assert_eq!(said.matches("PROBLEM").count(), 4, "{said}");

    let node = cable.start(&[]);
    cable.deflect(&node, &flow(1, 1200, 64), 200);
    let add = "link add own up type vxlan id 77 dstport 4789".split(' ');
    cable.pair.node.namespace.enter(|| spill_lab::output(Command::new("ip").args(add))).unwrap();
    let (is_fit, of) = doctor(&cable);
    assert!(is_fit && of("xdp_program").contains("the running node's"));
    assert!(of("rx_skew").contains("100% of 1200 packets"), "{}", of("rx_skew"));
    assert!(
        of("host_tunnels").contains("own keeps vxlan packets with id 77"),
        "{}",
        of("host_tunnels")
    );
    drop(node);

    let options =
        spillway::port::Options::new(spillway::port::Intake::Everything, "8MiB".parse().unwrap());
    let _other = cable
        .pair
        .node
        .with_interface(|it| spillway::port::open(&[it], &options, &mut drop))
        .unwrap();
    let (is_fit, of) = doctor(&cable);
    assert!(!is_fit && of("xdp_program").contains("another program"));
}
