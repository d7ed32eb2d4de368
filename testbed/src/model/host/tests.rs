//! Tests two hosts in virtual time, on a cable that may lose or change packets.

use super::*;
use crate::model::scenario::ReceiverKind::{self, GoBackN, SelectiveRepeat};
use spillway::wire::Mac;
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(5);
const GAP_DELAY: Duration = Duration::from_millis(30);
const ACK_TIMEOUT: Duration = Duration::from_millis(100);
/// 300 packets, the last of them short and odd. Each takes a third of a millisecond.
const SIZE: u64 = 299 * 4096 + 5;

struct Outcome {
    sender: Sender,
    receiver: Receiver,
    corrupt: u64,
}

/// Runs one transfer. `cable` is called with each data packet and the number sent before it, and
/// returns whether the packet arrives.
fn transfer(
    receiver: ReceiverKind,
    mut cable: impl FnMut(u32, &mut Roce, &mut [u8]) -> bool,
) -> Outcome {
    let (source, destination) = ([198, 18, 1, 2].into(), [198, 18, 2, 2].into());
    let connection = Connection {
        receiver,
        ack_timeout: ACK_TIMEOUT,
        gap_delay: GAP_DELAY,
        dcqcn: Some(Duration::from_micros(1100)),
        ..Connection::new(source, destination, 9, SIZE)
    };
    let rate = Rate::from_mbps(100);
    let mut hosts = [(); 2]
        .map(|()| Host::new(Ethernet::new(Mac([2; 6]), Mac([4; 6]), ether_type::IPV4), rate));
    let sender = hosts[0].add_sender(connection, rate);
    hosts[0].post(sender, Time::ZERO);
    hosts[1].add_receiver(connection);

    let (mut now, mut under_way, mut frame, mut count) =
        (Time::ZERO, VecDeque::<(Time, usize, Vec<u8>)>::new(), Vec::new(), 0);
    while !hosts[0].is_over() {
        now = hosts
            .iter()
            .map(Host::next_deadline)
            .chain(under_way.front().map(|it| it.0))
            .min()
            .unwrap()
            .max(now);
        while let Some((_, to, frame)) = under_way.pop_front_if(|it| it.0 <= now) {
            hosts[to].handle_frame(now, &frame, frame.len());
        }
        for (from, host) in hosts.iter_mut().enumerate() {
            host.advance(now);
            while host.poll_transmit(now, &mut frame).is_some() {
                let (_, mut roce) = Encapsulation::with_roce(&frame).unwrap();
                count += u32::from(from == 0);
                if from == 1 || cable(count - 1, &mut roce, &mut frame[14..]) {
                    under_way.push_back((now + DELAY, 1 - from, frame.clone()));
                }
            }
        }
    }
    let [mut a, mut b] = hosts;
    Outcome { sender: a.senders.remove(0), receiver: b.receivers.remove(0), corrupt: b.corrupt }
}

impl Outcome {
    /// Returns the packets resent, the timeouts, and the milliseconds taken. Asserts that every
    /// byte was delivered once.
    fn figures(&self) -> (u64, u64, u128) {
        assert_eq!(self.receiver.deliveries.iter().map(|it| it.1).sum::<u64>(), SIZE);
        (
            self.sender.retransmitted,
            self.sender.timeouts,
            self.sender.completion_time().unwrap().as_millis(),
        )
    }
}

#[test]
fn a_clean_transfer_takes_its_bytes_at_line_rate_and_a_round_trip() {
    for receiver in [GoBackN, SelectiveRepeat] {
        let outcome = transfer(receiver, |_, _, _| true);
        assert_eq!((outcome.figures(), outcome.receiver.out_of_order), ((0, 0, 109), 0));
    }
}

#[test]
fn go_back_n_resends_a_round_trip_of_packets_for_one_loss() {
    let outcome = transfer(GoBackN, |count, _, _| count != 100);
    assert_eq!((outcome.figures(), outcome.receiver.out_of_order), ((32, 0, 120), 31));
}

#[test]
fn an_out_of_order_receiver_asks_only_for_its_gaps_and_only_after_its_delay() {
    let mut first_resend = None;
    let mut highest = None;
    let outcome = transfer(SelectiveRepeat, |count, roce, _| {
        if highest.replace(roce.psn).is_some_and(|last| roce.psn.since(last) < 0) {
            first_resend.get_or_insert(count);
        }
        !matches!(count, 100..103 | 110)
    });
    assert_eq!(outcome.figures(), (4, 0, 110));
    assert_eq!(first_resend, Some(103 + 121), "the delay and a round trip later");
}

#[test]
fn a_lost_tail_takes_a_timeout_and_a_dead_path_ends_the_connection() {
    assert_eq!(transfer(GoBackN, |count, _, _| count != 299).figures(), (4, 1, 219));
    let dead = transfer(GoBackN, |_, _, _| false).sender;
    assert_eq!((dead.completion_time(), dead.timeouts), (None, 8));
}

