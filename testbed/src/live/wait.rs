//! Failing with a reason, and waiting with a deadline.

use spillway::{Error, Result};
use std::time::{Duration, Instant};

pub(crate) fn ensure(holds: bool, otherwise: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(otherwise)) }
}

/// Asks until the answer is yes. `what` completes "waited in vain for".
pub(crate) fn wait_for(
    what: &str,
    patience: Duration,
    mut is_so: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + patience;
    while !is_so()? {
        ensure(Instant::now() < deadline, format!("waited {patience:?} in vain for {what}"))?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
