//! Keeps the switch's accounts for the credit protocol, which `docs/credit.md` describes.

use spillway::units::Time;
use spillway::wire::credit::{Grant, Report};
use std::time::Duration;

/// The credit between one egress queue and one node. All counts are of IP bytes since the start:
/// `demand` is what the node has had to send, `granted` is what it was allowed to send, and `used`
/// is what came back or was written off. Always `used` ≤ `granted` ≤ `demand`.
#[derive(Default)]
pub(crate) struct Account {
    /// The queue id that tunnels and grants carry for this account.
    pub id: u32,
    pub node: usize,
    demand: u64,
    granted: u64,
    used: u64,
    /// The longest packet so far. A smaller grant might be of no use.
    longest: u64,
    /// The bytes that the node had sent, according to its last report.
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

    /// The bytes that have been granted, and have not yet come back.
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

    /// Counts a packet that is back from the node. Returns whether it had been granted. If not, the
    /// node sent it after falling back to bounce mode.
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

    /// Grants up to `room` bytes, so that at most `share` bytes (or one longest packet) are
    /// outstanding. Returns how many it granted.
    pub fn grant(&mut self, now: Time, room: u64, share: u64) -> u64 {
        let allowed = share.max(self.longest).saturating_sub(self.outstanding());
        let amount = (self.demand - self.granted).min(allowed).min(room);
        if amount == 0 || self.outstanding() + amount < self.longest.min(self.demand - self.used) {
            return 0;
        }
        // Until now the node may have had too little credit for its next packet, so its timeout
        // starts here.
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

    /// Takes back the outstanding credit, and forgets the remaining demand. The node's next report
    /// says again how much it holds.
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

    /// When the next grant is due: at the next heartbeat, or sooner if there is new credit. New
    /// credit is announced at most once in each `interval`.
    pub fn next_deadline(&self, interval: Duration) -> Time {
        let new_credit_at =
            if self.granted > self.announced { self.announced_at + interval } else { Time::NEVER };
        new_credit_at.min(self.heartbeat_at)
    }

    fn settle(&mut self, used: u64) {
        self.used = used;
        self.granted = self.granted.max(used);
        self.demand = self.demand.max(used);
    }
}

/// Keeps the sums from overflowing, whatever a report claims.
const MAX_COUNT: u64 = 1 << 62;
