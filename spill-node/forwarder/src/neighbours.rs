//! The MACs of next hops, and the packets that wait for one to be found.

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

struct Question {
    address: Address,
    due: Time,
    /// One that has been asked stays listed for a while, so that it is not asked again too soon.
    was_asked: bool,
}

pub(crate) struct Neighbours {
    /// Each MAC, and until when it needs no check: for ever, if it is from the config.
    known: HashMap<Address, (Mac, Time)>,
    waiting: Vec<Waiting>,
    questions: Vec<Question>,
}

impl Neighbours {
    pub fn new(config: &Config) -> Self {
        let known =
            config.neighbours.iter().map(|it| (it.address, (it.mac, Time::NEVER))).collect();
        Self { known, waiting: Vec::new(), questions: Vec::new() }
    }

    pub fn mac(&self, address: Address) -> Option<Mac> {
        self.known.get(&address).map(|(mac, _)| *mac)
    }

    /// The MAC to use for now. If it is unknown or old, it is asked for.
    pub fn look_up(&mut self, now: Time, address: Address) -> Option<Mac> {
        let known = self.known.get(&address).copied();
        if known.is_none_or(|(_, fresh_until)| fresh_until <= now)
            && self.questions.len() < MAX_WAITING
            && self.questions.iter().all(|it| it.address != address)
        {
            self.questions.push(Question { address, due: now, was_asked: false });
        }
        known.map(|(mac, _)| mac)
    }

    /// Returns the packets that were waiting for this.
    pub fn learn(&mut self, now: Time, address: Address, mac: Mac) -> Vec<Waiting> {
        if self.known.get(&address).map_or(self.known.len() < MAX_KNOWN, |it| it.1 < Time::NEVER) {
            self.known.insert(address, (mac, now + REFRESH_AFTER));
        }
        self.questions.retain(|it| it.address != address);
        self.waiting.extract_if(.., |it| it.neighbour == address).collect()
    }

    /// Gives the packet back if too many are waiting, or its next hop could not be asked for.
    pub fn wait(&mut self, waiting: Waiting) -> Result<(), Packet> {
        if self.waiting.len() == MAX_WAITING
            || self.questions.iter().all(|it| it.address != waiting.neighbour)
        {
            return Err(waiting.packet);
        }
        self.waiting.push(waiting);
        Ok(())
    }

    /// For the next question that is due: the address to ask for, if that is still of use, and the
    /// packets that have waited for it in vain.
    pub fn poll(&mut self, now: Time) -> Option<(Option<Address>, Vec<Waiting>)> {
        let position = self.questions.iter().position(|it| it.due <= now)?;
        let Question { address, was_asked, .. } = self.questions.swap_remove(position);
        let is_hopeless =
            |it: &mut Waiting| it.neighbour == address && now - it.since >= GIVE_UP_AFTER;
        let hopeless = self.waiting.extract_if(.., is_hopeless).collect();
        let is_wanted = !was_asked || self.waiting.iter().any(|it| it.neighbour == address);
        self.questions.extend(is_wanted.then_some(Question {
            address,
            due: now + ASK_EVERY,
            was_asked: true,
        }));
        Some((is_wanted.then_some(address), hopeless))
    }

    pub fn next_deadline(&self) -> Time {
        self.questions.iter().map(|it| it.due).min().unwrap_or(Time::NEVER)
    }
}
