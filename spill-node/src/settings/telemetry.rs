//! The flags for monitoring a node.

use clap::{Args, value_parser};
use spillway::units::parse_duration;
use spillway::{Error, Result};
use std::net::SocketAddr;
use std::time::Duration;

#[derive(Args)]
#[command(next_help_heading = "Telemetry")]
pub(crate) struct TelemetryFlags {
    /// Serve Prometheus metrics at /metrics, and a health check at /healthz, on this address, like
    /// 127.0.0.1:9791
    ///
    /// A port alone listens on loopback, and :9791 listens on every IPv4 address. There is no
    /// authentication, but nothing can be changed through this endpoint. The commands status, top
    /// and episodes can read it with --from, so it also reveals the addresses of flows.
    #[arg(long, value_name = "ADDR", value_parser = parse_listener)]
    pub metrics: Option<SocketAddr>,
    /// How many finished episodes each worker remembers, up to 10,000. With 0, none is recorded
    ///
    /// An episode is one burst, during which the node holds packets for one destination.
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u16).range(0..=10_000))]
    pub episodes: u16,
    /// How long a queue of deflected packets must stay empty for its episode to end
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration)]
    pub episode_gap: Duration,
}

/// Host names are not resolved, so that checking a config file never touches the network.
fn parse_listener(text: &str) -> Result<SocketAddr> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches("/metrics");
    let whole = match text.rsplit_once(':') {
        None => format!("127.0.0.1:{text}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        Some(("" | "*", port)) => format!("0.0.0.0:{port}"),
        Some(_) => text.into(),
    };
    whole.parse().map_err(|_| {
        Error::new(format!("{text:?} is not an IP address with a port"))
            .fix("write it like 127.0.0.1:9791, [::1]:9791 or :9791")
    })
}
