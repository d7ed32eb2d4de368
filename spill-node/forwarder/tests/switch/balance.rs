//! Tests each load balancer, and the controller that plans paths.

use crate::rig::*;
use forwarder::plan::Controller;
use std::collections::BTreeSet;
use std::time::Duration;

const FAR: &str = "198.19.1.1";

fn two_paths(top: &str) -> String {
    config(top, &route("198.19.0.0/16", &[2, 3]))
}

#[test]
fn ecmp_spreads_flows_and_never_moves_one() {
    let mut rig = Rig::new(&two_paths(""));
    let first: Vec<_> = (0..200).map(|qp| rig.port_taken(FAR, qp)).collect();
    assert!((70..130).contains(&first.iter().filter(|port| **port == Some(2)).count()));
    rig.run_for(Duration::from_secs(1));
    assert!((0..200).map(|qp| rig.port_taken(FAR, qp)).eq(first));
}

#[test]
fn a_flowlet_moves_only_after_its_gap() {
    let mut rig = Rig::new(&two_paths("balance = \"flowlet\"\nflowlet_gap = \"1ms\""));
    let mut ports_at = |micros| {
        let next = |_| {
            rig.run_for(Duration::from_micros(micros));
            rig.port_taken(FAR, 1)
        };
        BTreeSet::from_iter((0..50).map(next)).len()
    };
    assert_eq!([ports_at(1000), ports_at(1001)], [1, 2]);
}

#[test]
fn spray_gives_one_flow_each_path_in_turn() {
    let mut rig = Rig::new(&two_paths("balance = \"spray\""));
    let ports = Vec::from_iter((0..20).map(|_| rig.port_taken(FAR, 1).unwrap()));
    assert!(ports.windows(2).all(|pair| pair[0] + pair[1] == 2 + 3), "{ports:?}");
}

#[test]
fn adaptive_fills_unequal_paths_in_proportion() {
    let config = with_rate(&two_paths("balance = \"adaptive\""), &[2], "20.28Mbit");
    let mut rig = Rig::new(&with_rate(&config, &[3], "60.84Mbit"));
    for psn in 0..1000 {
        rig.receive(SENDER, &packet(builder(FAR.parse().unwrap(), 1, psn)));
        rig.run_for(SLOT);
    }
    rig.run_for(100 * SLOT);
    assert!((240..270).contains(&rig.sent(2)), "{}", rig.sent(2));
    assert_eq!(rig.sent(2) + rig.sent(3), 1000);
}

#[test]
fn the_controller_spreads_colliding_flows_and_then_moves_no_more() {
    let tables = route("198.19.0.0/16", &[2, 3, 4]) + "[failover]";
    let mut rig = Rig::new(&config("balance = \"planned\"", &tables));
    let flows = Vec::from_iter((0..).filter(|&qp| rig.port_taken(FAR, qp) == Some(2)).take(6));
    // Restart, so that the switch forgets the flows that were only tried.
    rig.restart();
    let mut controller = Controller::new(1);
    let mut round = |rig: &mut Rig| {
        let ports = Vec::from_iter(flows.iter().map(|&qp| rig.port_taken(FAR, qp).unwrap()));
        rig.run_for(Duration::from_millis(10));
        let moved = controller.round(|_, order| {
            let survey = rig.forwarder.handle_order(rig.now, &order);
            Ok(|| Ok(survey))
        });
        ([2, 3, 4].map(|port| ports.iter().filter(|it| **it == port).count()), moved.unwrap())
    };
    assert_eq!([round(&mut rig), round(&mut rig)], [([6, 0, 0], 4), ([2, 2, 2], 0)]);

    rig.forwarder.set_carrier(4, false);
    rig.run_for(Duration::from_millis(10));
    round(&mut rig);
    assert_eq!(round(&mut rig), ([3, 3, 0], 0));
}

#[test]
fn a_switch_gets_the_pins_that_it_missed_even_while_another_is_silent() {
    let mut rig = Rig::new(&two_paths("balance = \"planned\""));
    let flows = Vec::from_iter((0..).filter(|&qp| rig.port_taken(FAR, qp) == Some(2)).take(4));
    rig.restart();
    let mut controller = Controller::new(2);
    // Switch 0 never answers. Switch 1 answers only `answers` orders in this round.
    let mut on_first_path_before = |mut answers: usize| {
        let count = flows.iter().filter(|&&qp| rig.port_taken(FAR, qp) == Some(2)).count();
        rig.run_for(Duration::from_millis(10));
        let round = controller.round(|switch, order| {
            if switch == 0 || answers == 0 {
                return Err(spillway::Error::new("no answer"));
            }
            answers -= 1;
            let survey = rig.forwarder.handle_order(rig.now, &order);
            Ok(|| Ok(survey))
        });
        assert!(round.is_err());
        count
    };
    assert_eq!([1, 2, 2].map(&mut on_first_path_before), [4, 4, 2]);
}

#[test]
fn the_controller_asks_every_switch_before_it_waits_for_one() {
    let steps = &std::cell::RefCell::new(String::new());
    let round = Controller::new(3).round(|_, _| {
        steps.borrow_mut().push('?');
        Ok(|| {
            steps.borrow_mut().push('!');
            Ok(Default::default())
        })
    });
    assert_eq!((round, steps.take()), (Ok(0), "???!!!".into()));
}
