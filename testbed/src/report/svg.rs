//! SVG drawing helpers that the plots share.

use super::results::Results;
pub(super) use spillway::markup::{Escaped, svg::*};
use std::fmt::{self, Formatter};

/// Explains the mark beside a variant's name, if any has it.
pub(super) fn footnote(
    f: &mut Formatter<'_>,
    (x, y): (f64, f64),
    results: &Results,
) -> fmt::Result {
    match results.runs.iter().all(|run| run.requirement.switch_exists) {
        true => Ok(()),
        false => write!(f, r#"<text x="{x}" y="{y}">* needs a switch that does not exist</text>"#),
    }
}
