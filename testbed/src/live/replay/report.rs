//! Formats the result of `spill-lab replay`, as text or JSON.

use super::capture::Capture;
use super::verifier::Tally;
use serde::Serialize;
use spill_node::Status;
use std::collections::BTreeMap;
use std::fmt;

/// What `spill-lab replay --json` prints.
#[derive(Serialize)]
pub(super) struct Report {
    /// The version of this format.
    version: u32,
    /// The capture.
    file: String,
    /// Whether the replay passed.
    pub passed: bool,
    #[serde(flatten)]
    tally: Tally,
    /// The records that were not sent, by reason.
    skipped: BTreeMap<&'static str, u64>,
    /// The node's status at the end.
    node: Status,
    #[serde(skip)]
    skips: String,
}

impl Report {
    pub fn new(capture: Capture, tally: Tally, node: Status) -> Self {
        let passed = tally.is_clean(capture.packets);
        let skips = capture.skips();
        Self {
            version: 1,
            file: capture.name,
            passed,
            tally,
            skipped: capture.skipped,
            node,
            skips,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { sent, verified, out_of_order, unexpected, missing } = self.tally;
        writeln!(f, "node {}", self.node)?;
        writeln!(f, "{}: sent {sent} RoCEv2 packets; skipped: {}", self.file, self.skips)?;
        match self.passed {
            true => writeln!(f, "ok: all {verified} came back once, byte for byte, and in order"),
            false => writeln!(
                f,
                "FAILED: {verified} came back intact, {out_of_order} of them out of order; \
                 {missing} are missing, and {unexpected} others came"
            ),
        }
    }
}
