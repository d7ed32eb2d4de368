//! Defines the figures that summarise a run, and their median over several runs.

use serde::Serialize;

macro_rules! figures {
    (times: $($time:ident),*; gains: $($gain:ident),*; counts: $($count:ident),*) => {
        #[derive(Debug, Clone, Default, Serialize)]
        pub(crate) struct Figures {
            // A figure is `None` if it does not apply to the scenario, or the run did not finish.
            $(pub $time: Option<f64>,)*
            $(pub $gain: Option<f64>,)*
            $(pub $count: u64,)*
        }

        impl Figures {
            /// Each figure's median. Of two middle values it takes the worse.
            pub fn median(all: &[Self]) -> Self {
                let finite = |value: f64| value.is_finite().then_some(value);
                Self {
                    $($time: finite(upper_median(all, |it| it.$time.unwrap_or(f64::INFINITY))),)*
                    $($gain: finite(-upper_median(all, |it| -it.$gain.unwrap_or(f64::NEG_INFINITY))),)*
                    $($count: upper_median(all, |it| it.$count as f64) as u64,)*
                }
            }
        }
    };
}

figures! {
    times: fct_ms, mean_fct_ms, local_fct_ms, bystander_fct_ms, iteration_ms, p99_latency_ms, outage_ms,
        detection_ms, switchover_ms, paused_ms;
    gains: efficiency, goodput_mbps;
    counts: retransmitted, lost, out_of_order, timeouts, deflected, bounced, diverted, switch_cnps,
        trimmed, unplanned_drops, peak_held, peak_held_bytes, unfinished, corrupt
}

impl Figures {
    /// The run's headline time: the iteration's, or else the slowest main or local flow's.
    pub fn time_ms(&self) -> Option<f64> {
        self.iteration_ms.or(self.fct_ms).or(self.local_fct_ms).filter(|_| self.unfinished == 0)
    }
}

fn upper_median(all: &[Figures], figure: impl Fn(&Figures) -> f64) -> f64 {
    let mut values: Vec<f64> = all.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_run_counts_as_the_slowest() {
        let run = |fct_ms, lost| Figures { fct_ms, lost, ..Figures::default() };
        let median = Figures::median(&[run(None, 1), run(Some(9.0), 7), run(Some(2.0), 3)]);
        assert_eq!((median.fct_ms, median.local_fct_ms, median.lost), (Some(9.0), None, 3));
    }

    #[test]
    fn of_two_efficiencies_the_lower_counts() {
        let run = |efficiency| Figures { efficiency: Some(efficiency), ..Figures::default() };
        assert_eq!(Figures::median(&[run(0.9), run(0.5)]).efficiency, Some(0.5));
    }
}
