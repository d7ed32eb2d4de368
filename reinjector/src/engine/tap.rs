//! Shows packets to a capture as they pass through the engine.

use super::{DropReason, Engine};
use spillway::pool::{Packet, Pool};
use spillway::units::Time;

/// Where in the engine a packet is seen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TapPoint {
    /// As it came from the port, with its tunnel.
    Arriving,
    /// As it is handed to the port.
    Leaving,
    /// Just before its frames are freed.
    Dropped(DropReason),
}

/// Something that looks at packets. It runs on the worker's thread, so it must not wait or allocate.
pub trait Tap: Send {
    /// Looks at a batch, which is never empty.
    fn on_packets(&mut self, now: Time, seen: TapPoint, packets: &[Packet], pool: &Pool);
    /// Whether the tap wants no more packets.
    fn is_finished(&self) -> bool;
}

/// The engine's tap, if it has one. Without one, this costs a branch for each batch.
#[derive(Default)]
pub(super) struct TapSlot {
    tap: Option<Box<dyn Tap>>,
    /// The time of the engine's current call.
    pub now: Time,
}

impl TapSlot {
    #[inline]
    pub fn show(&mut self, seen: TapPoint, packets: &[Packet], pool: &Pool) {
        if let Some(tap) = self.tap.as_mut().filter(|_| !packets.is_empty()) {
            tap.on_packets(self.now, seen, packets, pool);
        }
    }
}

impl Engine {
    /// Swaps the engine's tap with `other`, if `other` holds a tap or the engine's tap has
    /// finished. The caller can thus allocate and free taps on another thread.
    pub fn exchange_tap(&mut self, other: &mut Option<Box<dyn Tap>>) {
        if other.is_some() || self.tap.tap.as_ref().is_some_and(|tap| tap.is_finished()) {
            std::mem::swap(&mut self.tap.tap, other);
        }
    }
}
