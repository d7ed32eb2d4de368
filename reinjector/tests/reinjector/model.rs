//! Checks random sequences of events against a model: a sorted set of packets for each flow.

use crate::rig::{Rig, Stub, config, host, micros, millis, stub};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use reinjector::Feedback;
use spillway::units::Time;
use spillway::wire::Pause;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const MAX_HOLD: Duration = millis(40);

#[derive(Debug, Clone)]
enum Step {
    /// A flow's next packets, after skipping some PSNs.
    Deflect {
        to: u16,
        qp: u32,
        skip: u32,
        count: u32,
    },
    /// A flow's sender sends its last packet again.
    Resend {
        to: u16,
        qp: u32,
    },
    Bounce(Index),
    Cnp(u16),
    Pause(u16),
    Wait {
        micros: u64,
        room: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (1..4u16, 1..3u32, 0..5u32, 1..20u32)
            .prop_map(|(to, qp, skip, count)| Step::Deflect { to, qp, skip, count }),
        1 => (1..4u16, 1..3u32).prop_map(|(to, qp)| Step::Resend { to, qp }),
        6 => any::<Index>().prop_map(Step::Bounce),
        1 => (1..4u16).prop_map(Step::Cnp),
        1 => any::<u16>().prop_map(Step::Pause),
        4 => (0..6000u64, 0..3usize).prop_map(|(micros, room)| Step::Wait { micros, room }),
    ]
}

#[derive(Default)]
struct Model {
    /// Each packet's time of first arrival. A packet's `mark` is its index here, which is the order
    /// in which the senders sent them.
    arrivals: Vec<Time>,
    last_psn: BTreeMap<(u16, u32), u32>,
    held: BTreeMap<(u16, u32), BTreeSet<u32>>,
    has_resent: BTreeSet<u16>,
    /// Packets that have left, and so may bounce.
    out: Vec<(Time, Stub)>,
}

impl Model {
    fn deflect(&mut self, rig: &mut Rig, to: u16, qp: u32, advance: u32) {
        let psn = self.last_psn.entry((to, qp)).or_insert(0xff_ffe0);
        *psn += advance;
        let stub = Stub { qp, mark: self.arrivals.len() as u32, ..stub(to, *psn) };
        self.arrivals.push(rig.now);
        self.held.entry((to, qp)).or_default().insert(stub.mark);
        rig.deflect([stub]);
    }

    fn apply(&mut self, rig: &mut Rig, step: Step) {
        match step {
            Step::Deflect { to, qp, skip, count } => {
                (0..count).for_each(|_| self.deflect(rig, to, qp, 1 + skip));
            }
            Step::Resend { to, qp } => {
                self.has_resent.insert(to);
                self.deflect(rig, to, qp, 0);
            }
            Step::Bounce(_) if self.out.is_empty() => {}
            Step::Bounce(which) => {
                let (_, stub) = self.out.swap_remove(which.index(self.out.len()));
                self.held.entry((stub.to, stub.qp)).or_default().insert(stub.mark);
                rig.bounce(stub);
            }
            Step::Cnp(from) => rig.reinjector.handle_cnp(rig.now, host(from)),
            Step::Pause(quanta) => {
                rig.link.handle_pause(rig.now, &Pause { quanta: [Some(quanta); 8] })
            }
            Step::Wait { micros: time, room } => rig.run_with_room(micros(time), room),
        }
        self.check(rig);
    }

    fn check(&mut self, rig: &mut Rig) {
        for stub in rig.expired.drain(..) {
            assert!(rig.now - self.arrivals[stub.mark as usize] > MAX_HOLD, "it expired early");
            assert!(self.held.get_mut(&(stub.to, stub.qp)).unwrap().remove(&stub.mark));
        }
        for stub in rig.shed.drain(..) {
            assert!(self.has_resent.contains(&stub.to), "only a resend is a reason to shed");
            assert!(self.held.get_mut(&(stub.to, stub.qp)).unwrap().remove(&stub.mark));
        }
        for left in rig.left.drain(..) {
            let oldest = self.held.get_mut(&(left.stub.to, left.stub.qp)).unwrap().pop_first();
            assert_eq!(Some(left.stub.mark), oldest, "a flow's oldest held packet leaves next");
            assert_eq!(left.held_for, left.at - self.arrivals[left.stub.mark as usize]);
            assert!(left.held_for <= MAX_HOLD);
            self.out.push((left.at, left.stub));
        }
        self.out.retain(|(at, _)| rig.now - *at <= MAX_HOLD);
        assert_eq!(rig.reinjector.held(), self.held.values().map(BTreeSet::len).sum::<usize>());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 600, ..Default::default() })]

    #[test]
    fn every_packet_leaves_once_in_its_flows_order_or_expires_on_time(
        feedback in prop::sample::select(&[Feedback::Bounce, Feedback::None][..]),
        mbps in prop::sample::select(&[20, 1000][..]),
        shed: bool,
        steps in prop::collection::vec(step(), 1..200),
    ) {
        let mut config = config(feedback);
        (config.max_hold, config.shed) = (MAX_HOLD, shed);
        let (mut rig, mut model) = (Rig::with(config, mbps), Model::default());
        steps.into_iter().for_each(|step| model.apply(&mut rig, step));
        rig.run_for(2 * MAX_HOLD);
        model.check(&mut rig);
        prop_assert_eq!(rig.reinjector.next_deadline(true), Time::NEVER);
    }
}
