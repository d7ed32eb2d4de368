//! Drives two nodes with the same random history. One takes the fast path wherever it can, and the
//! other never does. They must send the same frames at the same times, and count the same.

use super::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use spillway::wire::{Pause, echo, ether_type};

const MODES: &[Feedback] =
    &[Feedback::Bounce, Feedback::Credit, Feedback::Echo, Feedback::Steered, Feedback::None];
const MARK_TUNNEL: u32 = 3;
const HOSTS: u8 = 4;

/// The outer headers that one sender's packets have.
#[derive(Debug, Clone, Copy)]
struct Path {
    tunnel: Option<(TunnelKind, bool)>,
    /// The VLANs outside and inside the tunnel, or 0 for no tag.
    vlans: [u16; 2],
    /// This is added to the tunnel's id, which in VXLAN can make another tenant.
    id_offset: u32,
    is_ipv6: bool,
    traffic_class: u8,
}

#[derive(Debug, Clone)]
enum Event {
    /// The next packets of a flow, after moving its PSN by `jump`. One bit may be flipped in each.
    Send {
        path: Index,
        to: u8,
        opcode: u8,
        jump: i32,
        count: u32,
        len: usize,
        flipped_bit: Option<usize>,
    },
    /// A packet that has left comes back, through a router or not.
    Bounce(Index, bool),
    Grant {
        to: u8,
        more: u64,
    },
    AnswerMarkers,
    Cnp(u8),
    Pause(u16),
    Reload(Rules),
    /// The nodes take in what has been sent, and time passes.
    Step {
        micros: u64,
        room: usize,
        times: usize,
    },
}

#[derive(Debug, Clone, Copy, Default)]
struct Rules {
    remarks: bool,
    forbids: bool,
    limits_prefix: bool,
    marks: bool,
    mirrors_marks: bool,
    has_gateway: bool,
    splits_hosts: bool,
}

fn rules() -> impl Strategy<Value = Rules> {
    [prop::bool::weighted(0.15); 7].prop_map(
        |[remarks, forbids, limits_prefix, marks, mirrors_marks, has_gateway, splits_hosts]| {
            Rules {
                remarks,
                forbids,
                limits_prefix,
                marks,
                mirrors_marks,
                has_gateway,
                splits_hosts,
            }
        },
    )
}

fn path() -> impl Strategy<Value = Path> {
    let tunnel = prop::option::weighted(0.6, (select(TunnelKind::ALL), prop::bool::weighted(0.3)));
    (tunnel, tenant(), any::<bool>(), select(&[26 << 2 | 2, 26 << 2 | 3, 10 << 2][..])).prop_map(
        |(tunnel, (vlans, id_offset), is_ipv6, traffic_class)| Path {
            tunnel,
            vlans,
            id_offset,
            is_ipv6,
            traffic_class,
        },
    )
}

fn tenant() -> impl Strategy<Value = ([u16; 2], u32)> {
    let vlan = || select(&[0, 0, 7, 8][..]);
    ([vlan(), vlan()], select(&[0, 0, 16][..]))
}

/// A few paths, and some more that differ from the first only in their tenant.
fn paths() -> impl Strategy<Value = Vec<Path>> {
    let (paths, tenants) =
        (prop::collection::vec(path(), 1..4), prop::collection::vec(tenant(), 0..3));
    (paths, tenants).prop_map(|(mut paths, tenants)| {
        let first = paths[0];
        paths.extend(tenants.iter().map(|&(vlans, id_offset)| Path { vlans, id_offset, ..first }));
        paths
    })
}

fn event() -> impl Strategy<Value = Event> {
    let opcode =
        prop_oneof![8 => Just(0x07), 2 => select(&[0x0e, 0x11, 0x64, 0x81][..]), 1 => any::<u8>()];
    let jump = prop_oneof![12 => Just(0), 2 => -4..4, 1 => -0x80_0000..0x80_0000];
    let (len, flipped_bit) = (
        select(&[8, 200, 1024, 1024, 1024, 2070, 4096][..]),
        prop::option::weighted(0.2, 0..8 * 128usize),
    );
    prop_oneof![
        8 => (any::<Index>(), 0..HOSTS, opcode, jump, 1..40u32, len, flipped_bit).prop_map(
            |(path, to, opcode, jump, count, len, flipped_bit)| Event::Send { path, to, opcode, jump, count, len, flipped_bit }
        ),
        1 => any::<(Index, bool)>().prop_map(|(which, is_routed)| Event::Bounce(which, is_routed)),
        3 => (0..HOSTS, 0..100_000u64).prop_map(|(to, more)| Event::Grant { to, more }),
        3 => Just(Event::AnswerMarkers),
        1 => prop_oneof![(0..HOSTS).prop_map(Event::Cnp), any::<u16>().prop_map(Event::Pause), rules().prop_map(Event::Reload)],
        8 => (select(&[1, 20, 150, 3000][..]), 0..70usize, 1..8usize).prop_map(|(micros, room, times)| Event::Step { micros, room, times }),
    ]
}

