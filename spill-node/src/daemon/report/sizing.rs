//! Works out what nodes need to carry some traffic.

use crate::protocol::Sizing;
use crate::settings::pool::default_pool;
use spillway::port::{Mode, cost};
use spillway::units::Rate;

/// Ports and workers are planned to this share of their rate, which leaves room to catch up after a
/// burst.
const PLANNED_LOAD: f64 = 0.8;

/// What a worker is assumed to carry on this I/O path, in packets of `len` bytes.
pub(super) fn worker_rate(mode: Mode, len: usize) -> Rate {
    cost::worker_rate(cost::packet_time(mode), len)
}

impl Sizing {
    /// For traffic of up to `peak` in packets of `len` bytes on average, on ports of the rate `port`.
    pub(super) fn new(peak: Rate, len: usize, port: Rate) -> Self {
        let count = |each: Rate| peak.bps().div_ceil(each.times(PLANNED_LOAD).bps());
        Self {
            peak_bps: peak.bps(),
            ports: count(port),
            port_bps: port.bps(),
            cores: count(worker_rate(Mode::XdpZeroCopy, len)),
            cores_copying: count(worker_rate(Mode::XdpNative, len)),
            memory_bytes: default_pool(peak, None).0,
        }
    }
}
