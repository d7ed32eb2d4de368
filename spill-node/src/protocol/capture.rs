//! The request for a capture, and the lines that the node streams in reply.

use serde::{Deserialize, Serialize};
use spillway::units::{ByteCount, Span};
use spillway::wire::Prefix;

/// Where in the node a packet is seen.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Point {
    /// Packets as they arrive, with any tunnel; this includes feedback
    Arriving,
    /// Packets as they are handed to the port for sending
    Leaving,
    /// Packets as they were when the node dropped them, with the reason as a comment
    Dropped,
}

/// What to capture, and when to stop. Its JSON has `"command":"capture"` beside these fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, tag = "command", rename = "capture")]
pub(crate) struct CaptureOptions {
    pub points: Vec<Point>,
    pub host: Option<Prefix>,
    pub qp: Option<u32>,
    pub snaplen: u32,
    pub count: u64,
    pub size: ByteCount,
    pub duration: Option<Span>,
}

impl Default for CaptureOptions {
    fn default() -> Self {
        Self {
            points: vec![Point::Arriving, Point::Leaving, Point::Dropped],
            host: None,
            qp: None,
            snaplen: u16::MAX.into(),
            count: 100_000,
            size: ByteCount(256 << 20),
            duration: None,
        }
    }
}

/// One line of the answer.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    /// This line is followed by `len` bytes of whole pcapng blocks.
    Blocks {
        len: usize,
        packets: u64,
    },
    /// The last line.
    Captured {
        missed: u64,
        ended_by: String,
    },
    Error(String),
}
