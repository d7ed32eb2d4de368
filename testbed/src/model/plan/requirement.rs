//! Says what a variant needs of its switches and NICs, and whether such a switch can be bought.

use super::Plan;
use crate::model::scenario::{Feedback, Settings};
use serde::Serialize;

#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Requirement {
    /// What the variant needs besides routing and the usual QoS.
    pub needs: Option<&'static str>,
    /// False if we know of no hardware switch that does it.
    pub switch_exists: bool,
}

impl Plan<'_> {
    pub fn requirement(&self) -> Requirement {
        let mode = (self.servers() > 0).then_some(self.settings.feedback);
        let (needs, switch_exists) = match (self.settings, mode) {
            (Settings { unlimited_buffer: true, .. }, _) => ("an unlimited buffer", false),
            (_, Some(Feedback::Credit)) => ("a switch that speaks the credit protocol", false),
            (_, Some(Feedback::Bounce | Feedback::None)) => {
                ("a switch that mirrors every dropped packet whole, as a Linux router can", false)
            }
            (Settings { deflect_to_neighbours: true, .. }, _) => {
                ("a switch that deflects to its neighbours", false)
            }
            (Settings { trim: true, .. }, _) => {
                ("switches that return trimmed packets, and NICs that act on those", true)
            }
            (_, Some(Feedback::Echo)) => ("policy routing, BGP and BFD", true),
            _ => return Requirement { needs: None, switch_exists: true },
        };
        Requirement { needs: Some(needs), switch_exists }
    }
}
