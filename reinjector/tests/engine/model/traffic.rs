//! Makes a history's data: the senders' packets, some of them damaged, and the switch's bounces.

use super::history::History;
use super::ledger::{Entry, Kind, Queue, id_of, label};
use super::settings::{HOSTS, MAX_HOLD};
use crate::rig::*;
use reinjector::{DropReason, Feedback};
use spillway::wire::{Opcode, Psn, RoceBuilder};

/// A frame on its way to the node. Any that is not feedback has an id and an entry.
type Arriving = (Vec<u8>, Option<(u32, Entry)>);

impl History {
    /// Gives one worker a batch: runs of packets of several flows, and copies of CNPs.
    pub(super) fn send(&mut self) {
        let (worker, mut batch) = (self.random.below(self.settings.shape.workers), Vec::new());
        for _ in 0..=self.random.below(3) {
            let flow =
                (self.random.below(self.routes.len()), self.random.below(HOSTS.into()) as u16);
            // A NIC gives all of a flow to one worker. Two switches may deflect it to different ones.
            let workers = self.settings.shape.workers;
            if !self.settings.routes() || (flow.0 + usize::from(flow.1)) % workers == worker {
                batch.extend(self.run_of(flow, worker));
            }
            if self.random.one_in(12) {
                batch.push((mirrored(&cnp(address(self.routes[flow.0].is_ipv6, flow.1))), None));
            }
        }
        self.deliver(worker, batch);
    }

    fn run_of(&mut self, flow: (usize, u16), worker: usize) -> Vec<Arriving> {
        let opcodes = [0x07, 0x07, 0x07, 0x07, 0x0c, 0x0e, 0x10, 0x11, 0x64, 0x81];
        let (mut opcode, mut len) = (Opcode(0x07), 1024);
        let mut run = Vec::<Arriving>::new();
        for _ in 0..=self.random.below(24) {
            if run.is_empty() || self.random.one_in(6) {
                opcode = Opcode(self.random.pick(&opcodes));
                len = self.random.pick(&[24, 24, 200, 1024, 1024, 2048, 4096, 8800]);
            }
            let step = self.step(flow, opcode);
            let first = self.packet(flow, worker, (opcode, step, len));
            // A deflected packet may be overtaken on its way to the node, and must get its place back.
            let is_placed = first
                .1
                .as_ref()
                .is_some_and(|(_, it)| it.kind == Kind::Request && it.egress.is_none());
            if !self.settings.routes() && is_placed && step > 0 && self.random.one_in(30) {
                self.ledger.went_back.insert(flow.1);
                run.push(self.packet(flow, worker, (opcode, 1, len)));
            }
            run.push(first);
        }
        run
    }

    /// How far the flow's next PSN is from its last. A deflected packet that went back by more than
    /// one could fall in a gap, and would then rightly overtake others.
    fn step(&mut self, flow: (usize, u16), opcode: Opcode) -> i32 {
        match self.random.below(100) {
            _ if opcode.is_acknowledge() || opcode == Opcode::CNP => 0,
            0 if self.settings.routes() => -(self.random.below(30) as i32),
            0 => {
                self.ledger.went_back.insert(flow.1);
                0
            }
            1..=5 => 2 + self.random.below(5) as i32,
            _ => 1,
        }
    }

    fn packet(
        &mut self,
        flow: (usize, u16),
        worker: usize,
        (opcode, step, len): (Opcode, i32, usize),
    ) -> Arriving {
        let (route, id) = (self.routes[flow.0], self.next_id);
        self.next_id += 1;
        let psn = self.psns.entry((flow, opcode.is_response())).or_insert(0xff_ffe0);
        *psn = psn.wrapping_add_signed(step);
        let [from, to] = [SENDER, flow.1].map(|it| address(route.is_ipv6, it));
        let mut builder = RoceBuilder::new(from, to, flow.0 as u32, Psn::new(*psn));
        (builder.opcode, builder.traffic_class) = (opcode, route.traffic_class);
        let mut body = [vec![0; 16], label(id)].concat();
        body.extend((24..len).map(|at| (at as u32 + id) as u8));
        let mut packet = builder.packet(&body);

        let is_forwarded = self.settings.routes() && route.tunnel.is_none();
        let mut kind = match opcode {
            Opcode::CNP if !is_forwarded => {
                return (route.frame(mac_of_port(self.port), flow.1, &packet), None);
            }
            Opcode::CNP => Kind::Cnp,
            Opcode::ACKNOWLEDGE => Kind::Acknowledge,
            _ if opcode.is_response() => Kind::Response,
            _ => Kind::Request,
        };
        let mut damage = self.damage(&mut packet, &body);
        if is_forwarded && matches!(damage, Some(DropReason::NotRoce | DropReason::Fragmented)) {
            (kind, damage) = (Kind::Other, None);
        }
        let mut entry = self.entry(flow, kind, &packet);
        entry.fate = damage.map_or(entry.fate, Err);
        entry.worker = self.settings.routes().then_some(worker);
        let mut frame = route.frame(mac_of_port(self.port), flow.1, &packet);
        if len == 24 && damage.is_none() && kind != Kind::Other && self.random.one_in(4) {
            frame.extend([0xee; 4]);
        }
        (frame, Some((id, entry)))
    }

