//! Any series of credit messages, to a queue that must never send more than one of them allows.

#![no_main]

use reinjector::{Arrival, Config, Departure, Egress, Feedback, Link, Load, Reinjector};
use spillway::units::{Rate, Time};
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{Address, Draft, Ip, Psn, Roce, ether_type};
use std::sync::Arc;
use std::time::Duration;

const HELD: u32 = 16;
const LEN: u64 = 1000;

struct Held;

impl Load for Held {
    fn wire_len(&self) -> usize {
        LEN as usize
    }

    fn frames(&self) -> usize {
        1
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (switch, rate): (Address, _) = ([198, 18, 3, 254].into(), Rate::from_mbps(400_000));
    let mut config = Config::default();
    (config.feedback, config.max_queues, config.grant_timeout) =
        (Feedback::Credit, 4, Duration::from_secs(1));
    let (mut reinjector, mut now) =
        (Reinjector::new(config, Arc::new(Link::new(rate, rate)), 256), Time::ZERO);
    for psn in 0..HELD {
        let packet = Draft::new(switch, switch, 1, Psn::new(psn)).packet(&[0; LEN as usize - 44]);
        let mut arrival =
            Arrival::new(&Roce::parse(ether_type::IPV4, &packet, packet.len()).unwrap(), [0; 4], 0);
        arrival.egress = Some(Egress { switch, queue: 0 });
        assert!(reinjector.hold(now, Held, &arrival, None, 256).is_ok());
    }

    let (mut template, mut allowed, mut sent) = (Vec::new(), 0u64, 0);
    Message::Grant(Grant { queue: 0, epoch: 0, limit: 0, used: 0, wants_report: false }).append(
        switch,
        switch,
        &mut template,
    );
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
});
