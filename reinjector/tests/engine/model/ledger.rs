//! Follows each packet from its arrival until it has left or been dropped, and keeps the counts that
//! the node must have too.

use super::policy;
use super::settings::Settings;
use crate::rig::*;
use reinjector::{Counters, DropReason};
use spillway::units::Time;
use spillway::wire::Ip;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

const MAGIC: [u8; 4] = *b"\xf0\x9f\x8c\x8a";

/// The bytes in a packet's payload that give its id. Ids rise in the order of sending.
pub fn label(id: u32) -> Vec<u8> {
    [MAGIC, id.to_be_bytes()].concat()
}

pub fn id_of(frame: &[u8]) -> Option<u32> {
    let label = frame.array_windows::<8>().find(|it| it[..4] == MAGIC)?;
    Some(u32::from_be_bytes(*label.last_chunk()?))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Request,
    Response,
    Acknowledge,
    Cnp,
    /// Not RoCEv2.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Queue {
    /// The queue for its host and this DSCP. A reload of the remarks moves a flow to another.
    Class(u8),
    /// A queue that a switch names, until the failover with this number. Then it loses that name.
    Named(usize),
    /// Another class's queue, into which it bounced after a reload and this many failovers.
    Remarked(usize),
}

/// What the model knows of one packet.
#[derive(Clone)]
pub struct Entry {
    /// The index of its route, and its host.
    pub flow: (usize, u16),
    pub kind: Kind,
    /// The frame that it must leave in, or else why it must be dropped on arrival.
    pub fate: Result<Vec<u8>, DropReason>,
    pub may_be_marked: bool,
    pub arrived: Time,
    /// When it came to the port that holds it, which is later if it has moved there.
    pub joined: Time,
    /// The port that holds it. If it is routed, the worker too.
    pub port: usize,
    pub worker: Option<usize>,
    /// The switch queue whose credit it needs.
    pub egress: Option<(u32, bool)>,
    pub is_bounce: bool,
    /// Whether it came to a live port before that had taken over a dead port's packets.
    pub is_early: bool,
    /// The queues that it has been in. A flow keeps its order only within a queue.
    pub queues: Vec<Queue>,
}

impl Entry {
    fn frame(&self) -> &[u8] {
        self.fate.as_ref().expect("it should have been dropped")
    }

    /// Whether it may not leave while `earlier`, which was sent before it, is held.
    fn must_follow(&self, earlier: &Self, settings: &Settings) -> bool {
        let is_ordered = match (earlier.kind, self.kind) {
            // Routed ACKs and CNPs have a queue of their own.
            (Kind::Acknowledge, _) if settings.routes() => false,
            (Kind::Response, Kind::Acknowledge) if settings.routes() => !self.is_early,
            (Kind::Response, Kind::Acknowledge) | (Kind::Acknowledge, Kind::Response) => true,
            (first, second) => first == second,
        };
        is_ordered && earlier.flow == self.flow && earlier.queues == self.queues
    }

    /// Checks the bytes of a packet that was held. Returns whether the node has marked it.
    fn check_bytes(&self, frame: &[u8]) -> bool {
        let is_marked = frame != self.frame();
        if is_marked {
            let (ethernet, packet) = split(self.frame());
            let marked = ethernet.frame(&edited(packet, |ip| _ = Ip::mark(ip)));
            let [found, expected] =
                [frame, self.frame()].map(|it| (it.len(), &it[..it.len().min(80)]));
            assert!(self.may_be_marked && frame == marked, "{found:x?} should be {expected:x?}");
        }
        is_marked
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, arrived, is_bounce, queues, .. } = self;
        let stub = Stub::of(self.frame());
        write!(f, "{kind:?} {stub:?} from {arrived:?}, bounced: {is_bounce}, in {queues:?}")
    }
}

pub type Dropped = (DropReason, Vec<u8>);

