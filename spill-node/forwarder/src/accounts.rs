//! The switch's side of the credit protocol, which `docs/credit.md` describes.

use spillway::units::Time;
use spillway::wire::credit::{Grant, Report};
use std::time::Duration;

/// One egress queue's dealings with one node. All counts are of IP bytes since the start, and
/// `used` ≤ `granted` ≤ `demand`.
#[derive(Default)]
pub(crate) struct Account {
    /// Its name in tunnels and grants.
    pub id: u32,
    pub node: usize,
    demand: u64,
    granted: u64,
    used: u64,
    /// The longest packet so far. A smaller grant might be of no use.
    longest: u64,
    /// The node's count at its last report.
    reported: u64,
    /// When the oldest unused grant was made, or the last packet came back if that is later.
    progress_at: Time,
    announced: u64,
    announced_at: Time,
    heartbeat_at: Time,
}

impl Account {
    pub fn new(id: u32, node: usize) -> Self {
        Self { id, node, ..Self::default() }
    }

    /// Granted, and not yet back.
    pub fn outstanding(&self) -> u64 {
        self.granted - self.used
    }

    /// Whether the node is thought to have packets.
    pub fn is_active(&self) -> bool {
        self.demand > self.used
    }

    pub fn on_deflected(&mut self, len: u64) {
        self.demand += len;
        self.longest = self.longest.max(len);
    }

    /// Returns whether the packet had been granted. One that had not was sent in a fallback.
    pub fn on_returned(&mut self, now: Time, len: u64) -> bool {
        let was_granted = len <= self.outstanding();
        self.settle(self.used + len);
        self.progress_at = now;
        was_granted
    }

    pub fn on_report(&mut self, report: &Report) {
        // What the node had sent by its previous report has by now come back, or never will.
        let lost_by = std::mem::replace(&mut self.reported, report.sent.min(MAX_COUNT));
        self.settle(lost_by.max(self.used));
        self.demand = self.demand.max(report.wanted.min(MAX_COUNT));
    }

    /// Grants up to `room`, so that at most `share` is outstanding. Returns how much.
    pub fn grant(&mut self, now: Time, room: u64, share: u64) -> u64 {
        let allowed = share.max(self.longest).saturating_sub(self.outstanding());
        let amount = (self.demand - self.granted).min(allowed).min(room);
        if amount == 0 || self.outstanding() + amount < self.longest.min(self.demand - self.used) {
            return 0;
        }
        // Until now the node may have had too little for its next packet, so it is not yet late.
        if self.outstanding() < self.longest.max(1) {
            self.progress_at = now;
        }
        self.granted += amount;
        amount
    }

    /// Whether the node has had enough credit for a packet for `timeout`, and has sent none.
    pub fn is_overdue(&self, now: Time, timeout: Duration) -> bool {
        let is_usable = self.outstanding() >= self.longest.min(self.demand - self.used).max(1);
        is_usable && now - self.progress_at > timeout
    }

    /// Takes back the room granted, and forgets the rest. The node's next report says what it holds.
    pub fn write_off(&mut self) {
        (self.used, self.demand) = (self.granted, self.granted);
    }

    /// The grant to send now.
    pub fn announce(&mut self, now: Time, epoch: u32, heartbeat: Duration) -> Grant {
        let wants_report = now >= self.heartbeat_at;
        if wants_report {
            self.heartbeat_at = now + heartbeat;
        }
        (self.announced, self.announced_at) = (self.granted, now);
        Grant { queue: self.id, epoch, limit: self.granted, used: self.used, wants_report }
    }

    /// When the last heartbeat left, if they leave once in each `heartbeat`.
    pub fn asked_at(&self, heartbeat: Duration) -> Time {
        self.heartbeat_at - heartbeat
    }

    /// When a grant is due, if news goes at most once in an `interval`.
    pub fn next_deadline(&self, interval: Duration) -> Time {
        let news =
            if self.granted > self.announced { self.announced_at + interval } else { Time::NEVER };
        news.min(self.heartbeat_at)
    }

    fn settle(&mut self, used: u64) {
        self.used = used;
        self.granted = self.granted.max(used);
        self.demand = self.demand.max(used);
    }
}

/// Keeps the sums from overflowing, whatever a report claims.
const MAX_COUNT: u64 = 1 << 62;