fn config(feedback: Feedback, rules: Rules) -> EngineConfig {
    let mut config = EngineConfig::default();
    let network = |text: &str| text.parse().unwrap();
    (config.queues.feedback, config.queues.window) = (feedback, ByteCount(40_000));
    (config.queues.max_hold, config.queues.grant_timeout) =
        (Duration::from_millis(40), Duration::from_millis(20));
    config.queues.ecn = rules.marks.then(|| "10KB..50KB".parse().unwrap());
    config
        .queues
        .prefix_rates
        .extend(rules.limits_prefix.then(|| (network("198.18.0.2/31"), Rate::from_mbps(2000))));
    config.remarks.extend(rules.remarks.then_some((26, 34)));
    config.allow_to.extend(rules.forbids.then(|| network("198.18.0.0/31")));
    config.mark_tunnel = rules.mirrors_marks.then_some(MARK_TUNNEL);
    config.splits_hosts = rules.splits_hosts;
    config.gateways = vec![rules.has_gateway.then_some(OTHER)];
    config.marker_sources = MarkerSources::among([host(false, 253), host(true, 253)]);
    config
}

/// Builds the frames of a history.
#[derive(Default)]
struct Fabric {
    psns: [u32; HOSTS as usize],
    limits: [u64; HOSTS as usize],
    arriving: Vec<Vec<u8>>,
    left: Vec<Vec<u8>>,
    answered: usize,
}

impl Fabric {
    fn frame(path: Path, to: u8, packet: &[u8]) -> Vec<u8> {
        let tagged = |header: Ethernet, id| if id == 0 { header } else { header.on_vlan(id) };
        let outer = tagged(header(OWN, SWITCH, packet), path.vlans[0]);
        let Some((kind, is_ipv6)) = path.tunnel else { return outer.frame(packet) };
        let (source, destination) = (host(is_ipv6, 254), host(is_ipv6, 253));
        let id = kind.max_id().min(1 + u32::from(to) + path.id_offset);
        let tunnel = Tunnel { kind, id, source, destination };
        tunnel.wrap(
            outer,
            &tagged(header(Mac([2, 0, 0, 0, 1, to]), OTHER, packet), path.vlans[1]),
            packet,
            packet.len() as u32,
        )
    }

    fn apply(&mut self, event: &Event, paths: &[Path]) {
        match *event {
            Event::Send { path, to, opcode, jump, count, len, flipped_bit } => {
                let (path, psn) = (*path.get(paths), &mut self.psns[usize::from(to)]);
                let mut builder = RoceBuilder::new(
                    host(path.is_ipv6, 200),
                    host(path.is_ipv6, to),
                    7,
                    Psn::new(0),
                );
                (builder.opcode, builder.traffic_class) = (Opcode(opcode), path.traffic_class);
                *psn = psn.wrapping_add_signed(jump);
                for _ in 0..count {
                    (builder.psn, *psn) = (Psn::new(*psn), psn.wrapping_add(1));
                    let mut frame = Self::frame(path, to, &builder.packet(&vec![0xa5; len]));
                    if let Some(bit) = flipped_bit.filter(|bit| bit / 8 < frame.len()) {
                        frame[bit / 8] ^= 1 << (bit % 8);
                    }
                    self.arriving.push(frame);
                }
            }
            Event::Bounce(which, is_routed) if !self.left.is_empty() => {
                let frame = which.get(&self.left[self.left.len().saturating_sub(20)..]);
                let Ok((encap, mut roce)) = Encapsulation::with_roce(frame) else { return };
                let mut packet = frame[encap.start..].to_vec();
                roce.ip.ttl = roce.ip.ttl.saturating_sub(is_routed.into());
                roce.ip.update(&mut packet);
                self.arriving.push(Self::frame(
                    paths[0],
                    roce.ip.destination.0[15] % HOSTS,
                    &packet,
                ));
            }
            Event::Grant { to, more } => {
                self.limits[usize::from(to)] += more;
                let limit = self.limits[usize::from(to)];
                let (grant, mut packet) = (
                    Grant {
                        queue: 1 + u32::from(to),
                        epoch: 1,
                        limit,
                        used: 0,
                        wants_report: true,
                    },
                    Vec::new(),
                );
                Message::Grant(grant).append(host(false, 254), host(false, 253), &mut packet);
                self.arriving.push(plain(&packet));
            }
            Event::AnswerMarkers => {
                for frame in &self.left[std::mem::replace(&mut self.answered, self.left.len())..] {
                    let ethernet = Ethernet::parse(frame).unwrap();
                    let packet = &frame[ethernet.header_len()..];
                    let reply = Ip::parse(ethernet.ether_type, packet)
                        .ok()
                        .and_then(|ip| echo::reply(&ip, packet));
                    self.arriving.extend(reply.map(|it| plain(&it)));
                }
            }
            Event::Cnp(from) => {
                let mut builder =
                    RoceBuilder::new(host(false, from), host(false, 200), 7, Psn::new(0));
                builder.opcode = Opcode::CNP;
                self.arriving.push(
                    Ethernet::new(OTHER, SWITCH, ether_type::IPV4).frame(&builder.packet(&[0; 16])),
                );
            }
            _ => {}
        }
    }
}

