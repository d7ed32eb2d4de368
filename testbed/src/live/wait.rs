//! These helpers turn a false condition into an error, and wait for a condition with a timeout.

use spillway::{Error, Result};
use std::time::{Duration, Instant};

pub(crate) fn ensure(holds: bool, otherwise: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(otherwise)) }
}

/// Polls `condition` until it is true. `what` names the awaited event in the timeout's error.
pub(crate) fn wait_for(
    what: &str,
    timeout: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    while !condition()? {
        ensure(Instant::now() < deadline, format!("waited {timeout:?} in vain for {what}"))?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
