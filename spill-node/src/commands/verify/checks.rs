//! The checks that `verify` runs on the path to one host.

use super::probe::{Answer, Ends, Kind, Probe};
use super::prober::{Prober, Route};
use super::{Burst, HostReport};
use crate::daemon::worker::USABLE;
use crate::protocol::finding::{Finding, Grade, Verdict, ok, problem, warning};
use crate::protocol::status::text::time;
use spillway::Result;
use spillway::host::NextHop;
use spillway::units::{ByteCount, Rate};
use spillway::wire::neighbour::Station;
use spillway::wire::{Address, Ethernet, Roce};
use std::time::Duration;

const TTL: u8 = 64;
/// The DSCP of the probes with which a node tests whether a host answers at all.
const CONTROL_DSCP: u8 = 48;
/// The bytes that the longest RoCEv2 packet has besides IP, UDP and payload: a BTH, a RETH,
/// immediate data and the ICRC.
const ROCE_HEADERS: usize = 12 + 16 + 4 + 4;
/// How many copies of a probe are sent, so that a single lost packet does not fail a check.
const COPIES: usize = 3;
const TIMED_PINGS: usize = 9;
/// The small pings that test for a limit on ICMP, and the bytes that their replies may take.
const SMALL_BURST: usize = 100;
pub(super) const ROOM_FOR_SMALL_BURST: ByteCount = ByteCount(SMALL_BURST as u64 * 512);
const LIFT_LIMIT: &str = "lift any limit on the rate of ICMP, at the host and on the way";

struct Path<'a> {
    prober: &'a mut Prober,
    route: Route,
    dscp: u8,
    window: Option<ByteCount>,
    report: HostReport,
}

/// Runs the checks in order, and skips those that an earlier failure has made pointless.
pub(super) fn of_host(
    prober: &mut Prober,
    host: Address,
    dscp: u8,
    window: Option<ByteCount>,
) -> Result<HostReport> {
    let mut report = HostReport { host, ..HostReport::default() };
    let (route, verdict) = find_route(prober, host)?;
    report.findings.push(Finding { check: "route", verdict });
    let Some(route) = route else { return Ok(report) };
    let mut path = Path { prober, route, dscp, window, report };
    if path.check("loop", Path::loops)? && path.check("answer", Path::answers)? {
        path.check("class", Path::class)?;
        path.check("mtu", Path::mtu)?;
        path.check("rate", Path::rate)?;
        match (window, path.report.rdma_mtu) {
            (Some(window), Some(rdma_mtu)) => {
                path.check("burst", |it| it.burst(window, rdma_mtu))?
            }
            (Some(_), None) => false,
            (None, _) => path.check("burst", Path::small_burst)?,
        };
    }
    Ok(path.report)
}

fn find_route(prober: &mut Prober, host: Address) -> Result<(Option<Route>, Verdict)> {
    let name = prober.interface.name.clone();
    let Some(own) = prober.source_for(host) else {
        let family = if host.is_ipv4() { "IPv4" } else { "IPv6" };
        let finding = format!("{name} has no {family} address that a receiver could answer");
        return Ok((None, problem(finding, format!("ip address add ADDRESS/LENGTH dev {name}"))));
    };
    let NextHop { neighbour: next_hop, asker } = prober.interface.next_hop(own, host);
    Ok(match prober.resolve(asker, next_hop)? {
        Some(mac) => (
            Some(Route { ends: Ends { own, host }, next_hop: Station { address: next_hop, mac } }),
            ok(format!("from {own}, through {next_hop} at {mac}")),
        ),
        None if next_hop == host => (
            None,
            problem(
                format!("{name} has no route to it through a switch, and it is not on the link"),
                format!("ip route add {host} via SWITCH dev {name}"),
            ),
        ),
        None => (
            None,
            problem(
                format!("the next hop, {next_hop}, does not answer ARP or neighbour discovery"),
                format!("check the address and the VLAN of the switch's port for {name}"),
            ),
        ),
    })
}

