//! Formats episodes as text.

use super::{Episode, Episodes, FlowShare, OfNode};
use crate::protocol::status::text::{list, time};
use spillway::units::ByteCount;
use std::fmt;

impl fmt::Display for OfNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all.fmt(f)?;
        self.places.iter().try_for_each(|place| writeln!(f, "{place}"))
    }
}

impl fmt::Display for Episodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { omitted, overwritten, complete_since, unrecorded_packets, .. } = self;
        if *overwritten > 0 {
            writeln!(
                f,
                "{overwritten} episodes up to {complete_since} have been overwritten; --episodes keeps more"
            )?;
        }
        if *omitted > 0 {
            writeln!(f, "{omitted} earlier episodes are not shown; see --last")?;
        }
        self.episodes.iter().try_for_each(|episode| writeln!(f, "{episode}"))?;
        if *unrecorded_packets > 0 {
            writeln!(
                f,
                "{unrecorded_packets} packets are in no episode: too many were under way at once"
            )?;
        }
        match self.recording {
            false => writeln!(f, "the node is not recording, since --episodes is 0"),
            true if self.episodes.is_empty() && *omitted == 0 => {
                writeln!(f, "no episode since {complete_since}")
            }
            true => Ok(()),
        }
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, &self.iface)
    }
}

impl Episode {
    /// Writes the episode. `port` is the name to show for the interface that its packets left by.
    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, port: &str) -> fmt::Result {
        let Self { start, destination, packets, bounces, .. } = self;
        let [length, hold, paused, blocked, round_trip] = [
            self.length_ms,
            self.longest_hold_ms,
            self.paused_ms,
            self.blocked_ms,
            self.longest_round_trip_ms,
        ]
        .map(|ms| time((ms * 1e3).round() as u64));
        let [bytes, peak] = [self.bytes, self.peak_bytes].map(ByteCount);
        let dscp = self.dscp.map(|dscp| format!(", DSCP {dscp}")).unwrap_or_default();
        let tenant = self.tenant.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
        let so_far = if self.ongoing { " so far" } else { "" };
        let partial = if self.partial { " (it began earlier, unrecorded)" } else { "" };
        writeln!(
            f,
            "{start}  {destination}{tenant}{dscp}, by {port}, for {length}{so_far}{partial}"
        )?;
        writeln!(f, "  took {packets} packets, {bytes}; peak {peak}; longest hold {hold}")?;
        writeln!(f, "  bounces {bounces}; paused {paused}; dropped: {}", list(&self.dropped))?;
        if self.blocked_ms + self.longest_round_trip_ms > 0.0 {
            let lost = self.markers_lost;
            writeln!(
                f,
                "  blocked {blocked}; longest round trip {round_trip}; markers lost {lost}"
            )?;
        }
        let percent = |bytes: u64| 100.0 * bytes as f64 / self.bytes.max(1) as f64;
        // Do not list a flow whose possible error is larger than its counted bytes.
        let (clear, vague): (Vec<_>, Vec<_>) =
            self.flows.iter().partition(|it| it.error_bytes <= it.bytes);
        let others = vague
            .iter()
            .map(|it| it.bytes + it.error_bytes)
            .fold(self.unlisted_flow_max_bytes, u64::max);
        let rest =
            self.bytes.saturating_sub(clear.iter().map(|it| it.bytes + it.error_bytes).sum());
        for &FlowShare { source, destination, qp, bytes, error_bytes } in clear {
            let error = match error_bytes {
                0 => String::new(),
                _ => format!(", and up to {} more", ByteCount(error_bytes)),
            };
            let (share, bytes) = (percent(bytes), ByteCount(bytes));
            writeln!(f, "  {share:5.1}%  {source} > {destination} QP {qp:#08x}  {bytes}{error}")?;
        }
        match others {
            0 => Ok(()),
            most => writeln!(
                f,
                "  {:5.1}%  smaller flows, {} or more of them, none above {}",
                percent(rest),
                rest.div_ceil(most),
                ByteCount(most)
            ),
        }
    }
}
