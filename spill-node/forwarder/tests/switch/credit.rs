//! Tests grants and detours against the simplest node that `docs/credit.md` allows.

use crate::rig::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway::units::Time;
use spillway::wire::credit::{Grant, Message, Report};
use spillway::wire::{Encapsulation, Ip};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const HEARTBEAT: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Account {
    epoch: u32,
    limit: u64,
    sent: u64,
    held: VecDeque<Vec<u8>>,
}

struct World {
    rig: Rig,
    /// The nodes' side of each account, keyed by node and queue id.
    accounts: BTreeMap<(usize, u32), Account>,
    /// The PSNs that reached the receiver, for each queue pair.
    delivered: BTreeMap<u32, Vec<u32>>,
    next_psn: BTreeMap<u32, u32>,
    /// Whether the nodes take in messages, and whether their packets reach the switch.
    hears: bool,
    returns: bool,
    is_stalled: bool,
    /// What each node carries, in bits a second.
    capacity: u64,
    /// When each deflected packet came, and to which node.
    intake: Vec<(Time, usize)>,
    report_delay: Duration,
    /// Each report that is on its way: when it arrives, and by which port.
    reports: VecDeque<(Time, usize, Vec<u8>)>,
}

impl World {
    fn new(credit: &str) -> Self {
        let tables = format!(
            "[[class]]\ndscp = 26\ndeflect = true\n[deflect]\nnodes = [\"198.18.2.2\", \"198.18.3.2\"]\ncredit = \"{credit}\""
        );
        let (accounts, delivered, next_psn) = Default::default();
        Self {
            rig: Rig::new(&config("", &tables)),
            accounts,
            delivered,
            next_psn,
            hears: true,
            returns: true,
            is_stalled: false,
            capacity: 100_000_000_000,
            intake: Vec::new(),
            report_delay: Duration::ZERO,
            reports: VecDeque::new(),
        }
    }

    fn send(&mut self, qp: u32, count: u32) {
        let next = self.next_psn.entry(qp).or_default();
        (*next..*next + count).for_each(|psn| self.rig.receive(SENDER, &to_receiver(qp, psn)));
        *next += count;
    }

    fn run(&mut self, slots: u32) {
        for _ in 0..slots {
            self.rig.run_for(SLOT);
            std::mem::take(&mut self.rig.left).iter().for_each(|left| self.take(left));
            while let Some((_, port, report)) = self.reports.pop_front_if(|it| it.0 <= self.rig.now)
            {
                self.rig.receive(port, &report);
            }
            for (&(node, _), account) in self.accounts.iter_mut().filter(|_| !self.is_stalled) {
                while account.sent + PACKET_LEN <= account.limit
                    && let Some(packet) = account.held.pop_front()
                {
                    account.sent += PACKET_LEN;
                    if self.returns {
                        self.rig.receive(node, &packet);
                    }
                }
            }
            let queue = self.rig.queue(RECEIVER);
            assert!(
                queue.queued_bytes + queue.granted_bytes <= 10 * PACKET_LEN,
                "more is promised than there is"
            );
        }
    }

    fn take(&mut self, left: &Left) {
        if let Ok((encap, roce)) = Encapsulation::with_roce(&left.frame) {
            self.intake.extend(encap.tunnel.map(|_| (left.at, left.port)));
            return match encap.tunnel {
                Some(tunnel) => self
                    .accounts
                    .entry((left.port, tunnel.id))
                    .or_default()
                    .held
                    .push_back(left.frame[encap.start..].to_vec()),
                None => self.delivered.entry(roce.qp).or_default().push(roce.psn.get()),
            };
        }
        let message = Ip::parse(0x0800, &left.frame[14..])
            .and_then(|ip| Ok((ip, Message::parse(&ip, &left.frame[14..])?)));
        let (Ok((ip, Message::Grant(grant))), true) = (message, self.hears) else { return };
        let account = self.accounts.entry((left.port, grant.queue)).or_default();
        let sent =
            if account.epoch == grant.epoch { account.sent.max(grant.used) } else { grant.used };
        (account.epoch, account.limit, account.sent) = (grant.epoch, grant.limit, sent);
        if grant.wants_report {
            let (wanted, mut packet) = (sent + account.held.len() as u64 * PACKET_LEN, Vec::new());
            let (Grant { queue, epoch, .. }, spare_bps) = (grant, self.spare_bps(left.port));
            let report = Report { queue, epoch, wanted, sent, is_closed: false, spare_bps };
            Message::Report(report).append(ip.destination, ip.source, &mut packet);
            self.reports.push_back((self.rig.now + self.report_delay, left.port, packet));
        }
    }

    fn spare_bps(&self, node: usize) -> u64 {
        let is_recent = |&&(at, to): &&(Time, usize)| to == node && self.rig.now - at < HEARTBEAT;
        let bits = || 8 * PACKET_LEN * self.intake.iter().filter(is_recent).count() as u64;
        self.capacity.saturating_sub((bits() as f64 / HEARTBEAT.as_secs_f64()) as u64)
    }

