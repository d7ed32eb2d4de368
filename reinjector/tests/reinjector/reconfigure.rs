//! Tests changing rates while packets are held.

use crate::rig::*;
use reinjector::{Config, Feedback};
use spillway::units::Rate;

fn limited(rates: &[(&str, u64)]) -> Config {
    let mut config = config(Feedback::None);
    let entry = |(prefix, bps): &(&str, u64)| (prefix.parse().unwrap(), Rate::from_bps(*bps));
    config.prefix_rates = rates.iter().map(entry).collect();
    config
}

#[test]
fn a_new_link_rate_applies_at_once_however_slow_the_old_one_was() {
    let mut rig = Rig::new(Feedback::None, 1);
    rig.link.set_rate(Rate::from_bps(1000));
    rig.deflect((0..1000).map(|psn| stub(1, psn)));
    rig.run_for(millis(10));
    rig.link.set_rate(Rate::from_mbps(400));
    rig.reinjector.reconfigure(rig.now, &config(Feedback::None));
    rig.run_for(millis(10));
    assert!((500..=610).contains(&rig.left.len()), "{}", rig.left.len());
    rig.run_for(millis(20));
    assert_eq!(rig.psns(), Vec::from_iter(0..1000));
}

#[test]
fn held_packets_follow_their_prefixs_new_rate_and_still_leave_if_it_is_removed() {
    let mut rig = Rig::with(limited(&[("198.18.1.0/24", 1000), ("198.18.2.0/24", 1000)]), 10_000);
    rig.deflect((0..1000).flat_map(|psn| [stub(0x101, psn), stub(0x201, psn)]));
    rig.run_for(millis(10));
    assert_eq!(rig.left.len(), 2);

    rig.reinjector.reconfigure(rig.now, &limited(&[("198.18.2.0/24", 80_000_000)]));
    rig.run_for(millis(10));
    assert_eq!(rig.count_to(0x101), 1000);
    assert!((100..=105).contains(&rig.count_to(0x201)), "{}", rig.count_to(0x201));
}
