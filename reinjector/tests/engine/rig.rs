//! A node on a real pool, with a virtual clock and a record of what it has sent.

pub use crate::frames::*;
use reinjector::{
    Config, Counters, DropReason, Engine, Feedback, Link, MarkerSources, Node, PrefixRates,
};
use spillway::pool::{Cache, Pool};
use spillway::units::{ByteCount, Rate, Time};
use spillway::wire::echo::Reassembly;
use spillway::wire::marker::Reply;
use spillway::wire::{Fragment, Ip, Pause, Tunnel, protocol};
use std::sync::Arc;
use std::time::Duration;

/// The frames in the pool, unless a test chooses otherwise.
pub const POOL: usize = 10_000;
const FRAME_LEN: usize = 2368;
/// A search for expired packets may take this many calls to cover a full table of queues.
const MOST_IDLE_POLLS: usize = 17;

pub const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn config(feedback: Feedback) -> Config {
    let marker_sources = MarkerSources::among([false, true].map(|it| address(it, NODE)));
    Config { feedback, marker_sources, seed: SEED, ..Config::default() }
}

/// Prefix rates, in bits a second.
pub fn rates(rates: &[(&str, u64)]) -> Arc<PrefixRates> {
    PrefixRates::new(rates.iter().map(|(it, bps)| (it.parse().unwrap(), Rate::from_bps(*bps))))
}

fn is_split_marker(ip: &Ip) -> bool {
    ip.fragment != Fragment::Whole && matches!(ip.protocol, protocol::ICMP | protocol::ICMPV6)
}

pub fn is_first_fragment(frame: &[u8]) -> bool {
    let (ethernet, packet) = split(frame);
    Ip::parse(ethernet.ether_type, packet)
        .is_ok_and(|it| is_split_marker(&it) && it.fragment == Fragment::First)
}

/// The hardware of a node. Each link's speed is 10 Gbit/s, whatever the rate that it is used at.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub ports: usize,
    pub workers: usize,
    pub mbps: u64,
    pub frames: usize,
}

