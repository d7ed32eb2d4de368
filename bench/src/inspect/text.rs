//! Formats a capture's summary as text.

use super::Summary;
use super::flows::FlowSummary;
use super::losses::Cost;
use spillway::units::ByteCount;
use std::fmt;

const FLOWS_SHOWN: usize = 20;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, packets, duration_s, .. } = self;
        let bytes = ByteCount(self.bytes);
        writeln!(f, "{file}: {packets} packets, {bytes}, over {duration_s:.6} s")?;
        self.write_counts(f)?;
        self.write_other_traffic(f)?;
        let counts = |flow: &FlowSummary| {
            let it = &flow.anomalies;
            format!("{:>10} {:>6} {:>8} {:>6}", flow.packets, it.psn_gaps, it.resends, it.naks)
        };
        write_flows(f, self.flows.largest_first(), "   packets   gaps  resends   NAKs", counts)?;
        self.write_costs(f)
    }
}

impl Summary {
    fn write_counts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let always = [
            ("RoCEv2 packets", self.roce_packets),
            ("flows", self.flows.len() as u64),
            ("bad ICRCs", self.anomalies.bad_icrcs),
            ("PSN gaps", self.anomalies.psn_gaps),
            ("resends", self.anomalies.resends),
            ("NAKs", self.anomalies.naks),
        ];
        let if_any = [
            ("CNPs", self.cnps),
            ("duplicates", self.duplicates),
            ("cut short", self.cut_short),
            ("cut by a switch", self.cut_by_switch),
            ("fragmented", self.fragmented),
            ("oversized", self.oversized),
            ("unusable link", self.unusable_link),
            ("malformed", self.malformed),
        ];
        let if_any = if_any.into_iter().filter(|it| it.1 > 0);
        let mut rows =
            Vec::from_iter(always.into_iter().chain(if_any).map(|it| (it.0.into(), it.1)));
        rows.extend(self.tunnels.iter().map(|(kind, count)| (format!("in {kind}"), *count)));
        rows.extend(
            self.other_headers.iter().map(|(kind, count)| (format!("with {kind}"), *count)),
        );
        write_rows(f, &rows)
    }

    fn write_other_traffic(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = self.not_roce.named();
        if kinds.is_empty() {
            return Ok(());
        }
        writeln!(f, "\nnot RoCEv2:")?;
        write_rows(f, &kinds)
    }

    fn write_costs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cost { go_backs: go_backs @ 1.., resent_bytes, time_lost } = self.anomalies.cost else {
            return Ok(());
        };
        let (plural, resent) = (if go_backs == 1 { "" } else { "s" }, ByteCount(resent_bytes));
        let lost = time_lost.as_secs_f64();
        writeln!(
            f,
            "\nloss cost {go_backs} go-back{plural}, {resent} sent again, and {lost:.6} s:"
        )?;
        let costliest = self.flows.ranked(|flow| {
            let cost = flow.anomalies().cost;
            (cost.go_backs > 0).then_some((cost.time_lost, cost.resent_bytes))
        });
        write_flows(f, costliest, "  go-backs   sent again    time lost", |flow| {
            let Cost { go_backs, resent_bytes, time_lost } = flow.anomalies.cost;
            let (resent, lost) = (ByteCount(resent_bytes).to_string(), time_lost.as_secs_f64());
            format!("{go_backs:>10} {resent:>12} {lost:>10.6} s")
        })
    }
}

fn write_rows(f: &mut fmt::Formatter<'_>, rows: &[(String, u64)]) -> fmt::Result {
    let width = rows.iter().map(|(label, _)| label.len()).fold(15, usize::max);
    rows.iter().try_for_each(|(label, count)| writeln!(f, "  {label:<width$}{count:>10}"))
}

/// Writes a table of the first `flows`. `figures` gives the cells under `headings`.
fn write_flows(
    f: &mut fmt::Formatter<'_>,
    flows: impl ExactSizeIterator<Item = FlowSummary>,
    headings: &str,
    figures: impl Fn(&FlowSummary) -> String,
) -> fmt::Result {
    let (count, shown) = (flows.len(), Vec::from_iter(flows.take(FLOWS_SHOWN)));
    if shown.is_empty() {
        return Ok(());
    }
    let hosts = |flow: &FlowSummary| [flow.source, flow.destination].map(|it| it.to_string());
    let w = shown.iter().flat_map(hosts).map(|host| host.len()).fold(11, usize::max);
    let has_tenants = shown.iter().any(|flow| flow.tenant != Default::default());
    let tenant = if has_tenants { "  tenant" } else { "" };
    writeln!(
        f,
        "\n  {:<w$}  {:<w$}  QP        kind     {headings}{tenant}",
        "source", "destination"
    )?;
    for flow in &shown {
        let ([from, to], FlowSummary { qp, kind, tenant, .. }) = (hosts(flow), flow);
        let row =
            format!("  {from:<w$}  {to:<w$}  {qp:#08x}  {kind:<8} {}  {tenant}", figures(flow));
        writeln!(f, "{}", row.trim_end())?;
    }
    match count - shown.len() {
        0 => Ok(()),
        more => writeln!(f, "  and {more} more flows; --json lists them all"),
    }
}
