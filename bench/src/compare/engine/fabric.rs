//! Plays the network at the other end of one in-memory port: it delivers packets from random flows,
//! and gives the feedback of the workload's mode. That feedback comes as often, for each packet, as
//! it does on a port that carries 400 Gbit/s.

use super::workload::{Headers, Workload};
use crate::compare::frames::{NODE, SWITCH, Shape, Template};
use reinjector::Feedback;
use spill_lab::Pair;
use spillway::port::MemoryNic;
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{Ethernet, Ip, Opcode, Roce, echo, ether_type};
use std::collections::VecDeque;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, Mutex};

/// The packets in one round. At 400 Gbit/s they take 21 µs.
pub(super) const ROUND: usize = 256;
const HEAD_LEN: usize = 128;
const FULL_FRAME: usize = 4170;

/// A switch sends each queue a grant every 100 µs, which is this many packets.
const GRANT_INTERVAL: u32 = 1200;
/// One grant in this many is a heartbeat, which makes one every 10 ms.
const GRANTS_PER_HEARTBEAT: u32 = 100;
/// The room in each of the switch's queues, in bytes.
const QUEUE_ROOM: u64 = 1 << 20;
/// A marker's round trip takes this many rounds, which is 64 µs.
const ECHO_ROUNDS: u32 = 3;

/// In mixed traffic, the packets of a message. One ACK is sent for each message.
const MESSAGE: u32 = 16;
/// In mixed traffic, one departure in this many bounces.
const DEPARTURES_PER_BOUNCE: u64 = 100;
/// The opcodes and frame lengths of a middle, a first and a last packet, and of an ACK.
const KINDS: [(Opcode, usize); 4] = [
    (Opcode::WRITE_MIDDLE, FULL_FRAME),
    (Opcode::WRITE_FIRST, FULL_FRAME + 16),
    (Opcode::WRITE_LAST, 2106),
    (Opcode::ACKNOWLEDGE, 82),
];
const ACK: usize = 3;

/// The replies to all workers' markers, each with the round in which it arrives. They all come to
/// the first worker, as one host's replies do under RSS.
pub(super) type Replies = Arc<Mutex<VecDeque<(u32, Vec<u8>)>>>;

pub(super) struct Fabric {
    workload: Workload,
    /// The number of the worker that it feeds.
    number: u32,
    nic: MemoryNic,
    /// One template, or for mixed traffic one of each of `KINDS` for each of four kinds of flow.
    templates: Vec<Template>,
    /// Each flow's next PSN.
    psns: Vec<u32>,
    random: u64,
    round: u32,
    /// The IP bytes that have left toward each destination.
    returned: Vec<u64>,
    grants: u32,
    replies: Replies,
    departures: u64,
    /// The flow and the PSN of each packet that bounces in the next round.
    bounces: Vec<(u32, u32)>,
}

fn templates(Workload { headers, feedback, .. }: Workload) -> Vec<Template> {
    let make = |is_tagged, is_ipv6, (opcode, len)| {
        let is_tunnelled = feedback != Feedback::Echo;
        Template::new(Shape { len, to: NODE, opcode, is_tunnelled, is_tagged, is_ipv6 })
    };
    match headers {
        Headers::Mixed => {
            (0..4).flat_map(|flow| KINDS.map(|it| make(flow & 1 != 0, flow & 2 != 0, it))).collect()
        }
        _ => vec![make(headers == Headers::Tagged, headers == Headers::Ipv6, KINDS[0])],
    }
}

impl Fabric {
    pub fn longest_frame(workload: Workload) -> usize {
        templates(workload).iter().map(Template::len).fold(0, usize::max)
    }

    pub fn new(workload: Workload, number: u32, nic: MemoryNic, replies: Replies) -> Self {
        Self {
            workload,
            number,
            nic,
            templates: templates(workload),
            psns: vec![0; workload.flows as usize],
            random: 1 + u64::from(number),
            round: 0,
            returned: vec![0; workload.destinations as usize],
            grants: 0,
            replies,
            departures: 0,
            bounces: Vec::new(),
        }
    }

    /// Delivers a round of packets, after the feedback that is due. Returns how many frames that
    /// makes. As under RSS, each flow stays on one RX queue, whichever worker owns its destination.
    pub fn produce(&mut self) -> usize {
        self.round += 1;
        let frames = ROUND + self.grant() + self.reply() + self.bounce();
        for _ in 0..ROUND {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let flow = (((self.random >> 32) * u64::from(self.workload.flows)) >> 32) as u32;
            let psn = self.psns[flow as usize];
            if self.is_mixed() && ((self.random >> 16) as u16).is_multiple_of(MESSAGE as u16 + 1) {
                self.deliver(flow, psn, ACK, false);
            } else {
                self.psns[flow as usize] += u32::from(self.deliver(flow, psn, kind(psn), false));
            }
        }
        fence(SeqCst);
        frames
    }

