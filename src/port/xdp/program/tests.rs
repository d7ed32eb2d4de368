//! Runs the XDP program under the kernel's test facility, which can put a frame's headers in any
//! buffer.

use super::*;
use crate::host::Verdict;
use crate::wire::{Ethernet, Psn, RoceBuilder, Tunnel, TunnelKind};
use aya::programs::{TestRun, TestRunOptions};

const XDP_DROP: u32 = 1;

fn address(ipv6: bool, last: u8) -> Address {
    if ipv6 { format!("2001:db8::{last}") } else { format!("198.18.0.{last}") }.parse().unwrap()
}

/// Full packets for the node at address 1, for the server, and for a neighbour.
fn frames() -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for (ipv6, to) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
        let (source, destination) = (address(ipv6, 9), address(ipv6, to));
        let packet = RoceBuilder::new(source, destination, 7, Psn::new(0)).packet(&[0; 4096]);
        let inner = Ethernet::new(Default::default(), Default::default(), source.ether_type());
        for outer in [inner, inner.on_vlan(7)] {
            let wrap =
                |&kind| Tunnel { kind, id: 0, source, destination }.wrap(outer, &inner, &packet, 0);
            frames.extend(TunnelKind::ALL.iter().map(wrap).chain([outer.frame(&packet)]));
        }
    }
    frames
}

/// What the program does with `frame` when its first buffer has `linear` bytes.
fn run(program: &mut Program, frame: &[u8], linear: u32) -> Option<u32> {
    // `struct xdp_md`, whose second word is the end of the first buffer.
    let context = [0, linear, 0, 0, 0, 0].map(u32::to_ne_bytes);
    let (data_in, ctx_in) = (Some(frame), Some(context.as_flattened()));
    let outcome = program.xdp().test_run(TestRunOptions { data_in, ctx_in, ..Default::default() });
    outcome.ok().map(|it| it.return_value)
}

#[test]
fn headers_are_found_beyond_a_first_buffer_that_is_short_or_empty() {
    let skip = |why: &str| {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test {why}");
        eprintln!("SKIPPED: this test {why}");
    };
    let mut program = match Program::load(Intake::Deflected, true) {
        Err(Errno::PERM) => return skip("needs root"),
        loaded => loaded.unwrap(),
    };
    let frames = frames();
    if run(&mut program, &frames[0], 20).is_none() {
        return skip("needs a kernel whose test facility can shorten the first buffer");
    }
    // With no source allowed, the program drops the tunnels that are for the node. With no socket,
    // it counts the other frames that are, and passes them.
    let mut host = Host::default();
    host.addresses.extend([false, true].map(|ipv6| (address(ipv6, 1), 0)));
    program.set_host(&host).unwrap();
    for frame in &frames {
        for linear in [0, 1, 14, 20, 34, 40, 60, 128, 511, 512, 3000] {
            let before = program.count(Counter::NoSocket);
            let verdict = match run(&mut program, frame, linear).unwrap() {
                XDP_DROP => Verdict::Refused,
                _ if program.count(Counter::NoSocket) > before => Verdict::Node,
                _ => Verdict::Host,
            };
            assert_eq!(verdict, host.verdict(frame), "{linear}: {:02x?}", &frame[..80]);
        }
    }
    assert_eq!(
        [Counter::Refused, Counter::NoSocket].map(|it| program.count(it)),
        [32 * 11, 4 * 11]
    );
}
