//! Keeps the MACs of next hops, and the packets that wait for an ARP or NDP look-up.

use crate::config::Config;
use foldhash::HashMap;
use spillway::pool::Packet;
use spillway::units::Time;
use spillway::wire::{Address, Mac};
use std::time::Duration;

const MAX_KNOWN: usize = 1 << 16;
const MAX_WAITING: usize = 256;
const ASK_EVERY: Duration = Duration::from_millis(250);
/// A MAC in use is asked for again after this long, in case it has changed.
const REFRESH_AFTER: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(1);

/// A packet as it came in, to be handled again once its next hop is known.
pub(crate) struct Waiting {
    pub packet: Packet,
    pub ingress: usize,
    pub neighbour: Address,
    pub since: Time,
}

/// An address whose MAC is being looked up.
struct PendingLookup {
    address: Address,
    due: Time,
    /// Whether a request has been sent. The look-up stays listed for a while after that, so that
    /// the request is not repeated too soon.
    was_asked: bool,
}

pub(crate) struct Neighbours {
    /// Each MAC, and the time until which it needs no refresh. A MAC from the config never does.
    known: HashMap<Address, (Mac, Time)>,
    waiting: Vec<Waiting>,
    lookups: Vec<PendingLookup>,
}

impl Neighbours {
    pub fn new(config: &Config) -> Self {
        let known =
            config.neighbours.iter().map(|it| (it.address, (it.mac, Time::NEVER))).collect();
        Self { known, waiting: Vec::new(), lookups: Vec::new() }
    }

    pub fn mac(&self, address: Address) -> Option<Mac> {
        self.known.get(&address).map(|(mac, _)| *mac)
    }

    /// The MAC to use for now. If it is unknown or old, it is asked for.
    pub fn look_up(&mut self, now: Time, address: Address) -> Option<Mac> {
        let known = self.known.get(&address).copied();
        if known.is_none_or(|(_, fresh_until)| fresh_until <= now)
            && self.lookups.len() < MAX_WAITING
            && self.lookups.iter().all(|it| it.address != address)
        {
            self.lookups.push(PendingLookup { address, due: now, was_asked: false });
        }
        known.map(|(mac, _)| mac)
    }

    /// Records a neighbour's MAC. Returns the packets that were waiting for it.
    pub fn learn(&mut self, now: Time, address: Address, mac: Mac) -> Vec<Waiting> {
        if self.known.get(&address).map_or(self.known.len() < MAX_KNOWN, |it| it.1 < Time::NEVER) {
            self.known.insert(address, (mac, now + REFRESH_AFTER));
        }
        self.lookups.retain(|it| it.address != address);
        self.waiting.extract_if(.., |it| it.neighbour == address).collect()
    }

    /// Keeps a packet until its next hop is known. Gives the packet back if too many are waiting,
    /// or if no look-up could be started for its next hop.
    pub fn wait(&mut self, waiting: Waiting) -> Result<(), Packet> {
        if self.waiting.len() == MAX_WAITING
            || self.lookups.iter().all(|it| it.address != waiting.neighbour)
        {
            return Err(waiting.packet);
        }
        self.waiting.push(waiting);
        Ok(())
    }

    /// Takes the next look-up that is due. Returns the address to send a request for, unless none
    /// is needed any more, and the packets that have waited too long for it.
    pub fn poll(&mut self, now: Time) -> Option<(Option<Address>, Vec<Waiting>)> {
        let position = self.lookups.iter().position(|it| it.due <= now)?;
        let PendingLookup { address, was_asked, .. } = self.lookups.swap_remove(position);
        let has_timed_out =
            |it: &mut Waiting| it.neighbour == address && now - it.since >= GIVE_UP_AFTER;
        let timed_out = self.waiting.extract_if(.., has_timed_out).collect();
        let is_wanted = !was_asked || self.waiting.iter().any(|it| it.neighbour == address);
        self.lookups.extend(is_wanted.then_some(PendingLookup {
            address,
            due: now + ASK_EVERY,
            was_asked: true,
        }));
        Some((is_wanted.then_some(address), timed_out))
    }

    pub fn next_deadline(&self) -> Time {
        self.lookups.iter().map(|it| it.due).min().unwrap_or(Time::NEVER)
    }
}
