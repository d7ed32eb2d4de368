//! Chooses the rates to try, and identifies what limited the throughput.

use super::trial::{Trial, Verdict};
use serde::Serialize;
use spillway::Result;
use spillway::units::Rate;

const MAX_TRIALS: usize = 24;
const LOWEST_MBPS: f64 = 0.1;
/// The relative error of a pacer's rate, including some room for measurement error.
const PACER_TOLERANCE: f64 = 0.025;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Limit {
    /// The node carried all that `--max-rate` allows.
    MaxRate,
    Sender,
    /// The node's pacer or its link: a limit in bits a second, whatever the packets' size.
    Pacer,
    Node,
}

/// Runs a search, and returns its trials in order. `run` runs one trial at the given rate, where
/// `None` is top speed.
pub(super) fn search(
    most: Option<Rate>,
    resolution: f64,
    mut run: impl FnMut(Option<Rate>) -> Result<Trial>,
) -> Result<Vec<Trial>> {
    let first = run(most)?;
    if first.verdict == Verdict::Passed || first.lost == first.sent {
        return Ok(vec![first]);
    }
    let (mut low, mut high) = (0.0, first.offered.mbps);
    // What came back under overload is most likely close to the answer, so look around it first.
    let likely = high * (first.returned.pps / first.offered.pps).min(1.0);
    let mut guesses = [1.0 - resolution / 2.0, 1.0 + resolution / 2.0, 0.9]
        .into_iter()
        .map(|share| likely * share);
    let mut trials = vec![first];
    while high - low > resolution * high * 1.01 && high > LOWEST_MBPS && trials.len() < MAX_TRIALS {
        let mbps = guesses.find(|it| low < *it && *it < high).unwrap_or(low.midpoint(high));
        let trial = run(Some(Rate::from_bps((mbps * 1e6) as u64)))?;
        *(if trial.verdict == Verdict::Passed { &mut low } else { &mut high }) = mbps;
        trials.push(trial);
    }
    Ok(trials)
}

/// Identifies what limited the throughput. `probe` runs a trial like the first, but with packets of
/// another size.
pub(super) fn limit(trials: &[Trial], probe: impl FnOnce() -> Result<Trial>) -> Result<Limit> {
    let failed = trials.iter().filter(|trial| trial.verdict != Verdict::Passed);
    let Some(lowest) = failed.min_by(|a, b| a.offered.mbps.total_cmp(&b.offered.mbps)) else {
        return Ok(if trials[0].requested_mbps.is_some() { Limit::MaxRate } else { Limit::Sender });
    };
    if trials.iter().all(|trial| matches!(trial.verdict, Verdict::Passed | Verdict::SenderBehind)) {
        return Ok(Limit::Sender);
    }
    // Whatever the packets' size, a pacer sends the same bits a second, and a processor sends about
    // the same packets a second.
    let (overloaded, probe) = (trials[0].returned.mbps, probe()?);
    let is_paced = (probe.returned.mbps / overloaded - 1.0).abs() < PACER_TOLERANCE;
    Ok(match lowest.verdict {
        _ if is_paced => Limit::Pacer,
        Verdict::SenderBehind => Limit::Sender,
        _ => Limit::Node,
    })
}

#[cfg(test)]
mod tests {
    use super::super::trial::Speed;
    use super::*;

    /// A sender of 1,000 Mbit/s, and a node that carries `capacity`.
    fn trial(capacity: f64, rate: Option<Rate>) -> Result<Trial> {
        let requested_mbps = rate.map(|rate| rate.bps() as f64 / 1e6);
        let mbps = requested_mbps.unwrap_or(1000.0);
        let [offered, returned] =
            [mbps, mbps.min(capacity)].map(|mbps| Speed { pps: mbps * 100.0, mbps });
        let verdict = if mbps > capacity { Verdict::BacklogGrew } else { Verdict::Passed };
        Ok(Trial {
            requested_mbps,
            offered,
            returned,
            sent: 1,
            lost: 0,
            backlog_growth: 0,
            verdict,
            latencies: Default::default(),
        })
    }

    #[test]
    fn the_search_ends_within_its_resolution_even_where_overload_misleads() {
        for (capacity, under_overload) in [(300.0, 300.0), (300.0, 100.0), (3.0, 900.0)] {
            let run = |rate: Option<Rate>| {
                trial(if rate.is_some() { capacity } else { under_overload }, rate)
            };
            let trials = search(None, 0.01, run).unwrap();
            let passed = trials.iter().filter(|it| it.verdict == Verdict::Passed);
            let best = passed.map(|it| it.offered.mbps).fold(0.0, f64::max);
            assert!((0.989..=1.0).contains(&(best / capacity)), "{best} of {capacity}");
        }
    }

    #[test]
    fn a_limit_that_changes_with_packet_size_is_attributed_to_the_node() {
        let limit_at = |capacity, with_others| {
            limit(&search(None, 0.01, |rate| trial(capacity, rate)).unwrap(), || {
                trial(with_others, None)
            })
            .unwrap()
        };
        assert_eq!(
            [limit_at(300.0, 301.0), limit_at(300.0, 260.0), limit_at(2000.0, 0.0)],
            [Limit::Pacer, Limit::Node, Limit::Sender]
        );
    }
}
