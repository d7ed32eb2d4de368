//! Sums up a comparison of variants in a few sentences.

use super::results::{Run, time};

/// A smaller gain than this many percent counts as none.
const LEAST_GAIN: f64 = 1.0;

/// By how many percent `time` is shorter than `baseline`, to one decimal.
pub(crate) fn gain_percent(baseline: Option<f64>, time: Option<f64>) -> Option<f64> {
    Some(((1.0 - time? / baseline.filter(|it| *it > 0.0)?) * 1e3).round() / 10.0 + 0.0)
}

/// The run that the others are compared with: `drop`, or else the first.
pub(super) fn baseline(runs: &[Run]) -> &Run {
    runs.iter().find(|run| run.variant == "drop").unwrap_or(&runs[0])
}

/// The first of the fastest runs that `is_wanted`.
pub(super) fn fastest(runs: &[Run], is_wanted: impl Fn(&Run) -> bool) -> Option<&Run> {
    let finished = runs.iter().filter(|run| is_wanted(run));
    let finished = finished.filter_map(|run| Some((run.median.time_ms()?, run)));
    finished.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, run)| run)
}

/// The verdict on the variants of one scenario, or of one value of a sweep.
pub(super) fn verdict(runs: &[Run]) -> String {
    let baseline = baseline(runs);
    let without = describe(baseline, baseline);
    if runs.len() == 1 {
        return without + ".";
    }
    let best = fastest(runs, |run| run.requirement.switch_exists);
    let best = best.filter(|run| run.gain_percent.is_none_or(|gain| gain >= LEAST_GAIN));
    let mut verdict = match best {
        Some(best) => {
            format!("{without}. Of what today's switches can run, {}.", describe(best, baseline))
        }
        None => format!("{without}, and nothing that today's switches can run is faster."),
    };
    let with_nodes = fastest(runs, |run| run.servers > 0 && run.requirement.switch_exists)
        .or(fastest(runs, |run| run.servers > 0 && !std::ptr::eq(run, baseline)));
    if let Some(run) = with_nodes.filter(|_| best.is_none_or(|best| best.servers == 0)) {
        let caveat =
            if run.requirement.switch_exists { "" } else { ", on a switch that does not exist" };
        verdict += &format!(" With nodes, {}{caveat}.", describe(run, baseline));
    }
    verdict
}

fn describe(run: &Run, baseline: &Run) -> String {
    let Some(ms) = time(run.median.time_ms()) else {
        return format!("`{}` does not finish", run.variant);
    };
    let gain = match run.gain_percent.filter(|_| !std::ptr::eq(run, baseline)) {
        Some(0.0) => " too".into(),
        Some(gain) if gain < 0.0 => format!(", which is {}% longer", -gain),
        Some(gain) => format!(", which is {gain}% shorter"),
        None => String::new(),
    };
    format!("`{}` takes {ms} ms{gain}", run.variant)
}
