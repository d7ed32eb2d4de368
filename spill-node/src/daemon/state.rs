//! The states of a running node, and what each one allows.

use reinjector::engine::Admission;
use spillway::{Error, Result};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Running,
    Paused,
    /// Working as ever, but asking to be sent nothing, for maintenance.
    Withdrawn,
    /// Reinjecting until `deadline`. It takes nothing new, unless it is steered or anycast, and so
    /// is sent packets until the routes to it have gone.
    Draining {
        deadline: Instant,
        /// When it last had something to do, and how many it had reinjected then.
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
            Self::Draining { .. } => "draining",
            Self::Stopped => "stopped",
        }
    }

    /// Whether it has been told to stop, or has stopped.
    pub fn is_stopping(self) -> bool {
        matches!(self, Self::Draining { .. } | Self::Stopped)
    }

    /// The answer to a command that a stopping node cannot follow.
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
            Self::Draining { .. } if is_routed_to => Admission::NoNewFlows,
            Self::Draining { .. } | Self::Stopped => Admission::BouncesOnly,
        }
    }
}
