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
const GIVE_UP_AFTER: Duration = Duration::from_secs(1);

/// A packet as it came in, to be handled again once its next hop is known.
pub(crate) struct Waiting {
    pub packet: Packet,
    pub ingress: usize,
    pub neighbour: Address,
    pub since: Time,
}

pub(crate) struct Neighbours {
    known: HashMap<Address, Mac>,
    waiting: Vec<Waiting>,
    /// The open questions, and when each is next asked.
    questions: Vec<(Address, Time)>,
}

impl Neighbours {
    pub fn new(config: &Config) -> Self {
        let known = config.neighbours.iter().map(|it| (it.address, it.mac)).collect();
        Self { known, waiting: Vec::new(), questions: Vec::new() }
    }

    pub fn mac(&self, address: Address) -> Option<Mac> {
        self.known.get(&address).copied()
    }

    /// Returns the packets that were waiting for this.
    pub fn learn(&mut self, address: Address, mac: Mac) -> Vec<Waiting> {
        if self.known.len() < MAX_KNOWN || self.known.contains_key(&address) {
            self.known.insert(address, mac);
        }
        self.questions.retain(|(asked, _)| *asked != address);
        self.waiting.extract_if(.., |it| it.neighbour == address).collect()
    }

    /// Starts looking for `address`, unless it is known.
    pub fn seek(&mut self, now: Time, address: Address) {
        if self.mac(address).is_none() && self.questions.iter().all(|(asked, _)| *asked != address)
        {
            self.questions.push((address, now));
        }
    }

    /// Gives the packet back if too many are waiting.
    pub fn wait(&mut self, waiting: Waiting) -> Result<(), Packet> {
        if self.waiting.len() == MAX_WAITING {
            return Err(waiting.packet);
        }
        self.seek(waiting.since, waiting.neighbour);
        self.waiting.push(waiting);
        Ok(())
    }

    /// The next address to ask for now, and the packets that have waited for it in vain.
    pub fn poll(&mut self, now: Time) -> Option<(Address, Vec<Waiting>)> {
        let position = self.questions.iter().position(|(_, due)| *due <= now)?;
        let (address, _) = self.questions.swap_remove(position);
        let is_hopeless =
            |it: &mut Waiting| it.neighbour == address && now - it.since >= GIVE_UP_AFTER;
        let hopeless = self.waiting.extract_if(.., is_hopeless).collect();
        if self.waiting.iter().any(|it| it.neighbour == address) {
            self.questions.push((address, now + ASK_EVERY));
        }
        Some((address, hopeless))
    }

    pub fn next_deadline(&self) -> Time {
        self.questions.iter().map(|(_, due)| *due).min().unwrap_or(Time::NEVER)
    }
}
