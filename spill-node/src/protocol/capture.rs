//! The request for a capture, and the lines of its answer.

use serde::{Deserialize, Serialize};
use spillway::units::{ByteCount, Span};
use spillway::wire::Prefix;

/// Where in the node a packet is seen.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Point {
    /// As it came, with its tunnel; feedback too
    Arriving,
    /// As it is handed to the port
    Leaving,
    /// As it was when the node gave it up, with the reason as its comment
    Dropped,
}

/// The request, which has `"command":"capture"` beside these.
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
    /// This many bytes follow, of whole pcapng blocks.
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
