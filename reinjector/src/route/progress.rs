//! What is kept of each routed flow, in the 8 bytes that the flow table allows.

use crate::queue::FlowEntry;
use spillway::units::Time;
use spillway::wire::Psn;
use spillway::wire::sequence::{Place, Sequence};
use std::time::Duration;

/// A fraction of one of the table's ticks is kept in units of 2⁸ ns.
const UNIT_BITS: u32 = FlowEntry::<Progress>::TICK_BITS - u16::BITS;

/// How far a flow has come, and when.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    highest: Psn,
    /// The span of a READ of 8 MiB or more does not fit. It is kept as -1, which widens to no limit.
    span: i16,
    /// How far into its tick the flow's last packet came. A loss costs less time than a tick.
    fraction: u16,
}

impl Progress {
    #[inline(always)]
    pub fn new(sequence: Sequence, now: Time) -> Self {
        let span = sequence.span().try_into().unwrap_or(-1);
        Self { highest: sequence.highest(), span, fraction: fraction(now) }
    }

    #[inline(always)]
    pub fn sequence(self) -> Sequence {
        Sequence::new(Place { span: self.span as u32, ..Place::of_request(self.highest) })
    }
}

impl FlowEntry<Progress> {
    /// The time since the flow's last packet.
    pub(super) fn pause(&self, now: Time) -> Duration {
        let [then, since_tick] = [self.state.fraction, fraction(now)]
            .map(|it| Duration::from_nanos(u64::from(it) << UNIT_BITS));
        (self.age(now) + since_tick).saturating_sub(then)
    }
}

#[inline(always)]
fn fraction(time: Time) -> u16 {
    (time.as_nanos() >> UNIT_BITS) as u16
}
