//! Defines the figures that summarise a run, and their median over several runs.

use serde::Serialize;

macro_rules! figures {
    (
        times: $($(#[$_time:meta])* $time:ident),*;
        gains: $($(#[$_gain:meta])* $gain:ident),*;
        counts: $($(#[$_count:meta])* $count:ident),*
    ) => {
        #[derive(Debug, Clone, Default, Serialize)]
        pub(crate) struct Figures {
            // A figure is `None` if it does not apply to the scenario, or the run did not finish.
            $($(#[$_time])* pub $time: Option<f64>,)*
            $($(#[$_gain])* pub $gain: Option<f64>,)*
            $($(#[$_count])* pub $count: u64,)*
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
    times:
        /// The time of the slowest main flow, from its start to its last ACK. A main flow is
        /// neither `local` nor a `bystander`. It is null if one did not finish.
        fct_ms,
        /// The mean time of the main flows.
        mean_fct_ms,
        /// The time of the slowest local flow.
        local_fct_ms,
        /// The time of the slowest bystander.
        bystander_fct_ms,
        /// The time until every job has ended, and every flow if any waits for another.
        iteration_ms,
        /// The 99th percentile of the time of a bystander's transfers, if there are 100 or more.
        p99_latency_ms,
        /// If a link is cut, the longest that any receiver waited for its flow to begin or
        /// continue.
        outage_ms,
        /// The time from the first cut until the switches at both its ends have noticed it.
        detection_ms,
        /// The longest time from one of them noticing until it, or a switch upstream, has changed
        /// its routes.
        switchover_ms,
        /// The time for which PFC paused switch queues, summed over all queues.
        paused_ms;
    gains:
        /// The time that the jobs would need if only computing and the hosts' own links limited
        /// them, divided by `iteration_ms`.
        efficiency,
        /// The rate of the main flows' payload, from their first delivery to their last.
        goodput_mbps;
    counts:
        /// The data packets that senders sent again.
        retransmitted,
        /// The packets that a node, a switch or a link dropped, including markers and their
        /// replies.
        lost,
        /// The packets that reached a receiver while an earlier one was missing.
        out_of_order,
        /// The senders' ACK timeouts.
        timeouts,
        /// The packets that came to nodes, deflected or routed, without bounces.
        deflected,
        /// The reinjected packets that a switch deflected again.
        bounced,
        /// The packets that switches deflected to neighbouring switches.
        diverted,
        /// The CNPs that switches sent.
        switch_cnps,
        /// The lost packets whose headers went back to their senders.
        trimmed,
        /// The packets that the machine lost outside the scenario: those that no counter explains,
        /// or the kernel's drops if those are more.
        unplanned_drops,
        /// The most packets that all nodes together held at once.
        peak_held,
        /// The size of that many full packets.
        peak_held_bytes,
        /// The flows that gave up or reached the time limit.
        unfinished,
        /// The packets that arrived with a wrong ICRC or payload. Any makes the command fail.
        corrupt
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