impl Path<'_> {
    /// Runs one check, and records its finding. Returns whether it found no problem.
    fn check(
        &mut self,
        check: &'static str,
        run: impl FnOnce(&mut Self) -> Result<Verdict>,
    ) -> Result<bool> {
        let verdict = run(self)?;
        let has_passed = verdict.status != Grade::Problem;
        self.report.findings.push(Finding { check, verdict });
        Ok(has_passed)
    }

    fn ping(&self, data: usize) -> Probe {
        Probe { kind: Kind::Ping(data), dscp: self.dscp, ttl: TTL }
    }

    /// Sends `probes`. Returns the answers that came, in the order of their probes.
    fn ask(&mut self, probes: &[Probe]) -> Result<Vec<Answer>> {
        Ok(self.prober.exchange(self.route, probes)?.answers.into_iter().flatten().collect())
    }

    /// Checks that the switch does not steer the node's own packets back to it. A steering rule may
    /// match the DSCP alone or RoCEv2's UDP port too, so both pings and RoCEv2 probes are sent.
    ///
    /// A running node would take in a returning probe and send it out again, unseen by `verify`. So
    /// the first probes have a TTL of 2, which expires at the first router only if they pass it
    /// twice. Routers rate-limit their ICMP errors, so the node's episodes are searched for the
    /// probes as well.
    fn loops(&mut self) -> Result<Verdict> {
        let (ping, roce) = (self.ping(0), Probe { kind: Kind::Roce, ..self.ping(0) });
        let (mut has_looped, taken_before) = (false, self.prober.taken_by_node(self.route.ends));
        for probe in [roce, ping] {
            for answer in self.ask(&[Probe { ttl: 2, ..probe }])? {
                has_looped |= match answer {
                    Answer::Expired(router) => self.is_first_router(router)?,
                    other => other == Answer::Returned,
                };
            }
        }
        let answers = if has_looped { Vec::new() } else { self.ask(&[roce, ping])? };
        let taken = taken_before.zip(self.prober.taken_by_node(self.route.ends));
        has_looped |= taken.is_some_and(|(before, after)| after > before);
        let (dscp, name) = (self.dscp, &self.prober.interface.name);
        if has_looped || answers.contains(&Answer::Returned) {
            return Ok(problem(
                format!("the switch sends what {name} sends in DSCP {dscp} back to it"),
                "apply the steering rule to the long-haul port only, or give the node's packets another DSCP with --remark",
            ));
        }
        Ok(match answers.iter().find(|it| matches!(it, Answer::Expired(_))) {
            Some(Answer::Expired(router)) => problem(
                format!("packets in DSCP {dscp} go round until their TTL runs out, at {router}"),
                "look there for a route or a steering rule that leads back, to this node or to another",
            ),
            _ => ok(format!("neither RoCEv2 nor a ping in DSCP {dscp} comes back")),
        })
    }

    /// A router may answer from an address other than the route's next hop, so a ping with a TTL of
    /// 1 is used to learn that address.
    fn is_first_router(&mut self, router: Address) -> Result<bool> {
        Ok(router == self.route.next_hop.address
            || self.ask(&[Probe { ttl: 1, ..self.ping(0) }])? == [Answer::Expired(router)])
    }

    fn answers(&mut self) -> Result<Verdict> {
        let (dscp, own) = (self.dscp, self.route.ends.own);
        let answers = self.ask(&[self.ping(0); COPIES])?;
        if answers.iter().any(is_reply) {
            return Ok(ok(format!("it answers pings in DSCP {dscp}")));
        }
        if let Some(Answer::Unreachable(router)) = answers.first() {
            return Ok(problem(
                format!("{router} reports that it cannot be reached"),
                format!(
                    "check that the host is up, and that {router} has a route to it and no filter against ping"
                ),
            ));
        }
        let control = Probe { dscp: CONTROL_DSCP, ..self.ping(0) };
        Ok(match self.ask(&[control; COPIES])?.iter().any(is_reply) {
            true => problem(
                format!(
                    "it answers pings in DSCP {CONTROL_DSCP}, but none in DSCP {dscp}, so a node would hold its packets for --max-hold, and then pass them on with no window"
                ),
                format!(
                    "look for a blocked queue, or a filter or a steering rule that takes ICMP in DSCP {dscp}"
                ),
            ),
            false => problem(
                "it answers no ping, so a node would pass its packets on with no window",
                format!("allow ICMP echo on the host, and check its route back to {own}"),
            ),
        })
    }

    /// A host copies a ping's DSCP into its reply, so the reply reveals remarking in either
    /// direction.
    fn class(&mut self) -> Result<Verdict> {
        let (sent, answers) = (self.dscp, self.ask(&[self.ping(0); COPIES])?);
        let other = answers.iter().find_map(|answer| match answer {
            Answer::Reply { dscp } if *dscp != sent => Some(dscp),
            _ => None,
        });
        Ok(match other {
            Some(dscp) => problem(
                format!(
                    "pings in DSCP {sent} are answered in DSCP {dscp}, so markers may not share the data's queue"
                ),
                "have every switch on both ways trust DSCP, and remove any rule that remarks ICMP",
            ),
            None if answers.iter().any(is_reply) => ok(format!("replies are in DSCP {sent} too")),
            None => stopped_answering(),
        })
    }

    /// Finds the largest RDMA MTU that gets through, among those that the interface can send.
    fn mtu(&mut self) -> Result<Verdict> {
        let (name, own_mtu) = (self.prober.interface.name.clone(), self.prober.interface.mtu);
        let ends = self.route.ends;
        let len = |rdma_mtu: usize| ends.ping_len(ROCE_HEADERS + rdma_mtu);
        let sizes = Vec::from_iter(Roce::MTUS.into_iter().rev().filter(|it| len(*it) <= own_mtu));
        let Some(&full) = sizes.first() else {
            let finding = format!("{name} has MTU {own_mtu}, which no full RoCE packet fits");
            return Ok(problem(finding, format!("ip link set {name} mtu 4400")));
        };
        let mut refusal = None;
        for size in sizes {
            let answers = self.ask(&[self.ping(ROCE_HEADERS + size); COPIES])?;
            if answers.iter().any(is_reply) {
                self.report.rdma_mtu = Some(size);
                break;
            }
            refusal =
                refusal.or(answers.into_iter().find(|it| matches!(it, Answer::TooBig { .. })));
        }
        let packet = format!("a packet of {} bytes, for RDMA MTU {full},", len(full));
        let fate = match refusal {
            Some(Answer::TooBig { router, mtu }) => {
                format!("is refused by {router}, whose next link has MTU {mtu}")
            }
            _ => "is lost without a word".into(),
        };
        let fix = format!("raise the MTU to {} or more on every link to the host", len(full));
        Ok(match self.report.rdma_mtu {
            Some(size) if size == full => {
                ok(format!("{packet} passes. That is the largest for MTU {own_mtu} on {name}"))
            }
            Some(size) => problem(
                format!("{packet} {fate}. RDMA MTU {size} passes"),
                format!("{fix}, or keep the senders to RDMA MTU {size}"),
            ),
            None => problem(format!("{packet} {fate}, and no smaller RDMA MTU passes"), fix),
        })
    }

    fn rate(&mut self) -> Result<Verdict> {
        let mut round_trips = Vec::new();
        for _ in 0..TIMED_PINGS {
            let outcome = self.prober.exchange(self.route, &[self.ping(0)])?;
            round_trips.extend(outcome.answers[0].filter(is_reply).map(|_| outcome.round_trip));
        }
        round_trips.sort();
        let Some(&median) = round_trips.get(round_trips.len() / 2) else {
            return Ok(stopped_answering());
        };
        let micros = (median.as_micros() as u64).max(1);
        self.report.round_trip_us = Some(micros);
        let Some(window) = self.window else {
            return Ok(ok(format!("the round trip is {}", time(micros))));
        };
        let rate = rate_of(window.0, Duration::from_micros(micros)).times(USABLE);
        self.report.window_rate_bps = Some(rate.bps());
        let finding =
            format!("at a round trip of {}, a window of {window} allows {rate}", time(micros));
        Ok(match self.prober.interface.speed.filter(|speed| rate < *speed) {
            Some(speed) => warning(
                format!("{finding}, which is less than the link's {speed}"),
                format!(
                    "if this host is sent more, raise --window or leave it out. The link's rate needs {}",
                    ByteCount((speed.bytes_in(median) as f64 / USABLE) as u64)
                ),
            ),
            None => ok(finding),
        })
    }

    /// Sends `frames` pings back to back. Returns whether each was answered, and the rate of sending.
    fn flood(&mut self, data: usize, frames: usize) -> Result<(Vec<bool>, Rate)> {
        let outcome = self.prober.exchange(self.route, &vec![self.ping(data); frames])?;
        let passed = Vec::from_iter(outcome.answers.iter().map(|it| it.iter().any(is_reply)));
        let rate = rate_of(frames as u64 * self.frame_len(data), outcome.sending);
        let lost = passed.iter().filter(|has_passed| !**has_passed).count();
        self.report.burst = Some(Burst { frames, lost, rate_bps: rate.bps() });
        Ok((passed, rate))
    }

    fn frame_len(&self, data: usize) -> u64 {
        (Ethernet::MIN_LEN + self.route.ends.ping_len(data)) as u64
    }

    /// A window that sizes itself needs no particular queue, but it needs every marker answered.
    fn small_burst(&mut self) -> Result<Verdict> {
        let burst = format!("a burst of {SMALL_BURST} small pings");
        Ok(match self.flood(0, SMALL_BURST)?.0.iter().filter(|has_passed| !**has_passed).count() {
            0 => ok(format!("{burst} is answered")),
            lost => problem(
                format!("{burst} loses {lost}, so a node would pass packets on with no window"),
                LIFT_LIMIT,
            ),
        })
    }

    fn burst(&mut self, window: ByteCount, rdma_mtu: usize) -> Result<Verdict> {
        let frame_len = self.frame_len(ROCE_HEADERS + rdma_mtu);
        let frames = (window.0 / frame_len).max(1) as usize;
        let (passed, rate) = self.flood(ROCE_HEADERS + rdma_mtu, frames)?;
        let lost = passed.iter().filter(|has_passed| !**has_passed).count();
        let size = ByteCount(frames as u64 * frame_len);
        let burst = format!("a burst of {size} in full frames, sent at {rate},");
        if lost == 0 {
            return Ok(ok(format!("{burst} passes. It fills no queue at a port that is faster")));
        }
        // Repeat the burst with small pings, to tell a short queue from an ICMP rate limit. Small
        // pings take little room in a queue, but count the same against a limit.
        let small = self.ask(&vec![self.ping(0); frames])?.into_iter().filter(is_reply).count();
        if frames - small > lost / 2 {
            return Ok(problem(
                format!(
                    "{burst} loses {lost} of {frames}, and as many small pings lose {}",
                    frames - small
                ),
                format!("{LIFT_LIMIT}. If a queue counts packets, lengthen it or lower --window"),
            ));
        }
        let passed = passed.iter().take_while(|has_passed| **has_passed).count() as u64;
        let room = ByteCount(passed.max(1) * frame_len);
        Ok(problem(
            format!("{burst} loses {lost} of {frames}, the first after {room}"),
            format!(
                "give the queue of DSCP {} room for {window}, or lower --window to less than {room}",
                self.dscp
            ),
        ))
    }
}

fn is_reply(answer: &Answer) -> bool {
    matches!(answer, Answer::Reply { .. })
}

fn stopped_answering() -> Verdict {
    problem("it has stopped answering pings", LIFT_LIMIT)
}

fn rate_of(bytes: u64, time: Duration) -> Rate {
    Rate::from_bps((8.0 * bytes as f64 / time.as_secs_f64().max(1e-9)) as u64)
}
