//! Tests bounce mode against a model switch that deflects reinjected packets again.

use crate::rig::*;
use reinjector::Feedback;
use spillway::units::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// A switch that looks at each packet `delay` after it left, and bounces those that `admit` refuses.
struct Switch {
    delay: Duration,
    under_way: VecDeque<(Time, Stub)>,
    delivered: Vec<(Time, Stub)>,
    bounces: usize,
}

impl Switch {
    fn new(delay: Duration) -> Self {
        Self { delay, under_way: VecDeque::new(), delivered: Vec::new(), bounces: 0 }
    }

    fn run(&mut self, rig: &mut Rig, time: Duration, mut admit: impl FnMut(Time, &Stub) -> bool) {
        let end = rig.now + time;
        while rig.now < end {
            rig.run_for(micros(10));
            self.under_way.extend(rig.left.drain(..).map(|left| (left.at, left.stub())));
            while let Some((_, stub)) =
                self.under_way.pop_front_if(|(at, _)| *at + self.delay <= rig.now)
            {
                if admit(rig.now, &stub) {
                    self.delivered.push((rig.now, stub));
                } else {
                    self.bounces += 1;
                    rig.bounce(stub);
                }
            }
        }
    }

    fn psns(&self) -> Vec<u32> {
        self.delivered.iter().map(|(_, stub)| stub.psn).collect()
    }
}

#[test]
fn one_probe_follows_the_quiet_interval() {
    let mut rig = Rig::new(Feedback::Bounce, 10_000);
    rig.hold((0..100).map(|psn| stub(1, psn)));
    rig.run_for(micros(199));
    assert_eq!(rig.left.len(), 0);
    rig.run_for(micros(400));
    assert_eq!(rig.left.len(), 1);
    rig.run_for(millis(5));
    assert_eq!(rig.left.len(), 100);
}

#[test]
fn a_fast_link_ramps_up_in_shorter_rounds() {
    let time_to_drain = |mbps| {
        let mut rig = Rig::new(Feedback::Bounce, mbps);
        rig.hold((0..100).map(|psn| stub(1, psn)));
        rig.run_for(millis(10));
        rig.left[99].at - rig.left[0].at
    };
    assert!(4 * time_to_drain(400_000) < time_to_drain(10_000));
}

#[test]
fn steady_deflection_cannot_starve_a_queue() {
    let mut rig = Rig::new(Feedback::Bounce, 10_000);
    let start = rig.now;
    for psn in 0..2000 {
        rig.hold([stub(1, psn)]);
        rig.run_for(micros(10));
    }
    assert_eq!(rig.left[0].at - start, millis(2));
    assert_eq!(rig.left.len(), 2000);
}

#[test]
fn a_blocked_destination_is_probed_sparingly_then_drained_soon_and_in_order() {
    for delay in [micros(10), micros(300), millis(2), millis(6)] {
        let (mut rig, mut switch) = (Rig::new(Feedback::Bounce, 10_000), Switch::new(delay));
        rig.hold((0..2000).map(|psn| stub(1, psn)));
        switch.run(&mut rig, millis(300), |_, _| false);
        switch.run(&mut rig, millis(200), |_, _| true);
        assert_eq!(switch.psns(), Vec::from_iter(0..2000), "{delay:?}");
        let most = if delay < millis(1) { 200 } else { 2200 };
        assert!(switch.bounces < most, "{} bounces at {delay:?}", switch.bounces);
    }
}

#[test]
fn a_switch_that_stalls_during_a_block_is_not_flooded() {
    let (mut rig, mut switch) = (Rig::new(Feedback::Bounce, 10_000), Switch::new(micros(50)));
    rig.hold((0..2000).map(|psn| stub(1, psn)));
    switch.run(&mut rig, millis(50), |_, _| false);
    switch.delay = millis(15);
    switch.run(&mut rig, millis(50), |_, _| false);
    assert!(switch.bounces < 100, "{}", switch.bounces);
}

#[test]
fn a_blocked_destination_does_not_delay_another() {
    let arrivals = |with_blocked: bool| {
        let (mut rig, mut switch) = (Rig::new(Feedback::Bounce, 10_000), Switch::new(micros(50)));
        rig.hold((0..2000).filter(|_| with_blocked).map(|psn| stub(1, psn)));
        switch.run(&mut rig, millis(20), |_, _| false);
        rig.hold((0..500).map(|psn| stub(2, psn)));
        switch.run(&mut rig, millis(20), |_, stub| stub.to == 2);
        assert_eq!(switch.delivered.len(), 500);
        switch.delivered[499].0
    };
    assert!(arrivals(true) - arrivals(false) <= micros(10));
}

#[test]
fn a_slower_port_is_kept_busy_with_few_bounces() {
    const PER_PACKET: Duration = micros(8);
    let (mut rig, mut switch) = (Rig::new(Feedback::Bounce, 10_000), Switch::new(micros(50)));
    rig.hold((0..8000).map(|psn| stub(1, psn)));
    let (start, mut busy_until) = (rig.now, rig.now);
    switch.run(&mut rig, millis(200), |now, _| {
        let has_room = busy_until - now < 48 * PER_PACKET;
        if has_room {
            busy_until = busy_until.max(now) + PER_PACKET;
        }
        has_room
    });
    assert_eq!(switch.delivered.len(), 8000);
    assert!(busy_until - start < 8000 * PER_PACKET * 6 / 5, "{:?}", busy_until - start);
    assert!(switch.bounces < 800, "{}", switch.bounces);
}

#[test]
fn a_port_that_blocks_in_mid_ramp_is_soon_only_probed_and_order_resumes() {
    let (mut rig, mut switch) = (Rig::new(Feedback::Bounce, 1000), Switch::new(micros(200)));
    rig.hold((0..4000).map(|psn| stub(1, psn)));
    switch.run(&mut rig, millis(10), |_, _| true);
    switch.run(&mut rig, millis(300), |_, _| false);
    switch.run(&mut rig, millis(200), |_, _| true);
    assert_eq!(switch.psns(), Vec::from_iter(0..4000));
    assert!(switch.bounces < 300, "{}", switch.bounces);
}