    fn is_mixed(&self) -> bool {
        self.workload.headers == Headers::Mixed
    }

    /// Returns whether the port had room for the packet.
    #[inline]
    fn deliver(&mut self, flow: u32, psn: u32, kind: usize, is_bounce: bool) -> bool {
        let index = if self.is_mixed() { flow as usize % 4 * KINDS.len() + kind } else { 0 };
        let (template, destination) =
            (&mut self.templates[index], flow % self.workload.destinations);
        if self.workload.feedback == Feedback::Credit {
            template.set_tunnel_key(1 + destination);
            // A router lowers the TTL of a bounce.
            template.set_ttl(64 - u8::from(is_bounce));
        }
        let frame = template.set(destination, flow * 2 + self.number, psn);
        // This stands for the ICRC, which differs between packets and is the same in a bounce.
        let icrc = flow.wrapping_mul(0x9e37_79b9) ^ psn;
        self.nic.deliver(&frame[..HEAD_LEN.min(frame.len())], &icrc.to_le_bytes(), frame.len())
    }

    /// Grants to the queues in turn. Each destination has a queue of its own.
    fn grant(&mut self) -> usize {
        let (queues, before) = (self.workload.destinations, self.grants);
        let due =
            u64::from(self.round) * ROUND as u64 * u64::from(queues) / u64::from(GRANT_INTERVAL);
        while self.workload.feedback == Feedback::Credit && u64::from(self.grants) < due {
            let destination = self.grants % queues;
            let used = self.returned[destination as usize];
            let wants_report = (self.grants / queues).is_multiple_of(GRANTS_PER_HEARTBEAT);
            let limit = used + QUEUE_ROOM;
            let grant = Grant { queue: 1 + destination, epoch: 1, limit, used, wants_report };
            let (switch, node) = Pair::endpoints(self.is_mixed() && destination & 2 != 0);
            let mut frame = Ethernet::new(NODE, SWITCH, node.ether_type()).frame(&[]);
            Message::Grant(grant).append(switch, node, &mut frame);
            self.nic.deliver(&frame, &[], frame.len());
            self.grants += 1;
        }
        (self.grants - before) as usize
    }

    fn reply(&mut self) -> usize {
        let mut replies = self.replies.lock().expect("no worker panics");
        let due = replies.iter().take_while(|it| self.number == 0 && it.0 <= self.round).count();
        for (_, frame) in replies.drain(..due) {
            self.nic.deliver(&frame, &[], frame.len());
        }
        due
    }

    fn bounce(&mut self) -> usize {
        let bounces = std::mem::take(&mut self.bounces);
        bounces.iter().filter(|&&(flow, psn)| self.deliver(flow, psn, kind(psn), true)).count()
    }

    /// Takes all that the node has sent. Returns how many RoCEv2 packets there were.
    pub fn collect(&mut self) -> u64 {
        let (before, is_mixed, mut starts_frame) = (self.departures, self.is_mixed(), true);
        if self.workload.feedback == Feedback::Bounce {
            self.nic.complete(|_, ends_frame| self.departures += u64::from(ends_frame));
            return self.departures - before;
        }
        self.nic.complete(|bytes, ends_frame| {
            if !std::mem::replace(&mut starts_frame, ends_frame) {
                return;
            }
            let ethernet = Ethernet::parse(bytes).expect("the node sends whole headers");
            let packet = &bytes[ethernet.header_len()..];
            if let Ok(roce) = Roce::parse(ethernet.ether_type, packet, u16::MAX.into()) {
                let flow = Template::qp_of(&roce) / 2;
                self.returned[(flow % self.workload.destinations) as usize] +=
                    roce.ip.total_len as u64;
                self.departures += 1;
                let is_due = self.departures.is_multiple_of(DEPARTURES_PER_BOUNCE);
                if is_mixed && is_due && !roce.opcode.is_acknowledge() {
                    self.bounces.push((flow, roce.psn.get()));
                }
            } else if let Ok(ip) = Ip::parse(ethernet.ether_type, packet)
                && let Some(reply) = echo::reply(&ip, packet)
            {
                let frame = Ethernet::new(NODE, SWITCH, ether_type::IPV4).frame(&reply);
                self.replies
                    .lock()
                    .expect("no worker panics")
                    .push_back((self.round + ECHO_ROUNDS, frame));
            }
        });
        self.departures - before
    }
}

/// The index in `KINDS` of the data packet with this PSN.
fn kind(psn: u32) -> usize {
    match psn % MESSAGE {
        0 => 1,
        place if place == MESSAGE - 1 => 2,
        _ => 0,
    }
}
