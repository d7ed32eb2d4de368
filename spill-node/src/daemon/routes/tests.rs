use super::SAMPLE_EVERY;
use super::policy::{Limits, Policy, Reason};
use super::sample::{Packets, Reading, Sample, Sampler};
use crate::daemon::worker::PrefixLoad;
use reinjector::{Counters, DropReason};
use spillway::units::{Rate, Time};
use std::time::Duration;

const GBIT: f64 = 1e9;
const CAPACITY: Rate = Rate::from_mbps(100_000);
const RETRY: Duration = Duration::from_secs(300);
const LIMITS: Limits = Limits { max_hold: Duration::from_secs(1), retry: RETRY };

/// A node with a port of 100 Gbit/s. It serves one host for each rate, in Gbit/s, given to `new`.
struct Rig {
    policy: Policy,
    now: Time,
}

impl Rig {
    fn new(rates: &[Option<u64>]) -> Self {
        let prefix = |host| format!("198.18.2.{host}/32").parse().unwrap();
        let stated = rates.iter().map(|rate| rate.map(|it| Rate::from_mbps(1000 * it)));
        let prefixes = Vec::from_iter((1..).map(prefix).zip(stated));
        let mut rig = Self { policy: Policy::new(&prefixes), now: Time::ZERO };
        rig.wait(Duration::ZERO);
        rig
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.policy.admit(self.now, CAPACITY);
    }

    /// Takes `count` samples in which each prefix is offered this many Gbit/s.
    fn offer(&mut self, count: usize, gbits: &[f64], mut change: impl FnMut(&mut Sample)) {
        let seconds = SAMPLE_EVERY.as_secs_f64();
        let load = |gbits: &f64| PrefixLoad {
            offered: (gbits * GBIT * seconds / 8.0) as u64,
            queues: (*gbits > 0.0).into(),
            ..PrefixLoad::default()
        };
        for _ in 0..count {
            let mut sample = Sample {
                seconds,
                loads: gbits.iter().map(load).collect(),
                port_use: gbits.iter().sum::<f64>() * GBIT / CAPACITY.bps() as f64,
                packets: Packets { received: 10_000, ..Packets::default() },
                is_pool_nearly_full: false,
            };
            change(&mut sample);
            self.policy.on_sample(self.now, &sample, &LIMITS);
            self.wait(SAMPLE_EVERY);
        }
    }

    fn reasons(&self) -> Vec<Option<Reason>> {
        self.policy.reasons().collect()
    }

    fn served(&self) -> usize {
        self.reasons().iter().filter(|reason| reason.is_none()).count()
    }
}

/// Makes these hosts the first prefix's only ones with traffic, and silent.
fn silence(sample: &mut Sample, hosts: u128) {
    let load = &mut sample.loads[0];
    (load.hosts, load.silent_hosts, load.silent_queues) = (hosts, hosts, load.queues);
}

fn rig_with_a_network() -> Rig {
    Rig { policy: Policy::new(&[("198.18.2.0/24".parse().unwrap(), None)]), now: Time::ZERO }
}

#[test]
fn a_network_is_withdrawn_for_silence_only_once_most_of_its_hosts_are_silent() {
    let mut rig = rig_with_a_network();
    rig.offer(1, &[1.0], |it| it.loads[0].hosts = 0b1111);
    for crashed in [0b1, 0b11] {
        rig.offer(100, &[1.0], |it| silence(it, crashed));
        assert_eq!(rig.served(), 1);
    }
    rig.offer(3, &[1.0], |it| silence(it, 0b111));
    rig.wait(RETRY - 2 * SAMPLE_EVERY);
    assert_eq!(rig.reasons(), [Some(Reason::Silent)]);
}

#[test]
fn an_absent_host_that_is_the_first_to_get_traffic_withdraws_its_network_only_briefly() {
    let mut rig = rig_with_a_network();
    rig.offer(3, &[1.0], |it| silence(it, 0b1));
    assert_eq!(rig.served(), 0);
    rig.wait(Duration::from_secs(10));
    assert_eq!(rig.served(), 1);
}

#[test]
fn refused_and_unusable_packets_are_no_overload_but_failed_sends_are() {
    for (reason, served) in
        [(DropReason::Forbidden, 1), (DropReason::Truncated, 1), (DropReason::SendFailed, 0)]
    {
        let (mut rig, mut counters) = (rig_with_a_network(), Counters::default());
        let mut sampler = Sampler::new(rig.now);
        for _ in 0..10 {
            rig.wait(SAMPLE_EVERY);
            counters.received += 100;
            counters.dropped[reason as usize] += 100;
            let (loads, ports) = (vec![PrefixLoad::default()], vec![(counters.clone(), CAPACITY)]);
            let reading = Reading { loads, ports, missed: 0, is_pool_nearly_full: false };
            rig.policy.on_sample(rig.now, &sampler.take(rig.now, reading), &LIMITS);
        }
        assert_eq!(rig.served(), served, "{reason:?}");
    }
}

#[test]
fn stated_rates_are_fitted_in_order_and_follow_the_capacity() {
    let mut rig = Rig::new(&[Some(60), Some(40), None, Some(30)]);
    assert_eq!(rig.reasons(), [None, Some(Reason::NoRoom(Rate::from_mbps(30_000))), None, None]);
    rig.policy.admit(rig.now, Rate::from_mbps(200_000));
    assert_eq!(rig.served(), 4);
}