    /// Three flows of 20 Mbit/s run for 80 ms, and a higher class takes their port for the last 40.
    /// Returns how many of them arrive whole.
    fn flows_that_survive_a_burst(&mut self) -> usize {
        let mut local = builder(peer(RECEIVER), 9, 0);
        local.traffic_class = 40 << 2;
        let local = packet(local);
        for slot in 0..800 {
            self.send(slot % 4, u32::from(slot % 4 < 3));
            if slot >= 400 {
                self.rig.receive(SENDER, &local);
            }
            self.run(1);
        }
        self.run(400);
        (0..3).filter(|qp| self.delivered[qp] == Vec::from_iter(0..200)).count()
    }

    fn assert_all_delivered_in_order(&self) {
        for (qp, &count) in &self.next_psn {
            assert_eq!(self.delivered[qp], Vec::from_iter(0..count), "flow {qp}");
        }
        assert_eq!((self.rig.status().detours, self.rig.status().detours_timed_out), (0, 0));
    }

    fn deflected(&self) -> u64 {
        self.rig.queue(RECEIVER).deflected
    }
}

#[test]
fn a_busy_flow_stays_on_its_detour_however_long_and_leaves_it_when_it_pauses() {
    let mut world = World::new("pooled");
    world.send(1, 31);
    for _ in 0..5000 {
        world.run(1);
        world.send(1, 1);
    }
    assert_eq!(world.deflected(), 5020, "each once, so nothing bounced");
    world.run(40);
    world.send(1, 5);
    world.run(10);
    assert_eq!(world.deflected(), 5020);
    world.assert_all_delivered_in_order();
}

#[test]
fn a_fan_in_far_beyond_the_buffer_keeps_the_port_busy() {
    for credit in ["pooled", "per-flow"] {
        let mut world = World::new(credit);
        (0..4).for_each(|_| (0..200).for_each(|qp| world.send(qp, 1)));
        world.run(802);
        world.assert_all_delivered_in_order();
    }
}

#[test]
fn a_silent_node_ends_its_detours_and_frees_its_room() {
    let mut world = World::new("pooled");
    world.run(10);
    world.hears = false;
    world.send(1, 31);
    world.run(950);
    assert_eq!((world.rig.status().detours, world.rig.queue(RECEIVER).granted_bytes), (1, 10_000));
    world.run(200);
    world.send(1, 5);
    world.run(10);
    assert_eq!((world.delivered[&1].len(), world.rig.status().detours_timed_out), (16, 1));
    world.hears = true;
    world.run(400);
    assert_eq!(world.delivered[&1].len(), 36, "its reports have brought back what it held");
}

#[test]
fn packets_lost_on_either_leg_leak_neither_room_nor_a_detour() {
    for is_lost_on_the_way_back in [true, false] {
        let mut world = World::new("pooled");
        world.send(1, 41);
        world.returns = !is_lost_on_the_way_back;
        world.run(3);
        world.returns = true;
        world
            .accounts
            .values_mut()
            .filter(|_| !is_lost_on_the_way_back)
            .for_each(|it| it.held.truncate(20));
        world.run(1200);
        let status = world.rig.status();
        assert_eq!((status.detours, status.ports[RECEIVER].queues[PRIORITY].granted_bytes), (0, 0));
        assert!((31..41).contains(&world.delivered[&1].len()));
    }
}

#[test]
fn a_restarted_switch_gets_back_what_the_nodes_hold() {
    let mut world = World::new("pooled");
    world.is_stalled = true;
    (1..=8).for_each(|qp| world.send(qp, 20));
    world.run(20);
    world.rig.restart();
    world.run(1);
    world.is_stalled = false;
    world.run(200);
    world.assert_all_delivered_in_order();
}

#[test]
fn two_nodes_get_only_as_many_detours_as_their_spare_capacity_carries() {
    for (mbps, carried) in [(0, 0), (15, 0), (30, 2), (50, 3)] {
        let mut world = World::new("pooled");
        world.capacity = mbps * 1_000_000;
        assert_eq!(world.flows_that_survive_a_burst(), carried, "at {mbps} Mbit/s");
        let status = world.rig.status();
        assert_eq!(status.refused_for_capacity, world.rig.dropped("buffer_full"));
        assert_eq!(status.to_string().contains("no node had the spare capacity"), carried < 3);
    }
}

#[test]
fn a_node_gets_no_detour_while_its_round_trip_exceeds_three_times_the_queues_drain_time() {
    let mut world = World::new("pooled");
    world.report_delay = 35 * SLOT;
    world.run(300);
    world.send(1, 31);
    assert_eq!((world.deflected(), world.rig.status().refused_for_distance), (0, 20));
    world.report_delay = 25 * SLOT;
    world.run(300);
    world.send(2, 31);
    assert_eq!((world.deflected(), world.rig.status().refused_for_distance), (20, 20));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

    #[test]
    fn bursts_stalls_and_lost_grants_lose_and_reorder_nothing(
        credit in prop::sample::select(&["pooled", "per-flow"][..]),
        steps in prop::collection::vec((0..12u32, 1..25u32, 0..20u32, 0..5u8), 1..40),
    ) {
        let mut world = World::new(credit);
        for (qp, count, slots, fault) in steps {
            (world.hears, world.is_stalled) = (fault != 0, fault == 1);
            world.send(qp, count);
            world.run(slots);
        }
        (world.hears, world.is_stalled) = (true, false);
        world.run(1200);
        world.assert_all_delivered_in_order();
    }
}
