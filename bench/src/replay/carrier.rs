//! Watches an interface's carrier during a replay. Without one, the kernel may refuse each packet
//! slowly, or accept it and drop it.

use spillway::host::Interface;
use spillway::{Context, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(250);
/// The carrier is lost once this many looks in a row have not found it, which takes a second.
const MISSES: u32 = 5;

/// Asking the kernel can take a millisecond, so a thread does it. That ends when this is dropped.
pub(super) struct CarrierWatch {
    is_lost: Arc<AtomicBool>,
}

impl CarrierWatch {
    pub fn start(interface: &Interface) -> Result<Self> {
        let (watch, index) = (Self { is_lost: Arc::default() }, interface.index);
        let is_lost = Arc::downgrade(&watch.is_lost);
        let work = move || {
            let mut misses = 0;
            while let Some(is_lost) = is_lost.upgrade() {
                let is_missing = Interface::with_carrier().is_ok_and(|all| !all.contains(&index));
                misses = if is_missing { misses + 1 } else { 0 };
                is_lost.fetch_or(misses >= MISSES, Relaxed);
                thread::sleep(INTERVAL);
            }
        };
        thread::Builder::new()
            .name("carrier".into())
            .spawn(work)
            .context("cannot start a thread")?;
        Ok(watch)
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }
}
