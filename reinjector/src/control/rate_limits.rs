//! All that can hold a queue back besides its own bounces. Most queues have none of it at most times.

use super::{CnpControl, CreditControl, EchoControl, MarkControl, Shedding};
use crate::Config;
use crate::limits::Limit;
use spillway::units::{Rate, Time};

/// What the config sets for one queue.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// The place of its prefix's rate.
    pub limit: Option<usize>,
    pub window: Option<u64>,
}

pub(crate) struct Restraints {
    /// Only a named queue has credit.
    pub credit: Option<CreditControl>,
    pub cnp: CnpControl,
    pub marks: MarkControl,
    /// The place of its prefix's rate, and when that lets it send again.
    limit: Option<(usize, Time)>,
    /// Whether it drops its packets, as a switch without a node would.
    pub shedding: Shedding,
    pub echo: Option<EchoControl>,
}

impl Restraints {
    pub fn new(now: Time, credit: Option<CreditControl>, bounds: Bounds) -> Self {
        let limit = bounds.limit.map(|place| (place, now));
        Self {
            credit,
            cnp: CnpControl::default(),
            marks: MarkControl::CLEAR,
            limit,
            shedding: Shedding::default(),
            echo: bounds.window.map(|window| EchoControl::new(now, window)),
        }
    }

    /// What it owed at the old rate is forgotten. What is under way counts against the new window.
    pub fn reconfigure(&mut self, bounds: Bounds, config: &Config) {
        self.limit = bounds.limit.map(|place| (place, Time::ZERO));
        self.echo.iter_mut().zip(bounds.window).for_each(|(echo, window)| echo.window = window);
        self.credit.iter_mut().for_each(|credit| credit.timeout = config.grant_timeout);
        if !config.shed {
            self.shedding = Shedding::default();
        }
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit.map(|(place, _)| place)
    }

    /// Whether any still has an effect.
    pub fn apply(&self, now: Time) -> bool {
        self.credit.is_some()
            || self.echo.is_some()
            || self.limit.is_some()
            || self.cnp.is_slowing()
            || self.marks.is_slowing()
            || self.shedding.is_on(now)
            || self.ready_at() > now
    }

    /// Its credit, unless it has none or the switch has fallen silent.
    #[inline]
    pub fn live_credit(&self, now: Time) -> Option<&CreditControl> {
        self.credit.as_ref().filter(|credit| credit.is_live(now))
    }

    #[inline]
    pub fn ready_at(&self) -> Time {
        self.cnp.ready_at().max(self.marks.ready_at()).max(self.limit.map_or(Time::ZERO, |it| it.1))
    }

    /// Its queue has been empty until now.
    pub fn on_woken(&mut self, now: Time) {
        self.limit.iter_mut().for_each(|(_, until)| *until = now.max(*until));
        self.echo.iter_mut().for_each(EchoControl::on_woken);
    }

    /// Returns the most that the queue may ever send at.
    pub fn on_sent(
        &mut self,
        now: Time,
        len: u64,
        ip_len: u16,
        mut full: Rate,
        limits: &mut [Limit],
    ) -> Rate {
        let ready = self.ready_at();
        if let Some((place, until)) = &mut self.limit {
            (*until, full) = (limits[*place].book(now, ready, len), limits[*place].rate);
        }
        self.cnp.on_sent(now, len, full);
        self.marks.on_sent(now, len, full);
        self.credit.iter_mut().for_each(|credit| credit.on_sent(ip_len));
        self.echo.iter_mut().for_each(|echo| echo.on_sent(len));
        full
    }
}
