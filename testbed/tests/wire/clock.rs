//! Tests a real node whose markers are ignored, filtered, limited or marked. It must do no harm.

use crate::rig::*;
use crate::site::*;
use crate::support::stall::unless_stalled;
use spill_lab::NodeProcess;
use spillway::wire::{self, Encapsulation, Ethernet, Ip};
use std::sync::mpsc;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

/// Sends bursts, all of which must arrive in order, until the node warns with these `words`.
fn burst_until_warned(site: &Site, node: &NodeProcess, words: &str) {
    let status = wait_for(node, |status| {
        site.burst(node, 1000);
        warns_of(status, words)
    });
    assert_eq!(echo(&status).silent, ["198.18.2.1"]);
    assert_eq!(settle(node).dropped_total(), 0);
}

fn burst_until_trusted(site: &Site, node: &NodeProcess) {
    wait_for(node, |status| {
        site.burst(node, 10);
        echo(status).silent.is_empty()
    });
}

#[test]
fn a_receiver_that_ignores_pings_gets_its_packets_and_is_named_until_it_answers() {
    let Some(site) = Site::new(1) else { return };
    shell(&site.receiver, "sysctl -qw net.ipv4.icmp_echo_ignore_all=1");
    let node = site.cable.start(&[]);
    burst_until_warned(&site, &node, "pings to 198.18.2.1 get no reply");
    shell(&site.receiver, "sysctl -qw net.ipv4.icmp_echo_ignore_all=0");
    burst_until_trusted(&site, &node);
}

#[test]
fn a_limit_on_pings_costs_no_packet_and_is_named() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&["--max-hold=1s"]);
    site.filter("icmp type echo-request limit rate over 10/second drop");
    burst_until_warned(&site, &node, "lift the limit on the rate of ICMP");
}

#[test]
fn a_filter_on_the_datas_class_that_begins_midway_costs_no_packet_and_is_named() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&["--max-hold=1s"]);
    site.burst(&node, 1000);
    wait_for(&node, |it| echo(it).replies > 0);
    site.drop_markers();
    burst_until_warned(&site, &node, "but not in the data's class");
    site.filter("accept");
    burst_until_trusted(&site, &node);
}

#[test]
fn a_filter_on_the_datas_class_is_named_although_packets_never_stop_coming() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&["--max-hold=500ms"]);
    site.burst(&node, 100);
    site.drop_markers();
    wait_for(&node, |status| {
        site.send(&node, site.next_psns(10), TTL);
        warns_of(status, "but not in the data's class")
    });
    site.expect(&node, 100..site.next_psns(0).end, TTL);
}

/// Routes `packets` to the node at up to 4,000 a second, and answers each ping 1 ms late, with an ECN
/// mark. Checks that the packets come back in order, and returns the delay of each.
fn delays_under_marks(cable: &Cable, packets: &[Vec<u8>]) -> Vec<Duration> {
    let sleep_until = |due: Instant| sleep(due.saturating_duration_since(Instant::now()));
    let marked_reply = |frame: &[u8]| {
        let (header, ping) = (Ethernet::parse(frame).ok()?, &frame[Ethernet::MIN_LEN..]);
        let ip = Ip::parse(header.ether_type, ping).ok()?;
        let mut reply = wire::echo::reply(&ip, ping)?;
        let of_reply = Ip::parse(header.ether_type, &reply).unwrap();
        Ip { traffic_class: ip.traffic_class | 0b11, ..of_reply }.update(&mut reply);
        Some(cable.routed(&reply))
    };
    scope(|scope| {
        let (to_send, replies) = mpsc::channel::<(Instant, Vec<u8>)>();
        scope.spawn(move || {
            for (due, reply) in replies {
                sleep_until(due);
                cable.send(&reply);
            }
        });
        let send = |packet: &Vec<u8>| {
            sleep(Duration::from_micros(250));
            let sent_at = Instant::now();
            cable.send(&cable.routed(packet));
            sent_at
        };
        let sender = scope.spawn(move || Vec::from_iter(packets.iter().map(send)));
        let mut returned_at = Vec::new();
        while let Some(due) = packets.get(returned_at.len()) {
            let frame = cable.socket.receive(TIMEOUT).expect("a packet is missing");
            if let Ok((encap, _)) = Encapsulation::with_roce(&frame) {
                assert!(frame[encap.start..] == due[..], "packet {} is missing", returned_at.len());
                returned_at.push(Instant::now());
            } else if let Some(reply) = marked_reply(&frame) {
                to_send.send((Instant::now() + Duration::from_millis(1), reply)).unwrap();
            }
        }
        returned_at
            .into_iter()
            .zip(sender.join().unwrap())
            .map(|(back, sent)| back - sent)
            .collect()
    })
}

#[test]
fn marks_on_every_reply_build_up_no_delay() {
    const MOST_DELAY: Duration = Duration::from_millis(50);
    needs_root!();
    let (cable, packets) = (Cable::new(1500, 1), flow(1, 10_000, 1024));
    unless_stalled(MOST_DELAY, || {
        let node = cable.start(&[]);
        let delays = delays_under_marks(&cable, &packets);
        let status = settle(&node);
        assert!(echo(&status).replies > 0 && status.dropped_total() == 0, "{status}");
        // A busy machine delays some packets, but a standing backlog delays them all.
        let least = *delays[8000..].iter().min().unwrap();
        (least < MOST_DELAY).then_some(()).ok_or(format!("{least:?} have built up:\n{status}"))
    });
}
