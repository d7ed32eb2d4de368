//! Tests `spill-node verify` on a path through a Linux router to a Linux receiver. Each fault is
//! really configured on that path.
//!
//! ```text
//! node0 ── switch0 ─ router ─ rack ── receiver, 198.18.2.1 and 2001:db8:2::1
//! ```

use crate::rig::*;
use crate::site::{attach, shell};
use spill_lab::{End, Namespace};
use std::sync::Arc;

const HOSTS: [&str; 2] = ["198.18.2.1", "2001:db8:2::1"];
const CHECKS: [&str; 7] = ["route", "loop", "answer", "class", "mtu", "rate", "burst"];
const ROUTER: &str = "
    sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
    sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.switch0.rp_filter=0
    ip link set rack mtu 4400
    ip neighbour add 198.18.3.1 lladdr 02:00:00:00:03:01 dev switch0
    ip neighbour add 2001:db8:3::1 lladdr 02:00:00:00:03:01 dev switch0
    ip route add 198.18.2.0/24 via 198.18.3.1 table 100
    ip route add 2001:db8:2::/64 via 2001:db8:3::1 table 100";
const NODE: &str = "
    ip route add 198.18.0.0/16 via 198.18.3.254
    ip route add 2001:db8::/32 via 2001:db8:3::254";

struct Site {
    cable: Cable,
    receiver: End,
}

impl Site {
    /// `None` if the test must be skipped.
    fn new() -> Option<Self> {
        if spill_lab::skip_without_root() || spill_lab::skip_without(&["ip", "tc", "sysctl", "nft"])
        {
            return None;
        }
        let cable = Cable::new(4400, 1);
        let receiver = attach(Arc::new(Namespace::new().unwrap()), &cable.pair.switch, "rack", 2);
        shell(&receiver, "ip link set eth0 mtu 4400");
        shell(&cable.pair.switch, ROUTER);
        shell(&cable.pair.node, NODE);
        Some(Self { cable, receiver })
    }

    fn on_router(&self, script: &str) {
        shell(&self.cable.pair.switch, script);
    }

    /// Has the router apply this nftables rule, and no other, to what arrives from the node.
    fn filter(&self, rule: &str) {
        self.on_router(&format!(
            "nft 'flush ruleset; table inet test {{ chain arriving {{
                type filter hook prerouting priority mangle; iifname switch0 {rule}; }}; }}'"
        ));
    }

    /// Runs `verify`, and returns its report on each host. Also checks that the exit code and the
    /// fixes agree with the findings.
    fn verify(&self, hosts: &[&str], flags: &[&str]) -> Vec<Json> {
        let arguments = [&["verify", "--iface=node0", "--json"], flags, &["--to"], hosts].concat();
        let output = finish(self.cable.spawn(&arguments));
        let report = Json::printed(&output);
        let hosts = report["hosts"].list().to_vec();
        let mut findings = hosts.iter().flat_map(|host| host["findings"].list());
        assert!(findings.all(|it| (it["status"] == "ok") == it["fix"].is_null()), "{report}");
        let has_problem = hosts.iter().any(|host| !problems(host).is_empty());
        assert!(
            report["version"] == 1 && output.status.code() == Some(has_problem.into()),
            "{report}"
        );
        hosts
    }

    /// Checks that the IPv4 host and the IPv6 host each have exactly one problem, which `check`
    /// finds and describes with these `words`.
    fn expect(&self, check: &str, words: &str) -> Vec<Json> {
        let hosts = self.verify(&HOSTS, &[]);
        hosts.iter().for_each(|host| assert_one_problem(host, check, words));
        hosts
    }
}

fn problems(host: &Json) -> Vec<&Json> {
    host["findings"].list().iter().filter(|it| it["status"] == "problem").collect()
}

#[track_caller]
fn assert_no_problem(host: &Json) {
    assert!(problems(host).is_empty(), "{host}");
}

fn assert_one_problem(host: &Json, check: &str, words: &str) {
    let is_expected = |it: &Json| it["check"] == check && it["finding"].text().contains(words);
    assert!(
        matches!(problems(host)[..], [problem] if is_expected(problem)),
        "{:?}",
        problems(host)
    );
}

