//! Tests the shared buffer, and handing packets to a neighbouring switch.

use crate::rig::*;

#[test]
fn a_full_queue_leaves_less_of_a_shared_buffer_to_the_next() {
    let mut rig = Rig::new(&with_rate(&config("shared_buffer = 16000", ""), &[2], "81.12Mbit"));
    for port in [RECEIVER, 2] {
        (0..30).for_each(|psn| rig.receive(SENDER, &packet(builder(peer(port), 1, psn))));
    }
    assert_eq!([RECEIVER, 2].map(|port| rig.queue(port).queued_bytes), [8000, 4000]);
}

#[test]
fn a_packet_without_room_goes_to_a_neighbouring_switch_and_never_to_a_host() {
    let tables = route("198.19.0.0/16", &[4]) + "[[class]]\ndscp = 26\ndeflect = true";
    let mut rig = Rig::new(&config("deflect_to_neighbours = true", &tables));
    (0..30).for_each(|psn| rig.receive(SENDER, &to_receiver(1, psn)));
    rig.run_for(30 * SLOT);
    assert_eq!([0, 1, 2, 3, 4].map(|port| rig.sent(port)), [0, 11, 0, 0, 19]);
    assert_eq!((rig.queue(RECEIVER).diverted, rig.dropped("buffer_full")), (19, 0));
}

#[test]
fn a_queue_keeps_its_reserved_bytes_however_full_the_shared_buffer_is() {
    let class = "[[class]]\ndscp = 26\nalpha = 1000\nreserved = 2000";
    let mut rig = Rig::new(&with_rate(&config("shared_buffer = 16500", class), &[2], "81.12Mbit"));
    for port in [RECEIVER, 2] {
        (0..30).for_each(|psn| rig.receive(SENDER, &packet(builder(peer(port), 1, psn))));
    }
    // Five ports reserve 10,000 bytes, and the first queue takes the rest.
    assert_eq!([RECEIVER, 2].map(|port| rig.queue(port).queued_bytes), [8000, 2000]);
}