#[derive(Default)]
pub struct Ledger {
    pub held: BTreeMap<u32, Entry>,
    /// The hosts for which a packet has come that does not follow on from the one before it.
    pub went_back: BTreeSet<u16>,
    /// The ports and routes on which the switch has shown itself to be a router, by sending RoCEv2.
    routers: BTreeSet<(usize, usize)>,
    pub counts: Counters,
    pub failovers: usize,
    /// Whether the port that is being polled is paused, or has no room left.
    pub is_stuck: bool,
    departures: u64,
    hold_time: Duration,
}

impl Ledger {
    /// A batch has come while at least `free` frames were free, and the node has `dropped` some of it.
    pub fn on_arrivals(
        &mut self,
        batch: Vec<(u32, Entry)>,
        dropped: Vec<Dropped>,
        (free, held_frames): (usize, usize),
        settings: &Settings,
    ) {
        let count = dropped.len();
        let mut dropped =
            BTreeMap::from_iter(dropped.into_iter().map(|it| (id_of(&it.1).unwrap(), it)));
        assert_eq!(dropped.len(), count, "a packet was dropped twice");
        for (id, entry) in batch {
            let drop = dropped.remove(&id);
            self.counts.received += 1;
            self.counts.bounced += u64::from(entry.is_bounce && entry.fate.is_ok());
            self.counts.echo.other_packets +=
                u64::from(entry.kind == Kind::Other && entry.fate.is_ok());
            let Some((reason, frame)) = drop else {
                self.counts.received_bytes += entry.frame().len() as u64;
                self.routers
                    .extend((entry.kind != Kind::Other).then_some((entry.port, entry.flow.0)));
                assert!(self.held.insert(id, entry).is_none());
                continue;
            };
            let is_right = match (&entry.fate, reason) {
                (Err(expected), _) => reason == *expected,
                (_, DropReason::TooManyQueues) => settings.has_few_queues,
                (_, DropReason::PoolFull) if entry.is_bounce => free == 0,
                (_, DropReason::PoolFull | DropReason::OverShare) if !entry.is_bounce => {
                    policy::may_refuse(reason, free, held_frames, settings)
                }
                _ => false,
            };
            assert!(is_right, "{reason:?} for {id}, not {:?}, with {free} free", entry.fate.err());
            self.counts.received_bytes += frame.len() as u64;
            self.counts.dropped[reason as usize] += 1;
        }
        assert!(dropped.is_empty(), "an arrival has displaced a held packet");
    }

    pub fn on_left(&mut self, id: u32, left: &Left, settings: &Settings) -> Entry {
        let mut entry = self.held.remove(&id).expect("only a held packet leaves");
        // The gateway that counts is the one in force now.
        if let (Ok(frame), true) = (&mut entry.fate, entry.kind != Kind::Other) {
            frame[..6].copy_from_slice(&if settings.has_gateway() { GATEWAY } else { SWITCH }.0);
        }
        let (age, workers) = (left.at - entry.arrived, settings.shape.workers);
        assert!(policy::may_leave(age, settings), "{id} leaves after {age:?}");
        assert_eq!(left.shard / workers, entry.port);
        assert!(
            entry.worker.is_none_or(|it| it == left.shard % workers),
            "{id} has changed shards"
        );
        let overtaken =
            self.held.range(..id).find(|(_, earlier)| entry.must_follow(earlier, settings));
        if let Some((other, earlier)) = overtaken {
            panic!("{id} ({entry}) overtakes {other} ({earlier}), with {settings:?}");
        }
        self.counts.marked += u64::from(entry.check_bytes(&left.frame));
        self.counts.reinjected += 1;
        self.counts.reinjected_bytes += left.frame.len() as u64;
        self.hold_time += age;
        self.departures += 1;
        entry
    }

