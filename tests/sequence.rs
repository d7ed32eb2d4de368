//! Tests the rules that find a flow's gaps and its sender's resends.

use spillway::wire::sequence::{Place, Recovery, Resends, Sequence, Step};
use spillway::wire::{Opcode, Psn, Roce, RoceBuilder, ether_type};
use std::time::Duration;

const LEN: u64 = 1000;
const PAUSE: Duration = Duration::from_millis(1);
/// Each flow is played from these PSNs, so that it wraps at every place in turn, and not at all.
const STARTS: std::ops::RangeInclusive<u32> = 0xff_fff0..=0x100_0000;

fn request(psn: u32) -> Place {
    Place::of_request(Psn::new(psn))
}

/// The place of a packet whose RETH, if it has one, asks for `len` bytes. Only `kept` bytes are at hand.
fn place(opcode: u8, psn: u32, len: u32, kept: usize) -> Place {
    let [from, to] = [[198, 18, 0, 1], [198, 18, 0, 2]].map(Into::into);
    let builder =
        RoceBuilder { opcode: Opcode(opcode), ..RoceBuilder::new(from, to, 1, Psn::new(psn)) };
    let packet = builder.packet(&[&[0; 12][..], &len.to_be_bytes()].concat());
    let roce = Roce::parse(ether_type::IPV4, &packet, packet.len()).unwrap();
    Place::of(&roce, &packet[..kept.min(packet.len())])
}

fn read(psn: u32, len: u32) -> Place {
    place(Opcode::READ_REQUEST.0, psn, len, usize::MAX)
}

fn steps<const N: usize>(first: Place, later: [Place; N]) -> [Step; N] {
    let mut sequence = Sequence::new(first);
    later.map(|place| sequence.follow(place))
}

/// Checks the go-backs for losses before and after this point, and the packets resent, that a flow of
/// requests with these `psns` proves.
#[track_caller]
fn assert_resends(psns: &[u32], (lost_before, lost_after, packets): (u32, u32, u32)) {
    for start in STARTS {
        let (mut sequence, mut recovery) =
            (Sequence::new(request(start + psns[0])), Recovery::default());
        let mut total = Resends::default();
        for place in psns[1..].iter().map(|psn| request(start + psn)) {
            match sequence.follow(place) {
                Step::Next => {}
                Step::Gap(skipped) => recovery.on_gap(skipped, place.psn),
                Step::Old => {
                    let proved = recovery.on_old(sequence, place.psn, LEN, PAUSE);
                    total.lost_before += proved.lost_before;
                    total.lost_after += proved.lost_after;
                    total.packets += proved.packets;
                    total.bytes += proved.bytes;
                    total.time += proved.time;
                }
            }
        }
        let (bytes, time) = (LEN * u64::from(packets), PAUSE * packets);
        assert_eq!(
            total,
            Resends { lost_before, lost_after, packets, bytes, time },
            "from {start:x}"
        );
    }
}

#[test]
fn a_gap_counts_the_missing_psns_and_an_old_packet_moves_nothing_even_across_the_wrap() {
    use Step::{Gap, Next, Old};
    for start in STARTS {
        let later = [1, 5, 3, 5, 6, 8].map(|psn| request(start + psn));
        assert_eq!(steps(request(start), later), [Next, Gap(3), Old, Old, Next, Gap(1)]);
    }
}

#[test]
fn a_psn_is_new_up_to_half_of_the_psn_space_ahead() {
    assert_eq!(steps(request(0), [request(0x7f_ffff)]), [Step::Gap(0x7f_fffe)]);
    assert_eq!(steps(request(0), [request(0x80_0001)]), [Step::Old]);
}

#[test]
fn a_read_may_use_a_psn_for_each_256_bytes_and_at_least_one() {
    for (len, span) in [(0, 1), (256, 1), (257, 2), (65_536, 256)] {
        let after = |psn: u32| steps(read(0xff_fffe, len), [request(0xff_fffe + psn)])[0];
        assert_eq!([1, span, span + 2].map(after), [Step::Next, Step::Next, Step::Gap(2)], "{len}");
    }
    assert_eq!(steps(read(0, 4096), [request(4), request(6)]), [Step::Next, Step::Gap(1)]);
}

