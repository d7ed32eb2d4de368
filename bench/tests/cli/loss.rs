//! Tests how `inspect` tells resends from duplicates, reordering and new connections, and what it
//! says that they cost.

use crate::*;
use spillway::trace::Block;
use spillway::wire::{Address, Ethernet, Mac, Opcode, Psn, RoceBuilder};
use std::io::Write;

/// A packet's microsecond, its interface, its opcode and its PSN.
type Seen = (u64, u32, u8, u32);

const WRITE: u8 = 0x07;
const NAK: u8 = 0x11;
const CNP: u8 = 0x81;
const KEYS: [&str; 5] = ["duplicates", "psn_gaps", "resends", "go_backs", "naks"];

/// Inspects the packets as tagged IPv6 in pcapng. Each has 100 bytes.
fn summary(packets: &[Seen]) -> Json {
    let mut file = NamedTempFile::new().unwrap();
    let start = [Block::Section(""), Block::Interface("a"), Block::Interface("b")];
    file.write_all(&start.map(Block::encode).concat()).unwrap();
    let [from, to]: [Address; 2] = ["2001:db8::1", "2001:db8::2"].map(|it| it.parse().unwrap());
    for &(micros, interface, opcode, psn) in packets {
        let mut builder = RoceBuilder::new(from, to, 7, Psn::new(psn));
        builder.opcode = Opcode(opcode);
        let header = Ethernet::new(Mac([2; 6]), Mac([4; 6]), to.ether_type()).on_vlan(30);
        let (data, time) =
            (&header.frame(&builder.packet(&[0x60; 36])), Duration::from_micros(micros));
        let block = Block::Packet {
            interface,
            time,
            data,
            wire_len: data.len(),
            is_outbound: None,
            comment: "",
        };
        file.write_all(&block.encode()).unwrap();
    }
    json(&bench(&["inspect", "--json", file.path().to_str().unwrap()]))
}

/// WRITEs with these PSNs, 10 µs apart on one interface.
fn writes(psns: &[u32]) -> Vec<Seen> {
    (0..).step_by(10).zip(psns).map(|(micros, psn)| (micros, 0, WRITE, *psn)).collect()
}

fn cost(summary: &Json) -> [u64; 3] {
    let micros = (summary["time_lost_s"].figure() * 1e6).round() as u64;
    [summary["go_backs"].count(), summary["resent_bytes"].count(), micros]
}

#[test]
fn a_go_back_costs_the_same_before_and_after_the_loss_and_reordering_costs_nothing() {
    for (psns, expected) in [
        (&[1, 2, 3, 4, 5, 3, 4, 5, 6][..], [1, 300, 30]),
        (&[1, 2, 4, 5, 3, 4, 5, 6], [1, 300, 30]),
        (&[1, 2, 3, 4, 2, 3, 2, 3, 4, 5, 6, 5, 6], [3, 700, 70]),
        (&[1, 2, 3, 4, 2, 5], [1, 100, 10]),
        (&[1, 100, 101, 102, 101, 103], [1, 100, 10]),
        (&[1, 4, 3, 2, 5, 7, 6, 8], [0, 0, 0]),
        (&[0xff_fffe, 0xff_ffff, 0, 0xff_ffff, 0, 1], [1, 200, 20]),
    ] {
        assert_eq!(cost(&summary(&writes(psns))), expected, "{psns:?}");
    }
}

#[test]
fn a_timeout_counts_as_time_lost_and_an_idle_time_does_not() {
    let packets = [(0, 1), (10, 2), (17_000_010, 2), (90_000_000, 3)];
    let summary = summary(&packets.map(|(micros, psn)| (micros, 0, WRITE, psn)));
    assert_eq!((cost(&summary), summary["flows"].list().len()), ([1, 100, 17_000_000], 1));
}

#[test]
fn a_second_interface_adds_only_duplicates_however_far_it_lags() {
    let mut first = writes(&[1, 2, 3, 4, 2, 3, 4, 5]);
    first.extend([(35, 0, NAK, 2), (36, 0, CNP, 0), (37, 0, CNP, 0)]);
    for lag in [1, 25, 200_000] {
        // The first packet with PSN 2 is lost between the two.
        let second = first.iter().filter(|it| it.0 != 10).map(|it| (it.0 + lag, 1, it.2, it.3));
        let mut both = Vec::from_iter(first.iter().copied().chain(second));
        both.sort();
        let summary = summary(&both);
        assert_eq!(
            (counts(&summary, KEYS), summary["cnps"].count()),
            ([10, 0, 3, 1, 1], 2),
            "{lag}"
        );
        assert_eq!(cost(&summary), [1, 300, 30]);
    }
}

#[test]
fn a_sender_that_times_out_and_goes_back_over_another_path_has_resent() {
    let mut packets = writes(&[1, 2, 3, 4]);
    packets.extend(writes(&[3, 4, 5]).iter().map(|it| (it.0 + 70_030, 1, it.2, it.3)));
    let summary = summary(&packets);
    assert_eq!((counts(&summary, KEYS), cost(&summary)), ([0, 0, 2, 1, 0], [1, 200, 70_010]));
}

#[test]
fn copies_that_nothing_distinguishes_are_found_by_their_pattern() {
    for (psns, expected) in [
        (&[1, 1, 2, 2, 3, 3][..], [3, 0, 0, 0, 0]),
        (&[1, 1, 2, 2, 3, 3, 4, 5, 4, 6, 5, 6], [6, 0, 0, 0, 0]),
        (&[1, 1, 2, 2, 3, 4, 4, 3, 3, 4, 4, 5, 5], [6, 0, 2, 1, 0]),
        (&[1, 1, 2, 3, 4, 5, 3, 4, 5], [1, 0, 3, 1, 0]),
    ] {
        assert_eq!(counts(&summary(&writes(psns)), KEYS), expected, "{psns:?}");
    }
}

#[test]
fn copies_that_always_lag_are_no_resends_and_hide_no_earlier_ones() {
    let both = |psn: u32| [psn].into_iter().chain(psn.checked_sub(20));
    let from_the_start = summary(&writes(&Vec::from_iter((0..520).flat_map(both))));
    assert_eq!(counts(&from_the_start, KEYS), [500, 0, 0, 0, 0]);
    assert_eq!(cost(&from_the_start), [0, 0, 0]);

    let psns = (0..100).chain(90..200).chain((200..700).flat_map(both));
    let after_a_loss = summary(&writes(&Vec::from_iter(psns)));
    assert_eq!(counts(&after_a_loss, KEYS), [500, 0, 10, 1, 0]);
    assert_eq!(cost(&after_a_loss), [1, 1000, 100]);
}

#[test]
fn a_queue_pair_number_that_is_used_again_starts_a_new_flow() {
    for opcode in [WRITE, NAK] {
        for (seconds, psn, flows) in
            [(2, 0x70_0000, 2), (2, 0xa0_0000, 2), (0, 0xa0_0000, 2), (60, 0, 2), (60, 2, 1)]
        {
            let again = seconds * 1_000_000 + 20;
            let packets = [(0, 0), (10, 1), (again, psn), (again + 10, psn + 1)];
            let summary = summary(&packets.map(|(micros, psn)| (micros, 0, opcode, psn)));
            assert_eq!(summary["flows"].list().len(), flows, "{psn:#x} after {seconds} s");
            assert_eq!(counts(&summary, ["psn_gaps", "resends"]), [0, 0]);
        }
    }
}
