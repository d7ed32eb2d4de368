//! Tests how a real node handles bounces, PFC pauses and CNPs.

use crate::rig::*;
use spillway::wire::{Ip, Opcode, Pause, Psn, RoceBuilder, TunnelKind};
use std::time::{Duration, Instant};

/// The reinjector's own tests put bounds on the time and the bounces, in virtual time. This test
/// only prints both.
#[test]
fn a_destination_blocked_for_300_ms_gets_every_packet_once_while_another_flows() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--io", io, "--max-hold", "60s"]);
        let (blocked, free) = (flow(1, 2000, 1024), flow(2, 2000, 1024));
        let (mut to_blocked, mut to_free, mut bounces) = (Vec::new(), Vec::new(), 0);
        let mut unsent = blocked.iter().zip(&free);
        let start = Instant::now();
        let mut block_ends = start;
        while to_blocked.len() < 2000 {
            assert!(start.elapsed() < TIMEOUT, "{}", status(&node));
            let wait = unsent.next().map_or(QUIET_TIME, |pair| {
                [pair.0, pair.1].iter().for_each(|packet| cable.send(&cable.plain(packet)));
                Duration::ZERO
            });
            let Some((roce, mut packet)) = cable.next(wait) else { continue };
            // The block lasts until the free flow has arrived, so the test can finish only if the
            // block does not hold up that flow.
            let is_blocked = to_free.len() < 2000
                || bounces == 0
                || start.elapsed() < Duration::from_millis(300);
            if roce.ip.destination == host(false, 2) {
                to_free.push(packet);
            } else if is_blocked {
                Ip { ttl: roce.ip.ttl - 1, ..roce.ip }.update(&mut packet);
                cable.send(&cable.tunnelled(TunnelKind::Gre, 0, false, &packet));
                (bounces, block_ends) = (bounces + 1, Instant::now());
            } else {
                to_blocked.push(packet);
            }
        }
        println!(
            "{io}: {bounces} bounces; done {:?} after a block of {:?}",
            block_ends.elapsed(),
            block_ends - start
        );
        cable.expect(0);
        to_blocked.sort_by_key(|packet| blocked.iter().position(|sent| sent == packet));
        assert!(to_blocked == blocked && to_free == free, "each arrives once, with its first TTL");
        let status = settle(&node);
        assert_eq!((status.bounced, status.received), (bounces, 4000 + bounces));
    }
}

#[test]
fn pauses_and_cnps_are_counted_and_never_reinjected() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let mut cnp = RoceBuilder::new(host(false, 1), host(false, 200), 7, Psn::new(0));
    cnp.opcode = Opcode::CNP;
    let cnp = cnp.packet(&[0; 16]);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--io", io]);
        cable.send(&Pause { quanta: [Some(u16::MAX); 8] }.frame(cable.pair.switch.mac));
        cable.send(&cable.plain(&cnp));
        cable.send(&cable.tunnelled(TunnelKind::Erspan2, 1, false, &cnp));
        cable.deflect(&node, &flow(1, 10, 64), 10);
        cable.expect(10);
        let status = settle(&node);
        assert_eq!((status.feedback["pfc"], status.feedback["cnp"], status.received), (1, 2, 10));
    }
}