#[test]
fn a_changed_payload_is_caught_even_under_a_good_icrc() {
    let outcome = transfer(GoBackN, |count, roce, packet| {
        if count == 7 {
            packet[2000] ^= 1;
            let mut frame =
                Ethernet::new(Mac::default(), Mac::default(), ether_type::IPV4).frame(packet);
            spillway::wire::reseal(&Encapsulation::with_roce(&frame).unwrap().0, roce, &mut frame);
            packet.copy_from_slice(&frame[14..]);
        }
        true
    });
    assert_eq!((outcome.corrupt, outcome.figures().1), (1, 0));
}

#[test]
fn ecn_marks_slow_the_sender_and_it_recovers() {
    let time_with_marks = |marks: std::ops::Range<u32>| {
        let mark = |count, roce: &mut Roce, packet: &mut [u8]| {
            if marks.contains(&count) && roce.ip.mark() {
                roce.ip.update(packet);
            }
            true
        };
        transfer(GoBackN, mark).figures().2
    };
    assert!((110..113).contains(&time_with_marks(10..11)), "one cut, and a fast recovery");
    assert!(time_with_marks(10..30) > 140);
}

const ECHO_DELAY: Duration = Duration::from_micros(30);
const ECHO_JITTER: Duration = Duration::from_micros(70);

/// Sends a host `count` pings with DSCP 26 and an ECN mark, one every `gap`. If `priority` is
/// given, the host sends ten data packets in it meanwhile. Returns each reply with its delay.
fn ping(count: u8, gap: Duration, priority: Option<usize>) -> Vec<(Duration, Vec<u8>)> {
    let (node, own) = ([198, 18, 1, 2].into(), [198, 18, 2, 2].into());
    let header = Ethernet::new(Mac([2; 6]), Mac([4; 6]), ether_type::IPV4);
    let rate = Rate::from_mbps(100);
    let mut host = Host::new(header, rate);
    host.responder = Some(Responder::new(ECHO_DELAY, ECHO_JITTER, 1, [3; 64]));
    if let Some(priority) = priority {
        let connection = Connection { priority, ..Connection::new(own, node, 9, 10 * 4096) };
        let sender = host.add_sender(connection, rate);
        host.post(sender, Time::ZERO);
    }
    let (mut replies, mut frame, mut sent) = (Vec::new(), Vec::new(), 0);
    for micros in 0..20_000 {
        let now = Time::ZERO + Duration::from_micros(micros);
        if sent < count && now >= Time::ZERO + gap * sent.into() {
            let mut request = Vec::new();
            let ip = Ip::new(node, own, spillway::wire::protocol::ICMP, 10);
            Ip { traffic_class: 26 << 2 | 0b11, ..ip }.append(0, &mut request);
            request.extend([8, 0, 0, 0, 0, 7, 0, sent, 0xab, 0xcd]);
            let request = header.frame(&request);
            host.handle_frame(now, &request, request.len());
            sent += 1;
        }
        while host.poll_transmit(now, &mut frame).is_some() {
            if Encapsulation::with_roce(&frame).is_err() {
                let asked_at = Time::ZERO + gap * frame[41].into();
                replies.push((now - asked_at, frame[14..].to_vec()));
            }
        }
    }
    replies
}

#[test]
fn a_ping_is_answered_in_its_own_class_after_the_delay_and_up_to_the_jitter_more() {
    let replies = ping(100, Duration::from_micros(150), None);
    let (_, first) = &replies[0];
    assert_eq!(Ip::parse(ether_type::IPV4, first).unwrap().traffic_class, 26 << 2 | 0b11);
    assert_eq!(first[20..], [0, 0, 0x54, 0x2b, 0, 7, 0, 0, 0xab, 0xcd]);
    let times = replies.iter().map(|(time, _)| time.as_micros());
    let (least, most) = (times.clone().min().unwrap(), times.max().unwrap());
    assert!((30..40).contains(&least) && (90..=100).contains(&most), "{least} to {most}");
}

#[test]
fn replies_keep_their_order_despite_the_jitter() {
    let replies = ping(50, Duration::from_micros(10), None);
    assert!(replies.iter().map(|(_, reply)| reply[27]).eq(0..50));
}

#[test]
fn a_reply_waits_for_all_data_of_a_higher_class_and_for_one_frame_of_a_lower() {
    let frames_waited_for = |priority| {
        let (time, _) = ping(1, Duration::ZERO, Some(priority))[0];
        time.div_duration_f64(Rate::from_mbps(100).time_for(4154)).round()
    };
    assert_eq!([5, 1].map(frames_waited_for), [10.0, 1.0]);
}

#[test]
fn packets_are_numbered_on_through_each_wrap_of_the_psn() {
    let [from, to] = [1, 2].map(|host| [198, 18, host, 2].into());
    let connection = Connection { mtu: 256, ..Connection::new(from, to, 9, 16 << 30) };
    for number in [5000, 1 << 23, 1 << 24, connection.packets() - 1] {
        let psn = connection.data(number, &mut Vec::new()).psn;
        let read = [number - 5000, number + 5000].map(|near| connection.number_of(psn, near));
        assert_eq!(read, [number; 2]);
    }
}
