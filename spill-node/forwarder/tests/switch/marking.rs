//! Tests tuned ECN thresholds, and CNPs that the switch sends.

use crate::rig::*;
use spillway::wire::Opcode;

const ECN: &str = "ecn = \"4000..8000\"";

/// Offers the receiver's port exactly its rate.
fn keep_busy(rig: &mut Rig, slots: u32) {
    for psn in 0..slots {
        rig.run_for(SLOT);
        rig.receive(SENDER, &to_receiver(1, psn));
    }
}

fn burst(rig: &mut Rig) {
    (0..10).for_each(|psn| rig.receive(SENDER, &to_receiver(1, psn)));
}

#[test]
fn tuned_thresholds_fall_under_a_standing_queue_and_rise_when_the_port_idles() {
    let mut rig = Rig::new(&config(&format!("{ECN}\ntune_ecn = \"2ms\""), ""));
    burst(&mut rig);
    assert_eq!(rig.queue(RECEIVER).marks_above_bytes, 4000);
    keep_busy(&mut rig, 400);
    assert_eq!(rig.queue(RECEIVER).marks_above_bytes, 4000 / 16);
    for _ in 0..20 {
        rig.run_for(30 * SLOT);
        burst(&mut rig);
    }
    assert_eq!(rig.queue(RECEIVER).marks_above_bytes, 4000);
}

#[test]
fn a_cnp_from_the_switch_takes_the_place_of_marks_and_keeps_its_interval() {
    let mut rig = Rig::new(&config(&format!("{ECN}\ncnp_interval = \"1ms\""), ""));
    burst(&mut rig);
    keep_busy(&mut rig, 45);
    let cnps = Vec::from_iter(rig.left.iter().filter(|left| left.port == SENDER));
    assert_eq!((cnps.len(), rig.queue(RECEIVER).cnps, rig.queue(RECEIVER).marked), (5, 5, 0));
    let cnp = cnps[0].roce().unwrap();
    assert_eq!(
        (cnp.opcode, cnp.ip.source, cnp.ip.destination),
        (Opcode::CNP, peer(RECEIVER), peer(SENDER))
    );
}
