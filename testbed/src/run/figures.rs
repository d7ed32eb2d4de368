//! The numbers that a run comes down to.

use serde::Serialize;

macro_rules! figures {
    (times: $($time:ident),*; counts: $($count:ident),*) => {
        #[derive(Debug, Clone, Default, Serialize)]
        pub(super) struct Figures {
            // A time is `None` where there is no such flow, or one did not finish.
            $(pub $time: Option<f64>,)*
            $(pub $count: u64,)*
        }

        impl Figures {
            /// Each figure's median. Of two middle values it takes the worse.
            pub fn median(all: &[Self]) -> Self {
                Self {
                    $($time: Some(middle(all, |it| it.$time.unwrap_or(f64::INFINITY))).filter(|it| it.is_finite()),)*
                    $($count: middle(all, |it| it.$count as f64) as u64,)*
                }
            }
        }
    };
}

figures! {
    times: fct_ms, local_fct_ms;
    counts: retransmitted, lost, out_of_order, timeouts, deflected, bounced, unplanned_drops, peak_held, unfinished, corrupt
}

fn middle(all: &[Figures], figure: impl Fn(&Figures) -> f64) -> f64 {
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
}
