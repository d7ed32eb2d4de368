//! Runs Debian's own RDMA programs in the guests.

use super::hosts::{Hosts, TRAFFIC_CLASS};
use super::layout::Device;
use crate::guest::Outcome;
use serde::Serialize;
use spillway::Result;

/// The ACK timeout is 4.096 µs × 2¹⁸, or 1.07 s. It must be longer than the node's `--max-hold`.
const ACK_TIMEOUT_EXPONENT: u8 = 18;
const MESSAGE: usize = 64 << 10;
const QUEUE_PAIRS: usize = 2;
/// The bytes that each transfer carries from `remote` to `receiver`.
pub(super) const BYTES: usize = 3 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(into = "&str")]
pub(super) enum Tool {
    Write,
    Send,
    Read,
    /// `rstream`, which checks every byte and sends the same amount back.
    Verify,
}

impl From<Tool> for &str {
    fn from(tool: Tool) -> Self {
        match tool {
            Tool::Write => "ib_write_bw",
            Tool::Send => "ib_send_bw",
            Tool::Read => "ib_read_bw",
            Tool::Verify => "rstream",
        }
    }
}

impl Tool {
    pub const ALL: [Self; 4] = [Self::Write, Self::Send, Self::Read, Self::Verify];

    pub fn run(self, hosts: &mut Hosts, rdma_mtu: usize) -> Result<Outcome> {
        if self != Self::Verify {
            let (iterations, timeout) = (BYTES / MESSAGE / QUEUE_PAIRS, ACK_TIMEOUT_EXPONENT);
            let flags =
                format!("-m {rdma_mtu} -s {MESSAGE} -q {QUEUE_PAIRS} -n {iterations} -u {timeout}");
            return self.perftest(hosts, &flags);
        }
        let server =
            format!("rstream -T verify -T blocking -I 1 -S {MESSAGE} -C {}", BYTES / MESSAGE);
        let client = format!("{server} -s {}", Device::Receiver.address());
        hosts.run_pair(
            Device::Receiver,
            [&server, "rdma resource show cm_id | grep -q LISTEN", &client],
        )
    }

    pub fn perftest(self, hosts: &mut Hosts, flags: &str) -> Result<Outcome> {
        // A READ's data comes from the server.
        let at = if self == Self::Read { Device::Remote } else { Device::Receiver };
        let server = format!(
            "{} -F -N -x 1 --tclass {TRAFFIC_CLASS} --report_gbits {flags}",
            <&str>::from(self)
        );
        let client = format!("{server} {}", at.address());
        hosts.run_pair(at, [&server, "netstat -ltn | grep -q :18515", &client])
    }
}

/// The average bandwidth in perftest's table, in Mbit/s.
pub(super) fn goodput(output: &str) -> Option<f64> {
    let row = output.lines().skip_while(|line| !line.contains("BW average")).nth(1)?;
    let gigabits: f64 = row.split_whitespace().nth(3)?.parse().ok()?;
    Some((gigabits * 1e4).round() / 10.0)
}
