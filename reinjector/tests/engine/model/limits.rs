//! Checks that no queue sends beyond its credit or its window.

use super::policy;
use super::settings::{GRANT_TIMEOUT, Settings};
use crate::rig::*;
use spillway::units::Time;
use spillway::wire::credit::Grant;
use spillway::wire::marker::{Marker, Reply};
use spillway::wire::{Address, Tenant};
use std::collections::BTreeMap;

/// A port, the id of a switch queue, and whether that switch uses IPv6.
pub type CreditKey = (usize, (u32, bool));
/// A shard, and a host with its tenant, DSCP and PFC priority.
type WindowKey = (usize, Address, Tenant, u8, u8);

struct Credit {
    /// These count from the IP header on.
    sent: u64,
    limit: u64,
    heard_at: Time,
}

#[derive(Default)]
struct Window {
    /// These count the frames of data.
    sent: u64,
    marked: u64,
    confirmed: u64,
    /// When the last packet left, and the value of `marked` then.
    sent_at: Time,
    marked_then: u64,
    /// The number of the last ping that was answered, among those of all windows.
    answered: usize,
    pinged_at: Time,
    retries: u32,
}

/// A marker or a probe that has left, and what its reply proves.
#[derive(Clone)]
pub struct Ping {
    pub reply: Vec<u8>,
    key: WindowKey,
    number: usize,
    confirms: Option<u64>,
}

#[derive(Default)]
pub struct Limits {
    credits: BTreeMap<CreditKey, Credit>,
    windows: BTreeMap<WindowKey, Window>,
    pub pings: usize,
    /// How many of the packets that are leaving the node has counted as sent beyond their window.
    pub beyond_window: u64,
}

impl Limits {
    /// The switch queue's time without grants starts no sooner than its first packet or grant.
    pub fn on_named(&mut self, now: Time, key: CreditKey) {
        self.credits.entry(key).or_insert(Credit { sent: 0, limit: 0, heard_at: now });
    }

    /// The switch's next grant, which allows `more` bytes.
    pub fn grant(&mut self, now: Time, key: CreditKey, more: u64) -> Grant {
        self.on_named(now, key);
        let credit = self.credits.get_mut(&key).unwrap();
        (credit.limit, credit.heard_at) = (credit.limit.max(credit.sent) + more, now);
        Grant {
            queue: key.1.0,
            epoch: 1,
            limit: credit.limit,
            used: credit.sent,
            wants_report: true,
        }
    }

    /// A queue that is reused forgets what it has sent, so a node with few queues is not checked.
    pub fn on_sent_on_credit(&mut self, left: &Left, key: CreditKey, settings: &Settings) {
        let credit = self.credits.get_mut(&key).unwrap();
        credit.sent += split(&left.frame).1.len() as u64;
        let is_exempt = left.at - credit.heard_at >= GRANT_TIMEOUT || settings.has_few_queues;
        assert!(credit.sent <= credit.limit || is_exempt, "{key:?} has sent beyond its credit");
    }

    pub fn on_sent_in_window(&mut self, left: &Left, joined: Time, settings: &Settings) {
        let (ethernet, packet) = split(&left.frame);
        let (ip, tenant) = (ip_of(packet), Tenant::default().with_vlans_of(&ethernet));
        let priority = if ethernet.priority() == 0 { ip.dscp() >> 3 } else { ethernet.priority() };
        let key = (left.shard, ip.destination, tenant, ip.dscp(), priority);
        let (window, len) = (self.windows.entry(key).or_default(), left.frame.len() as u64);
        // After an idle time, the bytes behind the last marker count as gone.
        if joined > window.sent_at && window.confirmed >= window.marked_then {
            window.confirmed = window.sent;
        }
        (window.sent_at, window.marked_then) = (left.at, window.marked);
        let under_way = window.sent - window.confirmed;
        let fits = policy::fits_window(len, under_way, window.retries, settings);
        if !fits && !settings.has_few_queues {
            assert!(
                self.beyond_window > 0,
                "{key:?} sends {len} with {under_way} under way, {settings:?}"
            );
            self.beyond_window -= 1;
        }
        window.sent += len;
    }

    pub fn on_ping(&mut self, left: &Left, (reply, contents): (Vec<u8>, Reply)) -> Ping {
        let Marker { destination, dscp, priority, .. } = contents.marker;
        let key = (left.shard, destination, contents.tenant, dscp, priority);
        let window = self.windows.entry(key).or_default();
        window.retries += u32::from(left.at - window.pinged_at >= policy::SHORTEST_RETRY);
        (window.pinged_at, self.pings) = (left.at, self.pings + 1);
        let confirms = (!contents.marker.is_probe()).then_some(window.sent);
        window.marked = confirms.unwrap_or(window.marked);
        Ping { reply, key, number: self.pings, confirms }
    }

    pub fn on_reply(&mut self, ping: &Ping) {
        let window = self.windows.get_mut(&ping.key).unwrap();
        if let Some(confirmed) = ping.confirms.filter(|_| ping.number > window.answered) {
            (window.confirmed, window.answered) = (confirmed.max(window.confirmed), ping.number);
        }
    }
}
