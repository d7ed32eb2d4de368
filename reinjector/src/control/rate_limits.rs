//! Gathers everything that can hold a queue back, other than the bounce controller: credit, CNPs,
//! marks, a prefix's rate, shedding and the echo window. Often none of them is active, and the
//! queue then skips them all.

use super::{Allowance, CnpControl, CreditControl, EchoControl, MarkControl, Shedding, Train};
use crate::Config;
use crate::prefix_limit::PrefixLimit;
use spillway::units::{Rate, Time};

/// What the config sets for one queue.
#[derive(Clone, Copy)]
pub(crate) struct QueueSettings {
    /// The index of the queue's prefix in `Config::prefix_rates`, if it has one.
    pub prefix_limit: Option<usize>,
    /// The window in bytes, in echo mode.
    pub window: Option<u64>,
}

pub(crate) struct RateLimits {
    /// Only a queue that a switch names in its tunnel has credit.
    pub credit: Option<CreditControl>,
    pub cnp: CnpControl,
    pub marks: MarkControl,
    /// The index of the queue's prefix limit, and the time when that limit lets it send again.
    prefix_limit: Option<(usize, Time)>,
    /// Whether the queue drops its packets, as a switch without a node would.
    pub shedding: Shedding,
    pub echo: Option<EchoControl>,
}

impl RateLimits {
    pub fn new(now: Time, credit: Option<CreditControl>, settings: QueueSettings) -> Self {
        let prefix_limit = settings.prefix_limit.map(|index| (index, now));
        Self {
            credit,
            cnp: CnpControl::default(),
            marks: MarkControl::CLEAR,
            prefix_limit,
            shedding: Shedding::default(),
            echo: settings.window.map(|window| EchoControl::new(now, window)),
        }
    }

    /// Applies new settings. A wait that the old prefix rate imposed is forgotten. Bytes that are
    /// under way count against the new window.
    pub fn reconfigure(&mut self, settings: QueueSettings, config: &Config) {
        self.prefix_limit = settings.prefix_limit.map(|index| (index, Time::ZERO));
        self.echo.iter_mut().zip(settings.window).for_each(|(echo, window)| echo.window = window);
        self.credit.iter_mut().for_each(|credit| credit.timeout = config.grant_timeout);
        if !config.shed {
            self.shedding = Shedding::default();
        }
    }

    pub fn prefix_limit(&self) -> Option<usize> {
        self.prefix_limit.map(|(index, _)| index)
    }

    /// Whether any of the limits still has an effect.
    pub fn any_active(&self, now: Time) -> bool {
        self.credit.is_some()
            || self.echo.is_some()
            || self.prefix_limit.is_some()
            || self.cnp.is_slowing()
            || self.marks.is_slowing()
            || self.shedding.is_on(now)
            || self.ready_at() > now
    }

    /// The queue's credit controller, unless it has none or the grant timeout has passed.
    #[inline]
    pub fn live_credit(&self, now: Time) -> Option<&CreditControl> {
        self.credit.as_ref().filter(|credit| credit.is_live(now))
    }

    #[inline]
    pub fn ready_at(&self) -> Time {
        self.cnp
            .ready_at()
            .max(self.marks.ready_at())
            .max(self.prefix_limit.map_or(Time::ZERO, |it| it.1))
    }

    /// A packet has come to the empty queue. The idle time must not earn it a burst.
    pub fn on_woken(&mut self, now: Time) {
        self.prefix_limit.iter_mut().for_each(|(_, until)| *until = now.max(*until));
        self.echo.iter_mut().for_each(EchoControl::on_woken);
    }

    /// What credit or the echo window allows. Returns `None` if a limit paces each packet.
    #[inline(always)]
    pub fn allowance(&self, now: Time) -> Option<Allowance> {
        let paces = self.prefix_limit.is_some() || self.cnp.is_slowing() || self.marks.is_slowing();
        match (self.live_credit(now), &self.echo) {
            _ if paces || self.shedding.is_on(now) => None,
            // Credit counts IP bytes, which are fewer than frame bytes, so this errs on the safe side.
            (Some(credit), _) => Some(Allowance { end_by: credit.left(), ..Allowance::UNLIMITED }),
            (None, Some(echo)) => echo.allowance(now),
            (None, None) => Some(Allowance::UNLIMITED),
        }
    }

    #[inline(always)]
    pub fn on_train(&mut self, train: &Train) {
        self.credit.iter_mut().for_each(|credit| credit.on_sent(train.ip_bytes));
        self.echo.iter_mut().for_each(|echo| echo.on_sent(train.bytes));
    }

    /// Counts a packet as sent. Returns the queue's highest rate: its prefix's rate, or else
    /// `full`.
    pub fn on_sent(
        &mut self,
        now: Time,
        len: u64,
        ip_len: u16,
        mut full: Rate,
        prefix_limits: &mut [PrefixLimit],
    ) -> Rate {
        let ready = self.ready_at();
        if let Some((index, until)) = &mut self.prefix_limit {
            (*until, full) =
                (prefix_limits[*index].book(now, ready, len), prefix_limits[*index].rate);
        }
        self.cnp.on_sent(now, len, full);
        self.marks.on_sent(now, len, full);
        self.credit.iter_mut().for_each(|credit| credit.on_sent(ip_len.into()));
        self.echo.iter_mut().for_each(|echo| echo.on_sent(len));
        full
    }
}