/// Plays `events`. Returns all that can be observed: each frame that left, the counts after each step.
fn play(
    takes_shortcuts: bool,
    (feedback, rules, shards, mbps): (Feedback, Rules, usize, u64),
    paths: &[Path],
    events: &[Event],
) -> (Vec<Vec<u8>>, Vec<String>, [usize; 3]) {
    let pool = Pool::new(ByteCount(2 << 20), 2368).unwrap();
    let link = Arc::new(Link::new(Rate::from_mbps(mbps), Rate::from_mbps(mbps)));
    let mut engines = Engine::shards(&config(feedback, rules), (0, OWN), &link, &pool, shards);
    engines.iter_mut().for_each(|it| it.reinjector.avoids_shortcuts = !takes_shortcuts);
    let (mut cache, mut now, mut fabric, mut counts) =
        (Cache::new(&pool), Time::ZERO, Fabric::default(), Vec::new());
    let mut packets = Vec::new();
    for event in events {
        fabric.apply(event, paths);
        match *event {
            Event::Pause(quanta) => link.handle_pause(now, &Pause { quanta: [Some(quanta); 8] }),
            Event::Reload(rules) => {
                engines.iter_mut().for_each(|it| it.reconfigure(now, &config(feedback, rules)))
            }
            Event::Step { micros, room, times } => {
                packets.extend(fabric.arriving.drain(..).filter_map(|frame| cache.store(&frame)));
                engines[0].handle_frames(now, &mut packets, &mut cache);
                for _ in 0..times {
                    now += Duration::from_micros(micros);
                    for engine in &mut engines {
                        engine.handle_handovers(now, 64, &mut packets, &mut cache);
                        engine.poll_transmit(now, room, &mut packets, &mut cache);
                        for packet in packets.drain(..) {
                            fabric.left.push(pool.segments(&packet).collect::<Vec<_>>().concat());
                            cache.free(packet);
                        }
                    }
                }
                counts
                    .extend(engines.iter().map(|engine| describe(engine, now, fabric.left.len())));
            }
            _ => {}
        }
    }
    (fabric.left, counts, engines[0].reinjector.shortcuts_taken)
}

fn describe(engine: &Engine, now: Time, left: usize) -> String {
    let Counters {
        received,
        received_bytes,
        reinjected,
        reinjected_bytes,
        bounced,
        marked,
        marks,
        dropped,
        hold_time_nanos,
        ..
    } = engine.counters;
    let (mut episodes, times) = (Vec::new(), &engine.counters.hold_times);
    engine.reinjector.episodes(now, &mut episodes);
    let counts = [
        received,
        received_bytes,
        reinjected,
        reinjected_bytes,
        bounced,
        marked,
        marks,
        engine.went_back(),
        engine.counters.routed_back,
        engine.counters.echo.markers,
        times.len(),
        times.max(),
    ];
    let (deadline, queues) = (engine.next_deadline(true), engine.reinjector.busiest(now, 64));
    format!(
        "{left} {counts:?} {dropped:?} {hold_time_nanos} {} {deadline:?} {queues:?} {episodes:?}",
        engine.held_frames()
    )
}

#[test]
fn most_of_a_steady_flow_takes_every_shortcut_in_every_mode() {
    let path = Path {
        tunnel: None,
        vlans: [7, 0],
        id_offset: 0,
        is_ipv6: false,
        traffic_class: 26 << 2 | 2,
    };
    let first = any::<Index>().new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let round = [
        Event::Send {
            path: first,
            to: 1,
            opcode: 0x07,
            jump: 0,
            count: 20,
            len: 1024,
            flipped_bit: None,
        },
        Event::Grant { to: 1, more: 30_000 },
        Event::AnswerMarkers,
        Event::Step { micros: 20, room: 64, times: 1 },
    ];
    let events = Vec::from_iter(round.iter().cycle().take(300 * round.len()).cloned());
    for &feedback in MODES {
        let path =
            Path { tunnel: (!feedback.is_steered()).then_some((TunnelKind::Gre, false)), ..path };
        let (left, _, taken) =
            play(true, (feedback, Rules::default(), 1, 400_000), &[path], &events);
        assert!(
            left.len() > 3000 && taken.iter().all(|it| *it > left.len() / 2),
            "{feedback}: {taken:?} of {}",
            left.len()
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, max_shrink_iters: 2000, ..Default::default() })]

    #[test]
    fn the_fast_path_and_the_general_path_send_and_count_the_same(
        node in (select(MODES), rules(), 1..3usize, select(&[1000, 400_000][..])),
        paths in paths(),
        events in prop::collection::vec(event(), 1..150),
    ) {
        let [fast, general] = [true, false].map(|takes_shortcuts| play(takes_shortcuts, node, &paths, &events));
        prop_assert_eq!(general.2, [0; 3]);
        for (fast, general) in fast.1.iter().zip(&general.1) {
            prop_assert_eq!(fast, general);
        }
        prop_assert_eq!(fast.0.iter().zip(&general.0).position(|(fast, general)| fast != general), None);
    }
}