#[test]
fn a_clean_path_passes_with_or_without_a_node_and_the_node_takes_no_probe() {
    let Some(site) = Site::new() else { return };
    let passes = || {
        for host in site.verify(&HOSTS, &[]) {
            let findings = host["findings"].list();
            assert!(findings.iter().map(|it| it["check"].text()).eq(CHECKS), "{host}");
            assert!(findings.iter().all(|it| it["status"] == "ok"), "{host}");
            assert!(host["rdma_mtu"] == 4096 && host["burst"]["frames"] == 100, "{host}");
            assert!(host["round_trip_us"] != 0 && host["window_rate_bps"].is_null(), "{host}");
        }
    };
    passes();
    for io in BOTH_IO_MODES {
        let node = site.cable.start(&["--io", io]);
        passes();
        let status = status(&node);
        assert_eq!((status.received, status.echo.unwrap().forged_replies), (0, 0));
    }
}

#[test]
fn a_window_that_is_too_small_for_the_link_is_only_a_warning() {
    let Some(site) = Site::new() else { return };
    for host in site.verify(&HOSTS, &["--window=128KB"]) {
        assert!(problems(&host).is_empty() && host["burst"]["frames"] == 30, "{host}");
        let allowed = 7.0 * 128_000.0 * 1e6 / host["round_trip_us"].figure();
        assert!((host["window_rate_bps"].figure() / allowed - 1.0).abs() < 1e-3, "{host}");
    }
    // To fill a veth's 10 Gbit/s with this window, the round trip would have to be a microsecond.
    let text = site.cable.output_of(&["verify", "-i", "node0", "--window=1500", "--to", HOSTS[0]]);
    assert!(
        text.contains("\nwarning  rate ") && text.contains("fix: if this host is sent more"),
        "{text}"
    );
    assert!(text.ends_with("node0: problems 0, warnings 1\n"), "{text}");
}

#[test]
fn a_silent_host_is_distinguished_from_a_dropped_class() {
    let Some(site) = Site::new() else { return };
    site.filter("ip dscp 26 drop; iifname switch0 ip6 dscp 26 drop");
    site.expect("answer", "in DSCP 48, but none in DSCP 26");
    site.filter("accept");
    shell(
        &site.receiver,
        "sysctl -qw net.ipv4.icmp_echo_ignore_all=1 net.ipv6.icmp.echo_ignore_all=1",
    );
    site.expect("answer", "answers no ping");
}

#[test]
fn a_missing_route_is_found_here_or_at_the_router_and_does_not_stop_the_next_host() {
    let Some(site) = Site::new() else { return };
    site.on_router("sysctl -qw net.ipv6.icmp.ratelimit=0");
    let hosts = site.verify(&["198.19.0.1", "2001:db8:9::1", HOSTS[0]], &[]);
    assert_one_problem(&hosts[0], "route", "no route to it");
    assert_one_problem(&hosts[1], "answer", "2001:db8:3::254 reports that it cannot be reached");
    assert_no_problem(&hosts[2]);
}

#[test]
fn a_remarked_dscp_is_found() {
    let Some(site) = Site::new() else { return };
    site.filter("ip dscp 26 ip dscp set 10; iifname switch0 ip6 dscp 26 ip6 dscp set 10");
    site.expect("class", "answered in DSCP 10");
    assert_no_problem(&site.verify(&HOSTS[..1], &["--dscp=27"])[0]);
}

#[test]
fn a_small_mtu_is_found_whether_or_not_a_router_reports_it() {
    let Some(site) = Site::new() else { return };
    shell(&site.receiver, "ip link set eth0 mtu 2200");
    assert!(site.expect("mtu", "lost without a word").iter().all(|it| it["rdma_mtu"] == 2048));
    site.on_router("ip link set rack mtu 1500");
    assert!(site.expect("mtu", "has MTU 1500").iter().all(|it| it["rdma_mtu"] == 1024));
}

const STEER_ROCE: &str = "udp dport 4791 meta mark set 1";
const STEER_PINGS: &str = "meta l4proto { icmp, ipv6-icmp } meta mark set 1";

/// A site whose router sends the node's packets back to it, if they match `rule`.
fn looping(rule: &str) -> Option<Site> {
    let site = Site::new()?;
    site.filter(rule);
    site.on_router("ip rule add fwmark 1 table 100; ip -6 rule add fwmark 1 table 100");
    Some(site)
}

