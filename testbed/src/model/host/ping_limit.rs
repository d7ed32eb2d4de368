//! Models a firewall that limits the rate of ping, with a token bucket.

use spillway::units::Time;

pub(crate) struct PingLimit {
    per_second: f64,
    burst: f64,
    /// The limit applies from this time on, and only to this DSCP if there is one.
    from: Time,
    dscp: Option<u8>,
    tokens: f64,
    filled_at: Time,
}

impl PingLimit {
    /// With a `per_second` of 0, no ping passes.
    pub fn new(per_second: u32, burst: u32, from: Time, dscp: Option<u8>) -> Self {
        let burst = if per_second == 0 { 0.0 } else { burst.into() };
        Self { per_second: per_second.into(), burst, from, dscp, tokens: burst, filled_at: from }
    }

    pub(super) fn admits(&mut self, now: Time, dscp: u8) -> bool {
        if now < self.from || self.dscp.is_some_and(|limited| limited != dscp) {
            return true;
        }
        let time = now - std::mem::replace(&mut self.filled_at, now);
        self.tokens = (self.tokens + time.as_secs_f64() * self.per_second).min(self.burst);
        let has_token = self.tokens >= 1.0;
        self.tokens -= f64::from(has_token);
        has_token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_passes_its_burst_and_its_rate_and_spares_other_times_and_classes() {
        let millis = |count: u64| Time::from_nanos(count * 1_000_000);
        let passed = |per_second, from, dscp| {
            let mut limit = PingLimit::new(per_second, 5, millis(from), dscp);
            (0..1000).filter(|&ms| limit.admits(millis(ms), 26)).count()
        };
        assert_eq!(passed(100, 0, None), 5 + 99);
        assert_eq!(passed(0, 300, None), 300);
        assert_eq!([passed(0, 0, Some(26)), passed(0, 0, Some(48))], [0, 1000]);
    }
}
