//! Packet sequence numbers.

use std::ops::Add;

/// A packet sequence number (PSN). It has 24 bits and wraps, so it has no total order and is not
/// `Ord`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    /// The number with the low 24 bits of `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & 0x00ff_ffff)
    }

    /// Its value.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// How far this PSN is after `other`, the shorter way round the wrap. Negative means before.
    #[inline]
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distance_takes_the_short_way_across_the_wrap() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last + 3, Psn::new(2));
        assert_eq!((last + 3).since(last), 3);
        assert_eq!(last.since(last + 3), -3);
    }
}
