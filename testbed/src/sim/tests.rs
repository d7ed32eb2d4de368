//! Tests that the check of each invariant can fail. `tests/sim` has the simulator's other tests.

use super::*;
use crate::model::scenario::{Edit, Overrides, Scenario};
use std::path::Path;

/// Runs `collision` for `millis` ms, applies `corrupt`, and returns the violations that are found.
fn violations_after(millis: u64, corrupt: impl Fn(&mut World)) -> String {
    let scenario = Scenario::load(Path::new("collision")).unwrap();
    let variant = &scenario.variants(&Overrides::default(), &["spill".into()]).unwrap()[0];
    let plan = Plan { is_simulated: true, ..Plan::new(variant) };
    let mut world = World::new(&plan, BOOT).unwrap();
    world.run_until(BOOT + Duration::from_millis(millis), false).unwrap();
    corrupt(&mut world);
    let (accounts, leaked) = (world.accounts(&plan), world.finish().unwrap());
    invariants::violations(&plan, &accounts, &world, leaked).join("; ")
}

#[test]
fn a_finished_run_breaks_no_invariant() {
    assert_eq!(violations_after(500, |_| {}), "");
}

#[test]
fn packets_and_grants_that_are_left_behind_are_noticed() {
    let said = violations_after(100, |_| {});
    for what in ["neither arrived", "never left a node", "detours never ended"] {
        assert!(said.contains(what), "{said}");
    }
}

#[test]
fn a_duplicate_a_reordering_and_a_leak_are_noticed() {
    let said = violations_after(500, |world| {
        let host = world.workload.hosts.iter_mut().find(|it| !it.receivers.is_empty()).unwrap();
        host.received += 1;
        host.receivers[0].overtaken += 2;
        let _never_freed = world.cache.store_abridged(&[0; 60], 60);
    });
    assert_eq!(
        said,
        "1 more packets arrived or were lost than were sent; \
         2 packets were reordered or duplicated on their way through a node; 1 frames leaked"
    );
}

#[test]
fn overtaking_is_seen_under_bounce_and_not_under_credit_in_both_families() {
    for (ipv6, mode) in [(false, "bounce"), (false, "credit"), (true, "bounce"), (true, "credit")] {
        let edits = [Edit::new("ipv6", ipv6), Edit::new("feedback", mode)];
        let scenario = Scenario::load(Path::new("collision")).unwrap().edited(&edits).unwrap();
        let variant = &scenario.variants(&Overrides::default(), &["spill".into()]).unwrap()[0];
        let plan = Plan { is_simulated: true, ..Plan::new(variant) };
        let mut world = World::new(&plan, BOOT).unwrap();
        world.run_until(BOOT + Duration::from_millis(500), false).unwrap();
        let overtaken: u64 = world.workload.connections().map(|it| it.2.overtaken).sum();
        assert_eq!(overtaken > 0, mode == "bounce", "{mode}, IPv6: {ipv6}");
    }
}