#[test]
fn no_gap_follows_a_read_whose_length_was_not_captured() {
    let cut = place(Opcode::READ_REQUEST.0, 0, 256, 44);
    assert_eq!(steps(cut, [request(1_000_000)]), [Step::Next]);
}

#[test]
fn responses_may_skip_psns_except_within_the_response_to_one_read() {
    let [first, middle, last, only] =
        [0x0d, 0x0e, 0x0f, 0x10].map(|it| move |psn| place(it, psn, 0, 99));
    let later = [first(10), middle(11), middle(13), last(16), only(30)];
    assert_eq!(
        steps(only(0), later),
        [Step::Next, Step::Next, Step::Gap(1), Step::Gap(2), Step::Next]
    );
}

#[test]
fn late_packets_that_fill_gaps_are_no_resends() {
    assert_resends(&[0, 2, 1, 3], (0, 0, 0));
    assert_resends(&[0, 4, 3, 1, 2, 5, 7, 8, 6, 9], (0, 0, 0));
}

#[test]
fn going_back_to_a_gap_shows_a_loss_before_this_point() {
    assert_resends(&[0, 1, 3, 4, 2, 3, 4, 5], (1, 0, 3));
    assert_resends(&[0, 3, 5, 1, 2, 3, 4, 5, 6], (1, 0, 5));
}

#[test]
fn going_back_with_no_gap_shows_a_loss_after_this_point() {
    assert_resends(&[0, 1, 2, 3, 1, 2, 3, 4], (0, 1, 3));
    assert_resends(&[0, 1, 1], (0, 1, 1));
}

#[test]
fn each_go_back_counts_even_within_a_resend() {
    assert_resends(&[0, 1, 2, 3, 1, 2, 1, 2, 3], (0, 2, 5));
    assert_resends(&[0, 2, 3, 1, 2, 3, 1, 2, 3], (1, 1, 6));
}

#[test]
fn a_gap_that_has_been_filled_or_passed_does_not_explain_a_later_go_back() {
    assert_resends(&[0, 2, 1, 3, 1, 2, 3], (0, 1, 3));
    assert_resends(&[0, 2, 3, 4, 3, 4], (0, 1, 2));
}

#[test]
fn a_late_packet_is_not_counted_with_a_resend_that_comes_after_new_packets() {
    assert_resends(&[0, 2, 1, 3, 4, 4], (0, 1, 1));
}

#[test]
fn a_reused_queue_pair_is_told_from_a_resend_by_its_pause_and_its_distance() {
    const NEAR: i32 = 1 << 16;
    for (millis, ahead, used, has_ended) in [
        (999, NEAR + 1, 0, false),
        (1000, NEAR + 1, 0, true),
        (60_000, NEAR, 0, false),
        (999, -NEAR - 1, 0, false),
        (1000, -NEAR - 1, 0, true),
        (1000, -NEAR - 1, 1, false),
        (29_999, -5, 0, false),
        (30_000, -5, 0, true),
        (30_000, 0, 0, true),
        (0, -(1 << 21), u32::MAX, false),
        (0, -(1 << 21) - 1, u32::MAX, true),
    ] {
        let found = Sequence::new(request(7)).has_ended(Duration::from_millis(millis), ahead, used);
        assert_eq!(found, has_ended, "{ahead} ahead after {millis} ms, with {used} used");
    }
}

#[test]
fn the_psns_of_a_long_read_do_not_end_its_connection() {
    let has_ended =
        |ahead| Sequence::new(read(0, 1 << 26)).has_ended(Duration::from_secs(5), ahead, 0);
    assert_eq!([1 << 18, (1 << 18) + 1].map(has_ended), [false, true]);
}
