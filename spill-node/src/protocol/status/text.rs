//! Formats a node's status as text.

use super::meaning_of_loss;
use crate::protocol::{
    AnycastStatus, NetworkTraffic, PortStatus, ServedPrefix, Status, WorkerStatus,
};
use spillway::units::Rate;
use std::collections::BTreeMap;
use std::fmt;

const NETWORKS_SHOWN: usize = 8;

impl Status {
    /// One line, for the answer to `pause` and `resume`.
    pub(crate) fn summary(&self) -> String {
        format!("{}, holding {} packets", self.state, self.held)
    }
}

impl Status {
    /// The mode in a word or two.
    pub(crate) fn mode(&self) -> String {
        self.mirror
            .map_or_else(|| format!("feedback {}", self.feedback_mode), |_| "observing".into())
    }

    fn write_networks(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.networks.is_empty() {
            let table = NetworkTraffic::table(self.networks.iter().take(NETWORKS_SHOWN));
            f.write_str(&textwrap::indent(&table.to_string(), "  "))?;
        }
        match self.networks.len().saturating_sub(NETWORKS_SHOWN) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more networks; --json lists them all"),
        }
    }

    /// Writes what has become of the packets of a node in service.
    fn write_packets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = &self.hold_time_us;
        writeln!(f, "  received    {:>12}  of which bounced: {}", self.received, self.bounced)?;
        writeln!(f, "  reinjected  {:>12}", self.reinjected)?;
        writeln!(f, "  held        {:>12}", self.held)?;
        writeln!(f, "  dropped     {:>12}", self.dropped_total())?;
        for (name, count) in self.dropped.iter().filter(|(_, count)| **count > 0) {
            writeln!(f, "              {count:>12}  {name}: {}", meaning_of_loss(name))?;
        }
        if self.reinjected > 0 {
            let [p50, p99, max] =
                [times.p50, times.p99, times.max].map(|micros| micros as f64 / 1e3);
            writeln!(f, "  hold time   p50 {p50:.3} ms, p99 {p99:.3} ms, max {max:.3} ms")?;
        }
        if self.feedback.values().any(|count| *count > 0) {
            writeln!(f, "  feedback    {}", list(&self.feedback))?;
        }
        if let Some(echo) = self.active_echo() {
            write!(f, "  losses      {}\n{echo}", self.losses)?;
        }
        match self.bursts.count {
            0 => Ok(()),
            _ => writeln!(f, "  bursts      {}", self.bursts),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { state, uptime_s, io, .. }, rate) = (self, Rate::from_bps(self.rate_bps));
        writeln!(f, "{state}, up {uptime_s:.1} s: {io}, {}, up to {rate}", self.mode())?;
        match self.mirror {
            Some(mirror) => writeln!(f, "  mirror      {mirror}\n  losses      {}", self.losses)?,
            None => self.write_packets(f)?,
        }
        self.write_networks(f)?;
        writeln!(f, "  frames      {}, of {}", list(&self.frames), self.pool.frames)?;
        for (i, worker) in self.per_worker.iter().enumerate() {
            let WorkerStatus { core, busy_s, idle_s, packet_ns, .. } = worker;
            let cost = packet_ns.map(|ns| format!(", {ns} ns a packet")).unwrap_or_default();
            let core = core.map(|core| format!(", on core {core}")).unwrap_or_default();
            writeln!(f, "  worker {i:<4} busy {busy_s:.3} s, idle {idle_s:.3} s{cost}{core}")?;
        }
        for port in &self.ports {
            let packets: Vec<_> = port.rx_queues.iter().map(|it| it.packets.to_string()).collect();
            let carrier = if port.carrier { "" } else { "no carrier; " };
            writeln!(
                f,
                "  {:<11} {carrier}packets by RX queue: {}",
                port.iface,
                packets.join(", ")
            )?;
            if self.ports.len() > 1 {
                let PortStatus { received, reinjected, held, dropped, moved_in, moved_out, .. } =
                    port;
                writeln!(
                    f,
                    "              received {received}, reinjected {reinjected}, held {held}, dropped {dropped}, moved in {moved_in} and out {moved_out}"
                )?;
            }
            writeln!(f, "              kernel drops: {}", list(&port.kernel_drops))?;
        }
        if let Some(AnycastStatus { addresses, withdrawn_for, .. }) = &self.anycast {
            let state =
                withdrawn_for.as_ref().map_or("held".into(), |why| format!("withdrawn: {why}"));
            addresses
                .iter()
                .try_for_each(|address| writeln!(f, "  anycast     {address} is {state}"))?;
        }
        self.serve.iter().try_for_each(|served| writeln!(f, "  serve       {served}"))?;
        let mut problems = self.idle_reason().into_iter().chain(self.losing.as_deref());
        problems.try_for_each(|how| writeln!(f, "  NOT HEALTHY: {how}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "  warning: {warning}"))
    }
}

impl fmt::Display for ServedPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { prefix, withdrawn_for, retry_in_s, .. } = self;
        let retry = retry_in_s.map(|it| format!(" for {it} s more")).unwrap_or_default();
        // Print only the cause. The fix, which follows the colon, is in a warning.
        match withdrawn_for.as_ref().and_then(|why| why.split(':').next()) {
            Some(why) => write!(f, "{prefix} is withdrawn{retry}: {why}"),
            None => write!(
                f,
                "{prefix} has its kernel route, and gets {:.1} Mbit/s",
                self.offered_bps as f64 / 1e6
            ),
        }
    }
}

/// Lists the counts that are not zero.
pub(crate) fn list(counts: &BTreeMap<String, u64>) -> String {
    let counts = counts.iter().filter(|(_, count)| **count > 0);
    let items: Vec<_> = counts.map(|(name, count)| format!("{name} {count}")).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// A count with its noun, like `1 port` or `2 ports`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats a share to about two significant figures.
pub(crate) fn percent(share: f64) -> String {
    let scale = match 100.0 * share {
        0.0 | 10.0.. => 1.0,
        ..0.001 => return "<0.001%".into(),
        ..0.1 => 1000.0,
        ..1.0 => 100.0,
        _ => 10.0,
    };
    format!("{}%", (100.0 * share * scale).round() / scale)
}

/// Like [`time`], for a number of seconds.
pub(crate) fn seconds(seconds: f64) -> String {
    if seconds == 0.0 { "0 s".into() } else { time((seconds * 1e6).round() as u64) }
}

/// Formats a time to about three significant figures.
pub(crate) fn time(micros: u64) -> String {
    let (value, unit) = match micros {
        ..1000 => return format!("{micros} µs"),
        1000..1_000_000 => (micros as f64 / 1e3, "ms"),
        _ => (micros as f64 / 1e6, "s"),
    };
    let scale = if value < 10.0 {
        100.0
    } else if value < 100.0 {
        10.0
    } else {
        1.0
    };
    format!("{} {unit}", (value * scale).round() / scale)
}