#[test]
fn a_rule_that_steers_the_nodes_own_packets_is_found_without_a_node() {
    for rule in [STEER_ROCE, STEER_PINGS] {
        let Some(site) = looping(rule) else { return };
        site.on_router(
            "sysctl -qw net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.switch0.send_redirects=0",
        );
        site.expect("loop", "back to it");
    }
}

/// The node records no episodes, so only the router can reveal the loop: by a redirect, or by a TTL
/// that runs out.
#[test]
fn beside_a_node_that_takes_the_probes_a_loop_is_found_by_what_the_router_reports() {
    for (rule, redirects) in [(STEER_ROCE, 1), (STEER_ROCE, 0), (STEER_PINGS, 1)] {
        let Some(site) = looping(rule) else { return };
        site.on_router(&format!(
            "sysctl -qw net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.switch0.send_redirects={redirects}
            sysctl -qw net.ipv4.icmp_ratelimit=0 net.ipv6.icmp.ratelimit=0"
        ));
        let node = site.cable.start(&["--io=xdp", "--episodes=0"]);
        site.expect("loop", "back to it");
        wait_for(&node, |it| it.received >= 2);
    }
}

#[test]
fn behind_a_router_that_reports_nothing_a_loop_is_found_by_asking_the_node() {
    let Some(site) = looping(STEER_ROCE) else { return };
    site.on_router(
        "nft 'table inet test { chain leaving { type filter hook output priority 0;
            icmp type { redirect, time-exceeded } drop; icmpv6 type time-exceeded drop; }; }'",
    );
    let _node = site.cable.start(&["--io=xdp", "--max-hold=1s"]);
    site.expect("loop", "back to it");
    // Once the rule is fixed, the node's record of the earlier loop must not cause a finding.
    site.filter("accept");
    assert_no_problem(&site.verify(&HOSTS[..1], &[])[0]);
}

#[test]
fn a_shallow_queue_loses_a_burst_and_passes_a_window_that_fits() {
    let Some(site) = Site::new() else { return };
    // The port needs over a second for the burst, so the queue overflows even if the sender is
    // slow.
    site.on_router("tc qdisc add dev rack root tbf rate 800kbit burst 5kb limit 30000");
    for host in site.verify(&HOSTS, &["--window=128KB"]) {
        assert_one_problem(&host, "burst", "the first after");
        assert!((1..30).contains(&host["burst"]["lost"].count()), "{host}");
    }
    assert_no_problem(&site.verify(&HOSTS[..1], &["--window=24KB"])[0]);
    assert_no_problem(&site.verify(&HOSTS[..1], &[])[0]);
}

#[test]
fn a_limit_on_pings_is_not_blamed_on_the_queue() {
    let Some(site) = Site::new() else { return };
    for (flags, words) in
        [(&[][..], "small pings loses"), (&["--window=128KB"], "as many small pings lose")]
    {
        site.filter("icmp type echo-request limit rate over 1/hour burst 30 packets drop");
        assert_one_problem(&site.verify(&HOSTS[..1], flags)[0], "burst", words);
    }
}

#[test]
fn what_cannot_be_probed_is_refused_with_a_fix_and_nothing_is_sent() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let many =
        format!("--to={}", Vec::from_iter((0..257).map(|i| format!("2001:db8::{i}"))).join(","));
    for (flag, expected) in [
        ("--to=receiver", "not an IP address"),
        ("--to=224.0.0.1", "unicast"),
        ("--to=198.18.3.1", "node0 itself"),
        ("--window=17MiB", "to 16 MiB"),
        ("--window=48", "from 1500B"),
        (&many, "more than 256 hosts"),
    ] {
        let said = cable.output_of(&["verify", "--iface=node0", "--to=198.18.3.254", flag]);
        assert!(said.contains(expected) && said.contains("fix: "), "{said}");
    }
    assert!(cable.next(QUIET_TIME).is_none());
    cable.pair.switch.set_up(false).unwrap();
    let said = cable.output_of(&["verify", "--iface=node0", "--to=198.18.3.254"]);
    assert!(said.contains("no carrier"), "{said}");
}