    /// The node has dropped a held packet, while it was sending or else during a failover.
    pub fn on_dropped(
        &mut self,
        now: Time,
        (reason, frame): Dropped,
        is_failover: bool,
        settings: &Settings,
    ) {
        let id = id_of(&frame).unwrap();
        let entry = self.held.remove(&id).expect("only a held packet is dropped");
        let is_right = match (reason, is_failover) {
            (DropReason::Expired, false) => policy::may_expire(
                now - entry.arrived,
                self.is_stuck || settings.limits_prefix,
                settings,
            ),
            (DropReason::Superseded, false) => {
                // The hosts of a network with a rate share a queue.
                let to = entry.flow.1;
                let neighbour = if settings.limits_prefix && to >= 2 { to ^ 1 } else { to };
                let has_gone_back = [to, neighbour].iter().any(|it| self.went_back.contains(it));
                has_gone_back
                    && settings.reloadable.sheds
                    && entry.egress.is_none()
                    && !settings.routes()
            }
            (DropReason::NotRoce, true) => {
                entry.kind == Kind::Other && !self.routers.contains(&(entry.port, entry.flow.0))
            }
            (DropReason::TooManyQueues, true) => settings.has_few_queues,
            _ => false,
        };
        assert!(is_right, "{reason:?} for {id} after {:?}", now - entry.arrived);
        self.counts.marked += u64::from(entry.check_bytes(&frame));
        self.counts.dropped[reason as usize] += 1;
    }

    /// The packets that the port `dead` holds now belong to the port `live`, unless they were refused.
    pub fn on_failover(&mut self, now: Time, dead: usize, live: usize, dropped: &[Dropped]) {
        for (id, entry) in self.held.iter_mut().filter(|(_, entry)| entry.port == dead) {
            let is_refused =
                |it: &Dropped| it.0 == DropReason::NotRoce && id_of(&it.1) == Some(*id);
            (self.counts.moved_in, self.counts.moved_out) =
                (self.counts.moved_in + 1, self.counts.moved_out + 1);
            if let (Ok(frame), true) = (&mut entry.fate, !dropped.iter().any(is_refused)) {
                frame[..12].copy_from_slice([GATEWAY.0, mac_of_port(live).0].as_flattened());
                if entry.egress.take().is_some() {
                    entry.queues.push(Queue::Class(ip_of(split(frame).1).dscp()));
                }
                (entry.port, entry.joined) = (live, now);
            }
        }
    }

    pub fn check_counts(&self, rig: &Rig) {
        macro_rules! same {
            ($($($field:ident).+),*) => {$(
                let name = stringify!($($field).+);
                assert_eq!(rig.count(|it| it.$($field).+ as u64), self.counts.$($field).+ as u64, "{name}");
            )*};
        }
        same!(received, received_bytes, reinjected, reinjected_bytes, bounced);
        same!(
            routed_back,
            pfc,
            cnp,
            grants,
            moved_in,
            moved_out,
            echo.other_packets,
            echo.forged_replies
        );
        for (reason, (name, _)) in DropReason::ALL.iter().enumerate() {
            assert_eq!(rig.count(|it| it.dropped[reason]), self.counts.dropped[reason], "{name}");
        }
        assert_eq!(
            rig.count(|it| it.hold_times.sum_nanos() as u64),
            self.hold_time.as_nanos() as u64
        );
        if self.held.is_empty() {
            assert_eq!(rig.count(|it| it.hold_times.histogram().len()), self.departures);
        }
        assert_eq!(
            rig.count(|it| it.echo.replies + it.echo.stale_replies),
            self.counts.echo.replies
        );
        assert_eq!(rig.held(), self.held.len());
        // The model learns of a mark only when its packet has gone.
        if self.held.is_empty() {
            same!(marked);
        }
        let in_node = rig.shards.iter().map(|it| it.held_frames() + it.frames_in_handover());
        assert_eq!(
            in_node.sum::<usize>() + rig.cache.available(),
            rig.cache.pool().frames(),
            "a leak"
        );
    }
}
