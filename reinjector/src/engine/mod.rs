//! The whole packet path of one shard, without I/O. Frames and the time go in; frames and a deadline
//! come out. The daemon's workers, the benchmarks and the simulator all drive this same [`Engine`].
//!
//! | Step | Fast path | General path |
//! |---|---|---|
//! | Read a frame, and tell data from feedback | `prepare.rs`, `templates.rs` | `receive.rs`, `classify.rs` |
//! | Hand a packet to the shard that owns its destination | `peers.rs` | the same |
//! | Remove its tunnel, and write the header that it will leave with | `rewrite.rs` | the same, with `decapsulation.rs` and `return_path.rs` |
//! | Admit it to a queue | `../reinjector/append.rs` | `../reinjector/admit.rs` |
//! | Bring feedback to that queue's controller | | `feedback.rs`, `echo.rs`, `../control/` |
//! | Send it when the controller, the scheduler and the pacer allow | `send_train` in `../reinjector/send.rs` | `send_one` there |
//! | Count it, and pass it to the port | `transmit.rs` | the same |

mod classify;
mod config;
mod counters;
mod decapsulation;
mod echo;
mod echo_report;
mod failover;
mod feedback;
mod peers;
mod prepare;
mod receive;
mod return_path;
mod rewrite;
mod steering;
mod tap;
mod templates;
#[cfg(test)]
mod tests;
mod transmit;

pub use config::EngineConfig;
pub use counters::{Counters, DropReason, EchoCounters};
pub use echo::{MarkerSources, is_routable};
pub use echo_report::{EchoReport, TroubledQueues};
pub use tap::{Tap, TapPoint};

use crate::{Feedback, Link, Reinjector};
use echo::Echo;
use peers::Peers;
use prepare::Prepared;
use return_path::ReturnPath;
use spillway::host::Host;
use spillway::pool::{Cache, Packet, Pool};
use spillway::port::{BATCH, MAX_BATCH};
use spillway::units::Time;
use spillway::wire::{Mac, PrefixMap};
use std::sync::Arc;
use steering::Steering;
use tap::TapSlot;
use templates::Templates;

/// One shard of one port. A port's destinations are divided among its shards by a hash, unless
/// [`EngineConfig::splits_hosts`] is set.
pub struct Engine {
    /// The shard's queues. They are public so that callers can report on them.
    pub reinjector: Reinjector<Packet>,
    pub counters: Counters,
    pub admission: Admission,
    /// The index of this shard's port among the node's ports.
    port: usize,
    link: Arc<Link>,
    peers: Peers,
    /// How many shards one host's packets are split among: 1, or all of them.
    pub shards_per_host: usize,
    return_path: ReturnPath,
    tap: TapSlot,
    steering: Steering,
    echo: Echo,
    /// The networks that packets may be sent toward. `None` allows every destination.
    allow_to: Option<PrefixMap<()>>,
    feedback: Feedback,
    /// Credit reports that wait for room in the port.
    reports: Vec<Packet>,
    templates: Templates,
    /// Scratch space for one batch, and for the bytes of one frame.
    prepared: Vec<Prepared>,
    scratch: Vec<u8>,
}

/// Which packets an engine accepts, and whether it asks switches for more.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    /// The engine accepts all packets, and asks switches for more flows while the pool has room.
    Open,
    /// The engine accepts all packets, but its credit reports ask switches to start no new detours.
    NoNewFlows,
    /// The engine accepts only its own bounced packets, because the node is stopping.
    BouncesOnly,
}

/// Whether a node with `free` of its pool's `frames` free should be sent no new flows. The last
/// quarter of the pool is kept for the packets that arrive before the switches react.
pub fn is_nearly_full(free: u64, frames: u64) -> bool {
    free < frames / 4
}

/// Where a batch of frames came from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Port,
    OtherShard,
}

