//! Models how a host's kernel answers ping.

use super::{Moderation, PingLimit};
use foldhash::quality::FixedState;
use spillway::units::Time;
use spillway::wire::{Ethernet, Fragment, Ip, echo, marker};
use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::time::Duration;

/// Answers each echo request after a delay. A reply has its request's traffic class, and the
/// replies of one class keep their order.
pub(crate) struct Responder {
    delay: Duration,
    /// Each reply is delayed by up to this much more, drawn uniformly.
    jitter: Duration,
    pub moderation: Moderation,
    pub limit: Option<PingLimit>,
    fragments: echo::Reassembly,
    random: FixedState,
    answered: u64,
    /// The priority of each DSCP.
    priorities: [usize; 64],
    /// For each priority, the waiting replies: when each is ready, and its bytes from the IP header
    /// on.
    replies: BTreeMap<usize, VecDeque<(Time, Vec<u8>)>>,
}

impl Responder {
    pub fn new(delay: Duration, jitter: Duration, seed: u64, priorities: [usize; 64]) -> Self {
        let random = FixedState::with_seed(seed);
        let (moderation, limit, fragments, replies) = Default::default();
        Self {
            delay,
            jitter,
            moderation,
            limit,
            fragments,
            random,
            answered: 0,
            priorities,
            replies,
        }
    }

    /// Returns whether `packet`, whose header is `ip`, is an echo request or a fragment of one.
    pub(super) fn on_packet(&mut self, now: Time, ip: &Ip, packet: &[u8]) -> bool {
        // The limit stands for a firewall on the way, which sees each fragment.
        if ip.fragment == Fragment::Later
            && self.limit.as_mut().is_some_and(|limit| !limit.admits(now, ip.dscp()))
        {
            return true;
        }
        if ip.fragment != Fragment::Whole {
            return self
                .fragments
                .add(ip, packet)
                .is_none_or(|(ip, whole)| self.on_packet(now, &ip, &whole));
        }
        let Some(mut reply) = echo::reply(ip, packet) else { return false };
        let seen_at = self.moderation.on_packet(now);
        if self.limit.as_mut().is_some_and(|limit| !limit.admits(now, ip.dscp())) {
            return true;
        }
        // As in Linux, the reply has the request's DSCP and ECN bits.
        let header = Ip::parse(ip.ether_type, &reply).expect("the reply has just been made");
        Ip { traffic_class: ip.traffic_class, ..header }.update(&mut reply);
        self.answered += 1;
        let chance = self.random.hash_one(self.answered) as f64 / u64::MAX as f64;
        let ready_at = seen_at + self.delay + self.jitter.mul_f64(chance);
        let priority = self.priorities[usize::from(ip.dscp())];
        self.replies.entry(priority).or_default().push_back((ready_at, reply));
        true
    }

    /// For each priority with a waiting reply, yields when its first reply is ready, and the
    /// priority.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Time, usize)> {
        self.replies.iter().filter_map(|(&priority, replies)| Some((replies.front()?.0, priority)))
    }

    pub(super) fn take(&mut self, priority: usize) -> Option<Vec<u8>> {
        self.replies.get_mut(&priority)?.pop_front().map(|(_, reply)| reply)
    }
}

/// If `frame` is a node's marker, returns the frame that a host would reply with.
pub(crate) fn reply_to_marker(frame: &[u8]) -> Option<Vec<u8>> {
    let mut ethernet = Ethernet::parse(frame).ok()?;
    let packet = &frame[ethernet.header_len()..];
    let reply = echo::reply(&Ip::parse(ethernet.ether_type, packet).ok()?, packet)?;
    let ip = Ip::parse(ethernet.ether_type, &reply).ok()?;
    std::mem::swap(&mut ethernet.source, &mut ethernet.destination);
    marker::is_reply(&ip, &reply[ip.header_len..]).then(|| ethernet.frame(&reply))
}