impl Default for Shape {
    fn default() -> Self {
        Self { ports: 1, workers: 1, mbps: 10_000, frames: POOL }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Left {
    pub at: Time,
    /// The position of its engine in [`Rig::shards`].
    pub shard: usize,
    pub frame: Vec<u8>,
}

impl Left {
    pub fn stub(&self) -> Stub {
        Stub::of(&self.frame).unwrap()
    }
}

pub struct Rig {
    /// The shards of the first port, followed by those of the next.
    pub shards: Vec<Engine>,
    pub links: Vec<Arc<Link>>,
    pub cache: Cache,
    pub now: Time,
    /// The RoCEv2 packets that have left, and all the other frames.
    pub left: Vec<Left>,
    pub others: Vec<Left>,
    /// The shard that frames arrive at, and the tunnel that stubs come in.
    pub inlet: usize,
    pub tunnel: Option<Tunnel>,
    /// Whether the hosts answer each marker at once, so that no window holds a packet back.
    pub answers_markers: bool,
    fragments: Reassembly,
}

impl Rig {
    pub fn new(feedback: Feedback, mbps: u64) -> Self {
        Self::with(&config(feedback), mbps)
    }

    pub fn with(config: &Config, mbps: u64) -> Self {
        Self::shaped(config, Shape { mbps, ..Shape::default() })
    }

    pub fn with_workers(config: &Config, workers: usize) -> Self {
        Self::shaped(config, Shape { workers, ..Shape::default() })
    }

    pub fn shaped(config: &Config, Shape { ports, workers, mbps, frames }: Shape) -> Self {
        let pool = Pool::new(ByteCount((frames * FRAME_LEN) as u64), FRAME_LEN).unwrap();
        let link = |_| Arc::new(Link::new(Rate::from_mbps(mbps), Rate::from_mbps(10_000)));
        let (mut node, links) = (Node::new(&pool, workers), Vec::from_iter((0..ports).map(link)));
        let shards = (0..ports).flat_map(|it| node.add_port(config, mac_of_port(it), &links[it]));
        Self {
            shards: shards.collect(),
            links,
            cache: Cache::new(&pool),
            now: Time::ZERO + millis(5000),
            left: Vec::new(),
            others: Vec::new(),
            inlet: 0,
            tunnel: None,
            answers_markers: false,
            fragments: Reassembly::default(),
        }
    }

    pub fn answering(self) -> Self {
        Self { answers_markers: true, ..self }
    }

    pub fn reconfigure(&mut self, config: &Config) {
        self.shards.iter_mut().for_each(|shard| shard.reconfigure(self.now, config));
    }

    /// Moves up to `most` packets from the shard `dead` to the shard `live`.
    pub fn take_over(&mut self, live: usize, dead: usize, most: usize) -> usize {
        let [live, dead] = self.shards.get_disjoint_mut([live, dead]).unwrap();
        live.take_over(self.now, dead, most, &mut self.cache)
    }

    pub fn receive(&mut self, frame: &[u8]) {
        self.receive_batch([frame]);
    }

    /// Gives the frames to one shard in one call, and delivers what that passes to other shards.
    pub fn receive_batch(&mut self, frames: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let (now, cache, workers) =
            (self.now, &mut self.cache, self.shards.len() / self.links.len());
        let store = |frame| cache.store(AsRef::as_ref(&frame)).expect("the pool has room");
        let mut packets = Vec::from_iter(frames.into_iter().map(store));
        self.shards[self.inlet].handle_frames(now, &mut packets, cache);
        for woken in Vec::from_iter(self.shards[self.inlet].shards_to_wake()) {
            let shard = &mut self.shards[self.inlet / workers * workers + woken];
            shard.handle_handovers(now, usize::MAX, &mut packets, cache);
        }
        for shard in 0..self.shards.len() {
            while let Some((port, reply)) = self.shards[shard].poll_stray_reply() {
                let owner = &mut self.shards[port * workers + shard % workers];
                owner.handle_stray_reply(now, &mut vec![reply], cache);
            }
        }
    }

    /// Offers a packet. Returns whether it was taken for a bounce, or else why it was dropped.
    pub fn offer(&mut self, stub: Stub, ttl: u8) -> Result<bool, DropReason> {
        use DropReason::{OverShare, PoolFull, TooManyQueues};
        let reasons = [PoolFull, OverShare, TooManyQueues];
        let counts = |rig: &Self| (rig.count(|it| it.bounced), reasons.map(|it| rig.dropped(it)));
        let (packet, before) = (edited(&stub.packet(), |ip| ip.ttl = ttl), counts(self));
        self.receive(&self.tunnel.map_or_else(|| plain(&packet), |it| tunnelled(it, &packet)));
        let after = counts(self);
        match (0..reasons.len()).find(|&it| after.1[it] > before.1[it]) {
            Some(refusal) => Err(reasons[refusal]),
            None => Ok(after.0 > before.0),
        }
    }

    /// Offers packets, each of which must be held as a new one.
    pub fn hold(&mut self, stubs: impl IntoIterator<Item = Stub>) {
        stubs.into_iter().for_each(|stub| assert_eq!(self.offer(stub, TTL), Ok(false)));
    }

    pub fn bounce(&mut self, stub: Stub) {
        assert_eq!(self.offer(stub, TTL - 1), Ok(true));
    }

    pub fn pause(&mut self, priority: usize, quanta: u16) {
        let quanta = std::array::from_fn(|it| (it == priority).then_some(quanta));
        self.receive(&Pause { quanta }.frame(SWITCH));
    }

    /// Polls one shard, and returns what it sends.
    pub fn transmit(&mut self, shard: usize, room: usize) -> Vec<Left> {
        let mut packets = Vec::new();
        self.shards[shard].poll_transmit(self.now, room, &mut packets, &mut self.cache);
        assert!(packets.len() <= room);
        let take = |packet| {
            let mut frame = Vec::new();
            self.cache.pool().copy_out(&packet, &mut frame);
            self.cache.free(packet);
            Left { at: self.now, shard, frame }
        };
        packets.into_iter().map(take).collect()
    }

    pub fn record(&mut self, frames: Vec<Left>) {
        for left in frames {
            let list =
                if Stub::of(&left.frame).is_some() { &mut self.left } else { &mut self.others };
            list.push(left);
        }
    }

    pub fn poll(&mut self, room: usize) {
        let frames = self.transmit(0, room);
        self.record(frames);
    }

    /// Lets exactly `count` packets leave.
    pub fn let_out(&mut self, count: usize) {
        for _ in 0..count {
            self.now += micros(1);
            self.poll(1);
        }
        assert_eq!(self.left.len(), count);
    }

    pub fn run_for(&mut self, time: Duration) {
        let frames = self.run(time, 64);
        self.record(frames);
    }

    /// Lets `time` pass while the port has no room.
    pub fn stall_for(&mut self, time: Duration) {
        self.run(time, 0);
    }

    /// Lets `time` pass, and returns what leaves. After a first poll, it polls only at the deadlines
    /// that the shards ask for.
    pub fn run(&mut self, time: Duration, room: usize) -> Vec<Left> {
        let (end, mut idle_polls) = (self.now + time, 0);
        let mut frames = Vec::from_iter((0..self.shards.len()).flat_map(|it| self.step(it, room)));
        while let (deadline, shard) = self.next_deadline(room > 0)
            && deadline <= end
        {
            let before = (self.now, self.held(), frames.len());
            self.now = self.now.max(deadline);
            frames.extend(self.step(shard, room));
            let is_idle = before == (self.now, self.held(), frames.len());
            idle_polls = if is_idle { idle_polls + 1 } else { 0 };
            assert!(idle_polls <= MOST_IDLE_POLLS * self.shards.len(), "a deadline does nothing");
        }
        self.now = end;
        frames
    }

    /// What a host answers to `ping`, which may be the second fragment of one.
    pub fn answer(&mut self, ping: &Left) -> Option<(Vec<u8>, Reply)> {
        let (ethernet, packet) = split(&ping.frame);
        match Ip::parse(ethernet.ether_type, packet).ok().filter(is_split_marker) {
            Some(ip) => reply_to(&ethernet.frame(&self.fragments.add(&ip, packet)?.1)),
            None => reply_to(&ping.frame),
        }
    }

    fn step(&mut self, shard: usize, room: usize) -> Vec<Left> {
        let frames = self.transmit(shard, room);
        if self.answers_markers {
            let replies = Vec::from_iter(frames.iter().filter_map(|it| self.answer(it)));
            self.receive_batch(replies.into_iter().map(|it| it.0));
        }
        frames
    }

    /// The first deadline, and the shard that has it.
    pub fn next_deadline(&self, can_send: bool) -> (Time, usize) {
        self.shards.iter().map(|it| it.next_deadline(can_send)).zip(0..).min().unwrap()
    }

    /// All that leaves in the next 100 ms. By then every frame must be back in the pool.
    pub fn drain(&mut self) -> Vec<Vec<u8>> {
        let frames = self.run(millis(100), 64);
        assert_eq!(self.cache.available(), self.cache.pool().frames());
        frames.into_iter().map(|left| left.frame).collect()
    }

    /// A counter, added up over the shards.
    pub fn count(&self, counter: impl Fn(&Counters) -> u64) -> u64 {
        self.shards.iter().map(|shard| counter(shard.counters())).sum()
    }

    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.count(|counters| counters.dropped[reason as usize])
    }

    pub fn held(&self) -> usize {
        self.shards.iter().map(Engine::held).sum()
    }

    pub fn psns(&self) -> Vec<u32> {
        self.left.iter().map(|left| left.stub().psn).collect()
    }

    /// The markers that have left whole.
    pub fn markers(&self) -> impl DoubleEndedIterator<Item = &Left> {
        self.others
            .iter()
            .filter(|it| reply_to(&it.frame).is_some_and(|it| !it.1.marker.is_probe()))
    }

    pub fn count_to(&self, to: u16) -> usize {
        self.left.iter().filter(|left| left.stub().to == to).count()
    }
}
