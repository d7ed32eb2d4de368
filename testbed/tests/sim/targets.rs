//! Tests the times that nodes must reach with no window given, each beside `drop` and `ideal`.

use crate::*;
use Target::{Best, DropPlus, Ideal, Millis};

#[derive(Clone, Copy)]
enum Target {
    /// This many times the time of `ideal`, with nothing lost, where `drop` loses packets.
    Ideal(f64),
    /// This many times the better of the times of `drop` and `ideal`, with nothing lost.
    Best(f64),
    /// This many milliseconds more than `drop`. The switches may lose packets if they do under `drop`.
    DropPlus(f64),
    /// This time. The switches may lose packets.
    Millis(f64),
}

/// Runs a file of `scenarios/` with the `--set`s of `edits`.
fn check(file: &str, edits: &str, target: Target) {
    let path = format!("{}/scenarios/{file}.toml", env!("CARGO_MANIFEST_DIR"));
    let nodes = if file.starts_with("worst/") { "spill" } else { "stock-echo" };
    let variants = format!("--variant=drop,ideal,{nodes}");
    let edits = edits.split_whitespace().flat_map(|edit| ["--set", edit]);
    let runs: [_; 3] = sim(&Vec::from_iter([&*path, &variants].into_iter().chain(edits)));
    let [drop, ideal, nodes] =
        ["drop", "ideal", nodes].map(|name| runs.iter().find(|it| it["variant"] == name).unwrap());
    let (limit, may_lose) = match target {
        Ideal(ratio) => (ratio * time(ideal), false),
        Best(ratio) => (ratio * time(ideal).min(time(drop)), false),
        DropPlus(millis) => (time(drop) + millis, drop["lost"] != 0),
        Millis(limit) => (limit, true),
    };
    let [with, without, best] = [nodes, drop, ideal].map(time);
    let (lost, warnings) = (&nodes["lost_by_reason"], &nodes["warnings"]);
    let summary = format!(
        "{with} ms against a limit of {limit:.3}; drop {without}, ideal {best}; lost {lost}; {warnings}"
    );
    println!("{summary}");
    assert!(with <= limit && (may_lose || nodes["lost"] == 0), "{summary}");
    assert!(!matches!(target, Ideal(_)) || drop["lost"] != 0, "the case is too easy: {summary}");
    assert!(nodes["deflected"] != 0 && !lost.to_string().contains("node_"), "{summary}");
    assert!(!warnings.mentions("goes direct"), "{summary}");
    runs.iter().for_each(|run| assert!(!run["warnings"].mentions("invariant"), "{run}"));
}

fn time(run: &Json) -> f64 {
    match run["unfinished"] == 0 {
        true if run["iteration_ms"].is_null() => figure(run, "fct_ms"),
        true => figure(run, "iteration_ms"),
        false => f64::INFINITY,
    }
}

macro_rules! targets {
    ($($name:ident: $file:literal, $edits:expr => $target:expr;)*) => {$(
        #[test]
        fn $name() {
            check($file, $edits, $target);
        }
    )*};
}

const DCQCN: &str = "ecn=true dcqcn_period=55us ecn_thresholds=400KB..1600KB";
/// `drop` never finishes these, so the time limit saves most of its cost.
const EIGHT: &str = r#"job.gather.hosts=["h17","h1..h8"] time_limit=40ms"#;
const SIXTEEN: &str = r#"job.gather.hosts=["h17","h1..h16"] time_limit=40ms"#;
/// A node waits about 3 ms for a host that has never answered, and 20 ms for one that has. Twice
/// that is allowed.
const NEVER_ANSWERED: Target = DropPlus(6.0);
const HAS_ANSWERED: Target = DropPlus(40.0);

targets! {
    collision_with_100_kb: "collision", "buffer=100KB" => Ideal(1.02);
    collision_with_200_kb: "collision", "buffer=200KB" => Ideal(1.02);
    collision_with_300_kb: "collision", "buffer=300KB" => Ideal(1.02);
    collision_with_600_kb: "collision", "" => Ideal(1.02);
    collision_over_ipv6: "collision", "ipv6=true" => Ideal(1.02);
    training: "training", "" => Ideal(1.02);
    training_with_dcqcn: "training", DCQCN => Ideal(1.03);
    training_with_uneven_answers: "training", "echo_delay=10us echo_jitter=300us" => Ideal(1.05);
    training_with_16_mb: "training", "shared_buffer=16MB" => Ideal(1.02);
    fan_in: "fan-in", "" => Ideal(1.05);
    fan_in_over_two_borders: "fan-in", "topology.spines=2" => Ideal(1.05);
    eight_senders: "deciding/senders", EIGHT => Ideal(1.05);
    sixteen_senders: "deciding/senders", SIXTEEN => Ideal(1.05);
    shared_uplink: "harm/shared-uplink", "" => Best(1.05);
    shared_uplink_with_deep_queues: "harm/shared-uplink-deep", "" => Best(1.05);
    small_queue: "harm/small-queue", "" => Best(1.05);
    queue_that_a_burst_has_shrunk: "worst/echo", "" => Best(1.05);
    burst_on_the_way_back: "harm/reverse-path", "" => Best(1.05);
    burst_from_the_receiver: "awkward/hosts", "flow.burst.from=h3 flow.burst.to=h4" => Best(1.05);
    moderation_of_64_us: "awkward/hosts", "interrupt_moderation=64us" => Ideal(1.05);
    moderation_of_256_us: "awkward/hosts", "interrupt_moderation=256us" => Ideal(1.05);
    ping_limited: "awkward/hosts", "ping_limit=1000" => HAS_ANSWERED;
    ping_limited_with_no_burst: "awkward/hosts", "ping_limit=1000 flow.burst.size=1" => HAS_ANSWERED;
    ping_limited_midway: "awkward/hosts", "ping_limit=1000 ping_limit_from=10ms" => HAS_ANSWERED;
    ping_filtered: "awkward/hosts", "ping_limit=0" => NEVER_ANSWERED;
    ping_filtered_midway: "awkward/hosts", "ping_limit=0 ping_limit_from=10ms" => HAS_ANSWERED;
    node_that_has_carried_a_faster_flow: "awkward/used-node", "" => Ideal(1.05);
}

// Nodes miss the aims of these: 1.05 times `ideal`, 40.8 ms, and the time of `ideal`. The bounds are what they
// reach, and only keep them from getting worse.
targets! {
    four_senders: "deciding/senders", "" => Ideal(1.06);
    training_with_8_mb: "training", "shared_buffer=8MB" => Millis(41.5);
    early_resends_in_50_ms: "awkward/hosts", "early_resend=12ms flow.burst.size=625MB" => Ideal(1.005);
}
