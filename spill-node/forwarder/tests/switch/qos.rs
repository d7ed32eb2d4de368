//! Tests weighted scheduling, trimming, and PFC and ECN for single ports and classes.

use crate::rig::*;
use forwarder::Config;
use spillway::document::Document;

fn send(rig: &mut Rig, dscp: u8, packets: u32) {
    for psn in 0..packets {
        let mut builder = builder(peer(RECEIVER), dscp.into(), psn);
        builder.traffic_class = dscp << 2 | 0b10;
        rig.receive(SENDER, &packet(builder));
    }
}

fn roomy(top: &str, tables: &str) -> String {
    config(top, tables).replace("buffer = 20000", "buffer = 9000000")
}

/// The packets of DSCP 8, 26 and 40 that leave in the next `slots`.
fn shares(rig: &mut Rig, slots: u32) -> [usize; 3] {
    rig.left.clear();
    rig.run_for(slots * SLOT);
    [8, 26, 40].map(|qp| rig.left.iter().filter(|it| it.roce().unwrap().qp == qp).count())
}

const WEIGHTS: &str = "[[class]]\ndscp = 26\nweight = 25\n[[class]]\ndscp = 40\nweight = 75";

#[test]
fn weighted_queues_share_what_a_strict_queue_leaves_and_one_alone_has_the_port() {
    let mut rig = Rig::new(&roomy("", WEIGHTS));
    [(8, 50), (26, 500), (40, 600)]
        .into_iter()
        .for_each(|(dscp, count)| send(&mut rig, dscp, count));
    assert_eq!(shares(&mut rig, 50), [50, 0, 0]);
    let [_, light, heavy] = shares(&mut rig, 400);
    assert!(light.abs_diff(100) <= 5 && light + heavy == 400, "{light} and {heavy}");
    shares(&mut rig, 450);
    assert_eq!(shares(&mut rig, 100), [0, 100, 0]);
}

#[test]
fn a_weighted_queue_saves_nothing_up_while_it_is_empty() {
    let mut rig = Rig::new(&roomy("", WEIGHTS));
    send(&mut rig, 40, 900);
    shares(&mut rig, 500);
    send(&mut rig, 26, 200);
    assert!(shares(&mut rig, 100)[1].abs_diff(25) <= 5);
}

#[test]
fn classes_in_one_queue_must_agree_on_its_weight() {
    let text = config("", &format!("{WEIGHTS}\npriority = 3"));
    let error = Config::read(&mut Document::new("test.toml", &text)).unwrap_err();
    assert!(error.to_string().contains("the same `weight`"), "{error}");
}

#[test]
fn the_headers_of_each_dropped_packet_go_back_to_its_sender() {
    let mut rig = Rig::new(&config("trim = true", ""));
    send(&mut rig, 26, 15);
    let returned = rig.left.iter().filter(|it| it.port == SENDER).map(|it| it.roce().unwrap());
    let returned = Vec::from_iter(returned.map(|it| (it.ip.destination, it.qp, it.psn.get())));
    assert_eq!(returned, Vec::from_iter((11..15).map(|psn| (peer(SENDER), 26, psn))));
    assert_eq!((rig.queue(RECEIVER).trimmed, rig.dropped("buffer_full")), (4, 4));
}

#[test]
fn what_comes_in_by_a_port_without_pfc_is_lossy_and_its_sender_is_never_paused() {
    let tables = "[[class]]\ndscp = 26\nlossless = true\n[pfc]\nxoff = 5000";
    let text = with_rate(&config("", tables), &[2, 3, 4], "1Gbit");
    let mut rig = Rig::new(&text.replace("\"p0\"\n", "\"p0\"\npfc = false\n"));
    send(&mut rig, 26, 41);
    assert_eq!((rig.dropped("buffer_full"), rig.queue(SENDER).pauses_sent), (30, 0));
}

#[test]
fn a_ports_ecn_settings_override_its_classes_and_those_override_the_switchs() {
    let marked = |class: &str, port: &str| {
        let text = roomy("ecn = \"10000\"", &format!("[[class]]\ndscp = 26\n{class}"));
        let mut rig = Rig::new(&text.replace("\"p1\"\n", &format!("\"p1\"\n{port}\n")));
        send(&mut rig, 26, 52);
        rig.queue(RECEIVER).marked
    };
    let (lower, higher) = ("ecn_thresholds = \"20000\"", "ecn_thresholds = \"30000\"");
    assert_eq!([marked("", ""), marked(lower, ""), marked(lower, higher)], [40, 30, 20]);
    assert_eq!([marked("ecn = false", higher), marked(lower, "ecn = false")], [0, 0]);
}
