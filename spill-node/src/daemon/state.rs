//! The states of a running node, and what each one allows.

use reinjector::Admission;
use spillway::{Error, Result};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Running,
    Paused,
    /// The node still handles packets, but asks switches to send it no more, for maintenance.
    Withdrawn,
    /// The node is stopping, and reinjects until `deadline`. It accepts no new packets, unless
    /// switches reach it by routes (steering or anycast), which take time to be withdrawn.
    Stopping {
        deadline: Instant,
        /// When the node was last busy, and its count of reinjected packets at that time.
        last_busy: (Instant, u64),
    },
    Stopped,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Withdrawn => "withdrawn",
            Self::Stopping { .. } => "draining",
            Self::Stopped => "stopped",
        }
    }

    /// Whether the node has been told to stop, or has stopped.
    pub fn is_stopping(self) -> bool {
        matches!(self, Self::Stopping { .. } | Self::Stopped)
    }

    /// Whether the node has been told to drain or to stop.
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Withdrawn | Self::Stopping { .. })
    }

    /// Returns an error if the node is stopping, for commands that it can no longer carry out.
    pub fn refuse_if_stopping(self) -> Result<()> {
        if self.is_stopping() { Err(Error::new("the node is stopping")) } else { Ok(()) }
    }

    pub fn may_send(self) -> bool {
        !matches!(self, Self::Paused | Self::Stopped)
    }

    /// `is_routed_to` says whether packets keep coming until the routes to this node have gone.
    pub fn admission(self, is_routed_to: bool) -> Admission {
        match self {
            Self::Running => Admission::Open,
            Self::Paused | Self::Withdrawn => Admission::NoNewFlows,
            Self::Stopping { .. } if is_routed_to => Admission::NoNewFlows,
            Self::Stopping { .. } | Self::Stopped => Admission::BouncesOnly,
        }
    }
}