    /// Now and then spoils a packet, and returns what is wrong with it.
    fn damage(&mut self, packet: &mut Vec<u8>, body: &[u8]) -> Option<DropReason> {
        let ip = ip_of(packet);
        let (reason, damaged) = match (self.random.below(120), packet.clone()) {
            (0, whole) => (DropReason::Truncated, whole[..whole.len() - 4].to_vec()),
            (1, mut packet) => {
                // This is the version of the BTH.
                packet[ip.header_len + 9] |= 1;
                (DropReason::Malformed, packet)
            }
            (2, mut packet) if ip.source.is_ipv4() => {
                packet[6] = 0x20;
                (DropReason::Fragmented, edited(&packet, |_| {}))
            }
            (3 | 4, _) => {
                let other = udp(ip.destination, body);
                (DropReason::NotRoce, edited(&other, |it| it.traffic_class = ip.traffic_class))
            }
            _ => return None,
        };
        *packet = damaged;
        Some(reason)
    }

    /// The entry of a sound packet that arrives now.
    fn entry(&mut self, flow: (usize, u16), kind: Kind, packet: &[u8]) -> Entry {
        let (route, settings, port) = (self.routes[flow.0], &self.settings, self.port);
        let next_hop = if settings.has_gateway() && kind != Kind::Other { GATEWAY } else { SWITCH };
        let fate = match settings.reloadable.forbids && flow.1 == HOSTS - 1 {
            _ if route.loses_mark(packet) => Err(DropReason::NotEct),
            true => Err(DropReason::Forbidden),
            false => Ok(route.leaving((next_hop, mac_of_port(port)), packet, settings)),
        };
        let egress = route.egress(flow.1).filter(|_| settings.feedback == Feedback::Credit);
        egress.into_iter().for_each(|egress| self.limits.on_named(self.rig.now, (port, egress)));
        let (may_be_marked, arrived) = (settings.reloadable.marks, self.rig.now);
        let dscp = fate.as_ref().map_or(0, |frame| ip_of(split(frame).1).dscp());
        let queues =
            vec![egress.map_or(Queue::Class(dscp), |_| Queue::Named(self.ledger.failovers))];
        let (worker, is_bounce, is_early) = (None, false, false);
        Entry {
            flow,
            kind,
            fate,
            may_be_marked,
            arrived,
            joined: arrived,
            port,
            worker,
            egress,
            is_bounce,
            is_early,
            queues,
        }
    }

    /// Delivers as much of `batch` as the pool has room for. Its only feedback is copies of CNPs.
    fn deliver(&mut self, worker: usize, mut batch: Vec<Arriving>) {
        let (pool, before) = (self.rig.cache.pool(), self.rig.cache.available());
        let mut free = before;
        batch.retain(|(frame, _)| {
            free.checked_sub(pool.frames_for(frame.len())).map(|rest| free = rest).is_some()
        });
        let held_frames = pool.frames() - free;
        let (frames, entries): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let entries = Vec::from_iter(entries.into_iter().flatten());
        let cnps = frames.len() - entries.len();
        self.ledger.counts.cnp += cnps as u64;
        // Each other shard gets a copy of each CNP.
        let free = free.saturating_sub(cnps * 5 * (self.settings.shape.workers - 1));
        self.rig.inlet = self.port * self.settings.shape.workers + worker;
        self.rig.receive_batch(frames);
        let dropped = self.drops.try_iter().collect();
        self.ledger.on_arrivals(entries, dropped, (free, held_frames), &self.settings);
    }

    pub(super) fn bounce(&mut self) {
        let (now, mut batch) = (self.rig.now, Vec::new());
        self.out.retain(|(left, _)| now - left.at <= MAX_HOLD);
        for _ in 0..self.random.below(8).min(self.out.len()) {
            let index = self.out.len() - 1 - self.random.below(self.out.len().min(20));
            let (left, Entry { flow, kind, arrived, queues, .. }) = self.out.remove(index);
            let packet = after_a_hop(split(&left.frame).1);
            let mut entry =
                Entry { arrived, queues, is_bounce: true, ..self.entry(flow, kind, &packet) };
            if self.settings.reloadable.remarks
                && ip_of(&packet).dscp() == 26
                && entry.egress.is_none()
            {
                entry.queues.push(Queue::Remarked(self.ledger.failovers));
            }
            let frame = self.routes[flow.0].frame(mac_of_port(self.port), flow.1, &packet);
            batch.push((frame, Some((id_of(&packet).unwrap(), entry))));
        }
        let worker = self.random.below(self.settings.shape.workers);
        self.deliver(worker, batch);
    }
}
