//! Merges the workers' busiest queues into one list.

use crate::daemon::ServedInterface;
use crate::daemon::worker::Report;
use crate::protocol::Destination;
use reinjector::{Drain, QueueView};
use std::cmp::Reverse;

impl Destination {
    pub(crate) fn gather(
        reports: &[Report],
        served: &[ServedInterface],
        is_paused: bool,
    ) -> Vec<Self> {
        let of = |report: &Report| {
            let port = &served[report.interface].current;
            let stopped_by =
                (!port.has_carrier).then_some("no_carrier").or(is_paused.then_some("paused"));
            Vec::from_iter(
                report.destinations.iter().map(|it| Self::new(it, &port.name, stopped_by)),
            )
        };
        let mut all = Vec::from_iter(reports.iter().flat_map(of));
        all.sort_by_key(|it| Reverse((it.held_bytes, it.episode_bytes)));
        all
    }

    fn new(view: &QueueView, iface: &str, stopped_by: Option<&'static str>) -> Self {
        let (state, rate) = match view.drain {
            Drain::Idle => ("idle", None),
            _ if let Some(state) = stopped_by => (state, None),
            Drain::Shedding => ("shedding", None),
            Drain::Pfc => ("pfc", None),
            Drain::NoCredit => ("no_credit", None),
            Drain::Credit => ("credit", None),
            Drain::WindowFull => ("window_full", None),
            Drain::Silent => ("silent", None),
            Drain::Quiet => ("quiet", None),
            Drain::Probing => ("probing", None),
            Drain::Marks => ("marks", None),
            Drain::Cnp => ("cnp", None),
            Drain::Ramping(rate) => ("ramping", Some(rate)),
            Drain::Limited(rate) => ("limited", Some(rate)),
            _ => ("open", None),
        };
        Self {
            iface: iface.into(),
            destination: view.point.to_string(),
            tenant: super::tenant_name(view.tenant),
            dscp: view.point.dscp(),
            held_bytes: view.bytes,
            waited_us: view.waited.as_micros() as u64,
            episode_bytes: view.episode_bytes,
            state: state.into(),
            rate_bps: rate.map(|rate| rate.bps()),
            window_bytes: view.window.map(|it| it.bytes),
            under_way_bytes: view.window.map(|it| it.under_way),
            round_trip_us: view.window.and_then(|it| it.round_trip).map(|it| it.as_micros() as u64),
        }
    }
}
