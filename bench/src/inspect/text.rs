//! Formats a capture's summary as text.

use super::Summary;
use spillway::units::ByteCount;
use std::fmt;

const FLOWS_SHOWN: usize = 20;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, packets, duration_s, anomalies, .. } = self;
        writeln!(
            f,
            "{file}: {packets} packets, {}, over {duration_s:.6} s",
            ByteCount(self.bytes)
        )?;
        let always = [
            ("RoCEv2 packets", self.roce_packets),
            ("flows", self.flows.len() as u64),
            ("bad ICRCs", anomalies.bad_icrcs),
            ("PSN gaps", anomalies.psn_gaps),
            ("resends", anomalies.resends),
            ("NAKs", anomalies.naks),
        ];
        let if_any = [
            ("CNPs", self.cnps),
            ("cut short", self.cut_short),
            ("oversized", self.oversized),
            ("unusable link", self.unusable_link),
            ("malformed", self.malformed),
        ];
        for (label, count) in always.into_iter().chain(if_any.into_iter().filter(|it| it.1 > 0)) {
            writeln!(f, "  {label:<15}{count:>10}")?;
        }
        for (kind, count) in &self.tunnels {
            writeln!(f, "  in {kind:<12}{count:>10}")?;
        }
        if self.flows.is_empty() { Ok(()) } else { self.write_flows(f) }
    }
}

impl Summary {
    fn write_flows(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flows = &self.flows[..self.flows.len().min(FLOWS_SHOWN)];
        let w = flows
            .iter()
            .map(|flow| flow.source.len().max(flow.destination.len()))
            .fold(11, usize::max);
        writeln!(
            f,
            "\n  {:<w$}  {:<w$}  QP        kind        packets   gaps  resends   NAKs",
            "source", "destination"
        )?;
        for flow in flows {
            let (from, to, it) = (&flow.source, &flow.destination, &flow.anomalies);
            write!(
                f,
                "  {from:<w$}  {to:<w$}  {:#08x}  {:<8} {:>10}",
                flow.qp, flow.kind, flow.packets
            )?;
            writeln!(f, " {:>6} {:>8} {:>6}", it.psn_gaps, it.resends, it.naks)?;
        }
        match self.flows.len() - flows.len() {
            0 => Ok(()),
            more => writeln!(f, "  and {more} smaller flows; --json lists them all"),
        }
    }
}
