//! Sends an arbitrary series of credit messages to a queue, which must never send more than the
//! grants allow.

#![no_main]

use reinjector::{Arrival, Config, Departure, Egress, Feedback, Holdable, Link, Reinjector};
use spillway::units::{Rate, Time};
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{Address, Ip, Psn, Roce, RoceBuilder, ether_type};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

const HELD: u32 = 16;
const LEN: u64 = 1000;
const NOTHING: Grant = Grant { queue: 0, epoch: 0, limit: 0, used: 0, wants_report: false };

struct Held;

impl Holdable for Held {
    fn wire_len(&self) -> usize {
        LEN as usize
    }

    fn frames(&self) -> usize {
        1
    }
}

thread_local! {
    /// Making a reinjector is slow, so all inputs share one. Each input uses a new switch address,
    /// and so gets a queue of its own.
    static SHARD: RefCell<(Reinjector<Held>, u32)> = {
        let (mut config, rate) = (Config::default(), Rate::from_mbps(400_000));
        (config.feedback, config.grant_timeout, config.max_queues) = (Feedback::Credit, Duration::from_secs(1), 128);
        RefCell::new((Reinjector::new(config, Arc::new(Link::new(rate, rate)), 256), 0))
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    SHARD.with_borrow_mut(|(reinjector, round)| {
        *round += 1;
        let start = Time::ZERO + *round * Duration::from_secs(1);
        play(reinjector, round.to_be_bytes().into(), start, input);
    });
});

fn play(reinjector: &mut Reinjector<Held>, switch: Address, mut now: Time, input: &[u8]) {
    for psn in 0..HELD {
        let packet =
            RoceBuilder::new(switch, switch, 1, Psn::new(psn)).packet(&[0; LEN as usize - 44]);
        let mut arrival =
            Arrival::new(&Roce::parse(ether_type::IPV4, &packet, packet.len()).unwrap(), [0; 4], 0);
        arrival.egress = Some(Egress { switch, queue: 0 });
        assert!(reinjector.hold(now, Held, &arrival, None, 256).is_ok());
    }

    let (mut template, mut allowed, mut sent) = (Vec::new(), 0u64, 0);
    Message::Grant(NOTHING).append(switch, switch, &mut template);
    let ip = Ip::parse(ether_type::IPV4, &template).unwrap();
    for bytes in input.chunks(32).take(64) {
        let Ok(message) = Message::parse(&ip, &[&template[..28], bytes].concat()) else { continue };
        let mut again = Vec::new();
        message.append(switch, switch, &mut again);
        assert_eq!(Message::parse(&ip, &again), Ok(message));
        let Message::Grant(grant) = message else { continue };
        now += Duration::from_millis(10);
        if let Some(report) = reinjector.handle_grant(now, switch, &grant) {
            assert!(report.sent <= report.wanted);
            allowed = allowed.saturating_add(grant.limit.saturating_sub(grant.used));
        }
        reinjector.poll(now, 64, |it| sent += u64::from(matches!(it, Departure::Reinject(..))));
        assert!(sent * LEN <= allowed && sent + reinjector.held() as u64 == u64::from(HELD));
    }
    // This leaves the queue idle, for another input to take.
    reinjector.abandon(now, drop);
    reinjector.handle_grant(now, switch, &NOTHING);
    reinjector.poll(now, 1, drop);
}
