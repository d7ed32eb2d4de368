//! Tests priority flow control: pausing, headroom and the watchdog.

use crate::rig::*;
use spillway::wire::Pause;
use std::time::Duration;

/// The sender is paused above 30 packets, which is more than the receiver's port has buffer for.
fn switch(headroom: u64) -> Rig {
    let tables = "[[class]]\ndscp = 26\nlossless = true\n[pfc]\nxoff = 30000\nwatchdog = \"1s\"";
    let config = with_rate(&config("", tables), &[0, 2, 3, 4], "1Gbit");
    Rig::new(&config.replace("\"p0\"\n", &format!("\"p0\"\nheadroom = {headroom}\n")))
}

fn burst(rig: &mut Rig, packets: u32) {
    (0..packets).for_each(|psn| rig.receive(SENDER, &to_receiver(1, psn)));
}

fn pause(quanta: u16) -> Vec<u8> {
    let mut pause = Pause::default();
    pause.quanta[PRIORITY] = Some(quanta);
    pause.frame(peer_mac(RECEIVER))
}

/// The pause frames sent to the sender: each one's time in slots, and its quanta.
fn pauses_sent(rig: &Rig) -> Vec<(u128, u16)> {
    let to_sender = rig.left.iter().filter(|left| left.port == SENDER);
    let quanta = |left: &Left| Pause::parse(&left.frame[14..]).unwrap().quanta[PRIORITY].unwrap();
    let slots = |left: &Left| (left.at - rig.left[0].at).as_micros() / SLOT.as_micros();
    to_sender.map(|left| (slots(left), quanta(left))).collect()
}

#[test]
fn the_sender_is_paused_above_xoff_and_goes_on_at_xon() {
    let mut rig = switch(20_000);
    burst(&mut rig, 41);
    rig.run_for(100 * SLOT);
    // One packet went on the line at once, and 25 more bring the queue down to 15.
    assert_eq!(pauses_sent(&rig), [(0, u16::MAX), (25, 0)]);
    assert_eq!((rig.sent(RECEIVER), rig.queue(SENDER).pauses_sent), (41, 1));
}

#[test]
fn packets_that_overrun_the_headroom_are_counted_as_dropped() {
    let mut rig = switch(5000);
    burst(&mut rig, 41);
    rig.run_for(100 * SLOT);
    assert_eq!((rig.sent(RECEIVER), rig.dropped("headroom_full")), (36, 5));
}

#[test]
fn a_pause_stops_its_own_priority_for_its_time_and_is_counted() {
    let mut rig = switch(20_000);
    // 1,584 quanta of 512 bits are 10 ms on this port.
    rig.receive_frame(RECEIVER, &pause(1584));
    burst(&mut rig, 5);
    let mut other = builder(peer(RECEIVER), 2, 0);
    other.traffic_class = 0;
    rig.receive(SENDER, &packet(other));
    rig.run_for(99 * SLOT);
    assert_eq!(rig.sent(RECEIVER), 1);
    rig.run_for(10 * SLOT);
    assert_eq!(rig.sent(RECEIVER), 6);
    assert!((rig.queue(RECEIVER).paused_ms - 10.0).abs() < 0.01);
}

#[test]
fn the_watchdog_empties_a_queue_that_stays_paused_and_then_ignores_pauses_for_a_while() {
    let mut rig = switch(20_000);
    let hold_for = |rig: &mut Rig, tenths| {
        for _ in 0..tenths {
            rig.receive_frame(RECEIVER, &pause(u16::MAX));
            burst(rig, 1);
            rig.run_for(Duration::from_millis(100));
        }
        (rig.sent(RECEIVER), rig.dropped("pfc_watchdog"), rig.queue(RECEIVER).watchdog_fired)
    };
    assert_eq!(hold_for(&mut rig, 9), (0, 0, 0));
    assert_eq!(hold_for(&mut rig, 1), (0, 10, 1));
    assert_eq!(hold_for(&mut rig, 10), (10, 10, 1));
    assert_eq!(hold_for(&mut rig, 5), (10, 10, 1));
}
