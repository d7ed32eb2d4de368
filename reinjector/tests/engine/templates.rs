//! Checks that a frame which matches a header template comes out as it does when it is parsed in full.

use crate::model::{Random, Route};
use crate::rig::*;
use reinjector::Feedback;
use spillway::wire::{HeaderTemplate, Opcode, Psn, RoceBuilder};
use std::sync::Arc;

/// What leaves in the next 20 ms, and the counts and the queues after that.
fn outcome(rig: &mut Rig) -> (Vec<Left>, String) {
    let left = rig.run(millis(20), 64);
    let (counters, queues) = (rig.shards[0].counters(), rig.shards[0].busiest(rig.now, 4));
    let counts = [counters.received, counters.received_bytes, counters.bounced, counters.cnp];
    let queues = Vec::from_iter(queues.iter().map(|it| (it.point, it.tenant, it.episode_bytes)));
    (left, format!("{counts:?} {:?} {queues:?}", counters.dropped))
}

#[test]
fn a_frame_with_any_header_bit_flipped_fares_the_same_with_and_without_templates() {
    let modes = [Feedback::Echo, Feedback::Bounce, Feedback::Credit, Feedback::None];
    for (seed, feedback) in (0..48).zip(modes.into_iter().cycle()) {
        let mut random = Random(seed);
        // The first cases have the short form of template: IPv4 with no tunnel.
        let route = match Route::new(&mut random) {
            route if seed < 12 => Route { tunnel: None, is_ipv6: false, ..route },
            route => route,
        };
        let mut config = config(feedback);
        (config.max_queues, config.grant_timeout) = (64, millis(1));
        config.remarks.extend(random.one_in(4).then_some((26, 34)));
        let shape = Shape { frames: 1000, ..Shape::default() };
        let [mut matching, mut parsing] = [(); 2].map(|()| Rig::shaped(&config, shape).answering());
        let (mut psns, host) = (0.., Arc::default());
        for bit in 0..8 * HeaderTemplate::LEN {
            let mut batch = [(); 3].map(|()| {
                let [from, to] = [SENDER, 1].map(|it| address(route.is_ipv6, it));
                let mut builder = RoceBuilder::new(from, to, 7, Psn::new(psns.next().unwrap()));
                builder.traffic_class = route.traffic_class;
                builder.opcode = Opcode(random.pick(&[0x07, 0x07, 0x0c, 0x10, 0x11, 0x64]));
                route.frame(
                    OWN,
                    1,
                    &builder.packet(&vec![0xa5; random.pick(&[0, 4, 100, 100, 2100])]),
                )
            });
            batch[1].get_mut(bit / 8).into_iter().for_each(|byte| *byte ^= 1 << (bit % 8));
            matching.receive_batch(&batch);
            for frame in &batch {
                // This makes the engine forget its templates.
                parsing.shards[0].set_host(OWN, &host);
                parsing.receive(frame);
            }
            assert_eq!(outcome(&mut matching), outcome(&mut parsing), "{feedback} {route:?} {bit}");
        }
        assert!(matching.count(|it| it.received) > 3000);
    }
}
