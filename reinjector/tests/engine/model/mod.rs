//! Checks the engine against a plain model, over seeded histories.
//!
//! `history.rs` and `traffic.rs` make the events, and `route.rs` their frames. `ledger.rs` follows each
//! packet, and `limits.rs` each queue's credit and window. `policy.rs` has the rules that are a matter
//! of choice.

mod history;
mod ledger;
mod limits;
mod policy;
mod random;
mod route;
mod settings;
mod traffic;

pub use random::Random;
pub use route::Route;

use history::History;
use reinjector::{Counters, DropReason, Feedback};

const SEEDS: u64 = 300;

/// Plays every seed's history, and checks that they reach the common cases and the `rare` ones.
fn check(feedback: Feedback, rare: fn(&Counters) -> Vec<u64>) {
    use DropReason::*;
    let mut total = Counters::default();
    for seed in 0..SEEDS {
        // The test's output is shown only if it fails, and then ends with the seed.
        println!("seed {seed}");
        History::play(feedback, seed).iter().for_each(|shard| total.add(shard.counters()));
    }
    let for_headers = [Truncated, Malformed, Fragmented, NotRoce, NotEct, Forbidden];
    for reason in for_headers.into_iter().chain([TooManyQueues]).chain(policy::drops(feedback)) {
        assert!(total.dropped[reason as usize] > 0, "no history has {reason:?}");
    }
    let common = [total.marked, total.moved_in, total.cnp, total.pfc];
    assert!(!common.contains(&0) && !rare(&total).contains(&0), "{common:?} {:?}", rare(&total));
    assert!(3 * total.reinjected > total.received, "{} of {}", total.reinjected, total.received);
}

#[test]
fn echo_mode_follows_the_model() {
    check(Feedback::Echo, |Counters { echo, .. }| {
        vec![echo.replies, echo.stale_replies, echo.markers_lost, echo.probes, echo.other_packets]
    });
}

#[test]
fn bounce_mode_follows_the_model() {
    check(Feedback::Bounce, |total| {
        vec![total.bounced, total.dropped[DropReason::Superseded as usize]]
    });
}

#[test]
fn credit_mode_follows_the_model() {
    check(Feedback::Credit, |total| vec![total.bounced, total.grants]);
}

#[test]
fn a_node_with_no_feedback_follows_the_model() {
    check(Feedback::None, |total| vec![total.bounced]);
}