impl Engine {
    /// Makes the `count` shards of the node's port number `port`, which has this `mac` and sends on
    /// `link`. With the same seed, a destination has the same shard on every port.
    pub fn shards(
        config: &EngineConfig,
        (port, mac): (usize, Mac),
        link: &Arc<Link>,
        pool: &Arc<Pool>,
        count: usize,
    ) -> Vec<Self> {
        let splits_hosts = config.splits_hosts && config.queues.feedback == Feedback::Echo;
        let shards_per_host = if splits_hosts { count } else { 1 };
        let queues = &config.share_of_queues(shards_per_host);
        let shard = |peers: Peers| {
            let mut engine = Self {
                reinjector: Reinjector::new(queues.clone(), Arc::clone(link), pool.frames()),
                counters: Counters::default(),
                admission: Admission::Open,
                port,
                link: Arc::clone(link),
                return_path: ReturnPath { own: mac, gateway: None },
                tap: TapSlot::default(),
                steering: Steering::new(None, &[]),
                echo: Echo::new(queues.seed, peers.own()),
                peers,
                shards_per_host,
                allow_to: None,
                feedback: queues.feedback,
                reports: Vec::with_capacity(4 * BATCH),
                templates: Templates::new(),
                prepared: vec![Prepared::Unread; MAX_BATCH],
                scratch: Vec::with_capacity(u16::MAX.into()),
            };
            engine.set_rules(config);
            engine
        };
        Peers::all(pool, count, queues.seed).into_iter().map(shard).collect()
    }

    /// Applies `config` and keeps every packet. [`Reinjector::reconfigure`] lists the settings that
    /// do not change.
    pub fn reconfigure(&mut self, now: Time, config: &EngineConfig) {
        self.reinjector.reconfigure(now, &config.share_of_queues(self.shards_per_host));
        self.set_rules(config);
    }

    fn set_rules(&mut self, config: &EngineConfig) {
        self.templates.clear();
        self.steering = Steering::new(config.mark_tunnel, &config.remarks);
        self.steering.mark_address = config.mark_address;
        let networks = config.allow_to.iter().map(|network| (*network, ()));
        self.allow_to = (!config.allow_to.is_empty()).then(|| networks.collect());
        self.return_path.gateway = config.gateways.get(self.port).copied().flatten();
        (self.echo.configured, self.echo.signer.port) = (config.marker_sources, self.port as u8);
        self.echo.window = config.queues.window;
    }

    /// Follows a change to the interface's MAC or its `addresses`, or to the `host`'s other addresses.
    pub fn set_interface(&mut self, mac: Mac, addresses: MarkerSources, host: &Arc<Host>) {
        self.templates.clear();
        self.return_path.own = mac;
        self.echo.of_interface = addresses;
        self.echo.host = Arc::clone(host);
    }

    /// The mode that the engine was made with.
    pub fn feedback(&self) -> Feedback {
        self.feedback
    }

    /// The other shards that this one has handed something to, or must tell of a pause, since the
    /// last call. The caller wakes their workers, which may be asleep.
    pub fn shards_to_wake(&mut self) -> impl Iterator<Item = usize> {
        self.peers.shards_to_wake()
    }

    /// How many frames other shards have handed to this one that it has not yet taken.
    pub fn frames_in_handover(&self) -> usize {
        self.peers.frames_in_handover()
    }

    pub fn next_deadline(&self, can_send: bool) -> Time {
        if can_send && !self.reports.is_empty() {
            Time::ZERO
        } else {
            self.reinjector.next_deadline(can_send)
        }
    }

    /// Drops every held packet, because the time allowed for draining has run out.
    pub fn abandon(&mut self, now: Time, cache: &mut Cache) {
        self.tap.now = now;
        self.reinjector.abandon(now, |packet| {
            self.counters.discard(packet, DropReason::Abandoned, cache, &mut self.tap)
        });
    }

    /// The packets that have come to this shard, other than feedback.
    pub fn data_packets(&self) -> u64 {
        self.counters.received + self.peers.data_handed_over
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