#[test]
fn a_burst_or_a_stall_withdraws_no_prefix() {
    let mut rig = Rig::new(&[None; 2]);
    for _ in 0..10 {
        rig.offer(2, &[100.0; 2], |it| it.packets.missed = 5000);
        rig.offer(120, &[45.0; 2], |_| {});
    }
    assert_eq!(rig.served(), 2);
}

#[test]
fn a_few_lost_frames_on_an_idle_link_withdraw_no_prefix() {
    let mut rig = Rig::new(&[None; 2]);
    rig.offer(500, &[0.0; 2], |it| it.packets = Packets { missed: 9, ..Packets::default() });
    assert_eq!(rig.served(), 2);
}

#[test]
fn a_link_that_is_full_in_every_burst_is_overloaded_although_it_has_pauses() {
    let mut rig = Rig::new(&[None; 8]);
    for _ in 0..10 {
        assert_eq!(rig.served(), 8);
        rig.offer(2, &[12.2; 8], |_| {});
        rig.offer(4, &[0.0; 8], |_| {});
    }
    assert_eq!(rig.served(), 4);
}

#[test]
fn losses_that_a_driver_reports_only_every_two_seconds_are_overload() {
    let mut rig = Rig::new(&[None; 8]);
    for _ in 0..3 {
        rig.offer(39, &[2.0; 8], |_| {});
        assert_eq!(rig.served(), 8);
        rig.offer(1, &[2.0; 8], |it| it.packets.missed = 40 * it.packets.received);
    }
    assert_eq!(rig.reasons()[2..4], [None, Some(Reason::Loss)]);
}

#[test]
fn overload_withdraws_the_last_busy_prefixes_and_no_more_even_if_routing_is_slow() {
    let mut rig = Rig::new(&[None; 5]);
    rig.offer(30, &[35.0, 35.0, 65.0, 65.0, 0.0], |_| {});
    let gone = Some(Reason::Overload);
    assert_eq!(rig.reasons(), [None, None, gone, gone, None]);
}

#[test]
fn a_full_link_hides_the_demand_so_the_node_keeps_half() {
    let mut rig = Rig::new(&[None; 8]);
    rig.offer(3, &[12.2; 8], |_| {});
    assert_eq!(rig.served(), 4);
}

#[test]
fn a_node_that_loses_packets_keeps_only_the_prefixes_that_it_can_carry() {
    let mut rig = Rig::new(&[None; 8]);
    rig.offer(3, &[2.0; 8], |it| it.packets.missed = it.packets.received);
    assert_eq!(rig.reasons()[2..4], [None, Some(Reason::Loss)]);
    rig.offer(3, &[0.0; 8], |it| it.packets.refused = it.packets.received);
    assert_eq!(rig.served(), 0);
}

#[test]
fn the_hold_down_doubles_on_each_failure_and_resets_after_a_long_calm() {
    let mut rig = Rig::new(&[None]);
    for (calm, away) in [(0, 1), (0, 2), (1, 4), (16, 1)] {
        rig.wait(calm * RETRY);
        rig.offer(3, &[200.0], |_| {});
        rig.wait(away * RETRY - 2 * SAMPLE_EVERY);
        assert_eq!(rig.served(), 0);
        rig.wait(SAMPLE_EVERY);
        assert_eq!(rig.served(), 1);
    }
}

#[test]
fn a_fault_of_one_prefix_withdraws_only_that_prefix() {
    const SLOW: Rate = Rate::from_mbps(39_000);
    type Fault = fn(&mut Sample, u64);
    let faults: [(Fault, Reason); 5] = [
        (|it, _| silence(it, 0b1), Reason::Silent),
        (|it, _| it.loads[0].window_rate = Some(SLOW), Reason::SmallWindow),
        (
            |it, step| {
                (it.loads[0].held_by_window, it.loads[0].window_rate) = (step, Some(CAPACITY))
            },
            Reason::SmallWindow,
        ),
        (|it, _| it.loads[0].longest_wait = Duration::from_millis(750), Reason::LongWait),
        (|it, _| (it.loads[0].held, it.is_pool_nearly_full) = (1, true), Reason::PoolFull),
    ];
    for (fault, reason) in faults {
        let (mut rig, mut steps) = (Rig::new(&[Some(40); 2]), 1..);
        rig.offer(9, &[10.0; 2], |it| fault(it, steps.next().unwrap()));
        assert_eq!(rig.reasons(), [Some(reason), None]);
    }
}

#[test]
fn holding_a_backlog_and_catching_up_are_no_faults() {
    let (mut rig, mut backlog) = (Rig::new(&[Some(40)]), 1 << 30);
    rig.offer(12, &[40.0], |it| {
        (it.loads[0].held, it.loads[0].longest_wait) = (backlog, Duration::from_millis(600));
    });
    rig.offer(12, &[40.0], |it| {
        backlog /= 2;
        (it.loads[0].held_by_window, it.loads[0].window_rate) = (backlog, Some(CAPACITY));
    });
    assert_eq!(rig.served(), 1);
}
