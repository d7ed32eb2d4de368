//! One shard of the node, as a state machine: frames and the time in, frames and a deadline out.

mod classify;
mod counters;
mod decapsulation;
mod echo;
mod echo_report;
mod failover;
mod feedback;
mod intake;
mod peers;
mod return_path;
mod steering;
#[cfg(test)]
mod tests;

pub(crate) use counters::{Counters, DropReason};
pub(crate) use echo::{MarkerSources, is_routable};
pub(crate) use echo_report::{EchoReport, Troubled};
pub(crate) use peers::Peers;
pub(crate) use return_path::ReturnPath;
pub(crate) use steering::Steering;

use crate::daemon::capture::Tap;
use echo::Echo;
use intake::Staged;
use reinjector::{Config, Departure, Feedback, Link, Output, Reinjector};
use spillway::pool::{Cache, Packet, Pipe};
use spillway::port::{BATCH, MAX_BATCH};
use spillway::units::Time;
use spillway::wire::{Mac, PrefixMap};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Node {
    pub reinjector: Reinjector<Packet>,
    link: Arc<Link>,
    pub peers: Peers,
    pub return_path: ReturnPath,
    pub counters: Counters,
    pub tap: Tap,
    /// Cleared when the node is stopping. It then takes back only its own packets.
    pub takes_new: bool,
    /// Whether it asks switches for no further flows, however much room it has.
    pub is_closed: bool,
    pub steering: Steering,
    pub echo: Echo,
    /// Where it may send. If `None`, anywhere.
    allow_to: Option<PrefixMap<()>>,
    feedback: Feedback,
    /// Credit reports that wait for room in the port.
    reports: Vec<Packet>,
    staged: Vec<Staged>,
    scratch: Vec<u8>,
}

/// The settings of a shard that can change while it runs.
pub(crate) struct Tuning {
    pub config: Config,
    pub steering: Steering,
    /// By port.
    pub gateways: Vec<Option<Mac>>,
    pub allow_to: Option<PrefixMap<()>>,
    pub marker_sources: MarkerSources,
    /// The place of each prefix under `--serve`.
    pub served: PrefixMap<usize>,
}

/// Whether a node with this many of its pool's frames free should be sent no further flows. It
/// leaves room for what is under way until the switches have heard.
pub(crate) fn is_nearly_full(free: u64, frames: u64) -> bool {
    free < frames / 4
}

/// Where a batch of frames came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Port,
    OtherShard,
}

impl Node {
    pub fn new(
        config: Config,
        link: &Arc<Link>,
        peers: Peers,
        return_path: ReturnPath,
        pool_frames: usize,
    ) -> Self {
        Self {
            counters: Counters::default(),
            tap: Tap::default(),
            steering: Steering::new(None, &[]),
            echo: Echo::new(config.seed, peers.own()),
            feedback: config.feedback,
            reports: Vec::with_capacity(4 * BATCH),
            staged: Vec::with_capacity(2 * MAX_BATCH + Pipe::<Staged>::LOAD),
            scratch: Vec::with_capacity(u16::MAX.into()),
            reinjector: Reinjector::new(config, Arc::clone(link), pool_frames),
            link: Arc::clone(link),
            peers,
            return_path,
            takes_new: true,
            is_closed: false,
            allow_to: None,
        }
    }

    /// Takes on all of `tuning` that is not the reinjector's.
    pub fn set_rules(&mut self, tuning: &Tuning, port: usize) {
        self.steering.clone_from(&tuning.steering);
        self.allow_to.clone_from(&tuning.allow_to);
        self.return_path.gateway = tuning.gateways[port];
        (self.echo.given, self.echo.signer.port) = (tuning.marker_sources, port as u8);
        self.echo.window = tuning.config.window;
    }

    /// Adds up to `room` packets and markers to `leaving`, and drops those that have expired.
    pub fn poll_transmit(
        &mut self,
        now: Time,
        room: usize,
        leaving: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        let reports = self.reports.len().min(room);
        leaving.extend(self.reports.drain(..reports));
        // Packets that came together mostly leave together, so their hold times are recorded in runs.
        let mut run = (Duration::ZERO, 0);
        self.reinjector.poll_with_markers(
            now,
            room - reports,
            #[inline(always)]
            |output| match output {
                Output::Departure(Departure::Reinject(packet, held_for)) => {
                    if held_for != run.0 {
                        self.counters.on_reinjected(std::mem::replace(&mut run, (held_for, 0)));
                    }
                    run.1 += 1;
                    self.counters.reinjected_bytes += packet.wire_len() as u64;
                    leaving.push(packet);
                }
                Output::Departure(Departure::Superseded(packet)) => {
                    self.counters.discard(packet, DropReason::Superseded, cache, &mut self.tap)
                }
                Output::Marker(marker, data) => {
                    let (own, counters) = (self.return_path.own, &mut self.counters.echo);
                    leaving.extend(self.echo.make(&marker, data, own, counters, cache));
                }
                Output::Departure(Departure::Expired(packet)) => {
                    self.counters.discard(packet, DropReason::Expired, cache, &mut self.tap)
                }
            },
        );
        self.counters.on_reinjected(run);
    }

    pub fn next_deadline(&self, can_send: bool) -> Time {
        if can_send && !self.reports.is_empty() {
            Time::ZERO
        } else {
            self.reinjector.next_deadline(can_send)
        }
    }

    /// Drops all that it holds, because time has run out.
    pub fn abandon(&mut self, now: Time, cache: &mut Cache) {
        self.reinjector.abandon(now, |packet| {
            self.counters.discard(packet, DropReason::Abandoned, cache, &mut self.tap)
        });
    }

    pub fn held(&self) -> usize {
        self.reinjector.held()
    }

    pub fn held_frames(&self) -> usize {
        self.reinjector.held_frames() + self.reports.len()
    }

    pub fn went_back(&self) -> u64 {
        self.reinjector.went_back()
    }
}
