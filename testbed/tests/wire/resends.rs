//! Tests what a real node makes of routed packets that their sender sends again.

use crate::metrics::{ADDRESS, get};
use crate::rig::*;
use crate::site::*;
use spill_node::Losses;

#[test]
fn loss_before_the_node_is_told_from_loss_after_it_wherever_an_operator_looks() {
    let Some(site) = Site::new(1) else { return };
    let (cable, node) = (&site.cable, site.cable.start(&["--metrics", ADDRESS]));
    // Packet 10 never reaches the node. Later the sender goes back twice to packets that did.
    for psns in [0..10, 11..20, 10..30, 25..40, 38..50] {
        site.send(&node, psns.clone(), TTL);
        site.expect(&node, psns, TTL);
    }
    let losses = &Json::parse(cable.output_of(&["status", CONTROL, "--json"]))["losses"];
    let counts = ["before_node", "after_node", "resent_packets"].map(|key| losses[key].count());
    assert_eq!(counts, [1, 2, 17]);

    let [status, top] =
        [&["status", CONTROL][..], &["top", CONTROL, "-d0.1"]].map(|it| cable.output_of(it));
    let metrics = get(cable, "/metrics").1;
    for (page, expected) in [
        (&status, "1 before the node, 2 after it; packets resent: 17"),
        (&status, "packets sent beyond it: 0"),
        (&top, "1 before node, 2 after, 17 resent; 0 sent beyond window"),
        (&metrics, "\nspillway_losses_total{place=\"before_node\"} 1\n"),
        (&metrics, "\nspillway_losses_total{place=\"after_node\"} 2\n"),
        (&metrics, "\nspillway_resent_packets_total 17\n"),
        (&metrics, "\nspillway_echo_sent_beyond_window_packets_total 0\n"),
    ] {
        assert!(page.contains(expected), "{expected} in\n{page}");
    }
}

#[test]
fn a_resend_over_a_longer_path_keeps_its_place_and_its_ttl_and_is_no_bounce() {
    let Some(site) = Site::new(1) else { return };
    let node = site.cable.start(&[]);
    site.burst(&node, 1);
    wait_for(&node, |it| echo(it).replies > 0);
    site.drop_markers();
    // Some of the packets have left the node when their copies come, and the rest are still held.
    let psns = site.next_psns(1000);
    [TTL, TTL - 1].into_iter().for_each(|ttl| site.send(&node, psns.clone(), ttl));
    let blocked = status(&node);
    assert!(blocked.reinjected > 1 && blocked.held > 1000, "{blocked}");
    site.filter("accept");
    [TTL, TTL - 1].into_iter().for_each(|ttl| site.expect(&node, psns.clone(), ttl));

    let status = settle(&node);
    let Losses { before_node, after_node, resent_packets, .. } = status.losses;
    assert_eq!([before_node, after_node, resent_packets], [0, 1, 1000]);
    assert!(status.bounced == 0 && !warns_of(&status, "steers"), "{status}");
}
