//! A window is sized with floats, which count bytes and nanoseconds. These convert to and from the clock.

use spillway::units::Time;

#[inline]
pub(super) fn since(earlier: Time, now: Time) -> f32 {
    now.as_nanos().saturating_sub(earlier.as_nanos()) as i64 as f32
}

#[inline]
pub(super) fn after(time: Time, nanos: f32) -> Time {
    Time::from_nanos(time.as_nanos().saturating_add_signed(nanos as i64))
}
