//! Runs one trial: sends at one rate for a fixed time, and counts and times what comes back.

use crate::flow_limit::FlowLimit;
use crate::latency::Latencies;
use crate::playlist::Playlist;
use foldhash::HashMap;
use serde::Serialize;
use spillway::pool::{Cache, Packet};
use spillway::port::{BATCH, Opened};
use spillway::units::{Rate, Time};
use spillway::wire::{Encapsulation, Flow, Psn, Roce, reseal};
use spillway::{Error, Result};
use std::collections::VecDeque;
use std::time::Duration;

/// The shortest time between two packets whose round trips are timed.
const SAMPLE_EVERY: Duration = Duration::from_micros(20);
/// If nothing comes back for this long after the last packet, the rest are lost.
const GIVE_UP_AFTER: Duration = Duration::from_millis(1200);
/// No node takes this long to empty, so packets that still arrive are not from this trial.
const LONGEST_DRAIN: Duration = Duration::from_secs(30);
/// The bytes that a flow takes while the map of PSNs grows.
const FLOW_BYTES: u64 = 256;
/// Marks a quarter of a trial in which no backlog was sampled, because the sender was stalled.
const NO_SAMPLE: u64 = u64::MAX;

pub(super) trait Source {
    fn next_frame(&mut self) -> &mut [u8];
    fn advance(&mut self) -> Result<()>;
}

impl Source for Playlist {
    fn next_frame(&mut self) -> &mut [u8] {
        self.next_frame()
    }

    fn advance(&mut self) -> Result<()> {
        self.advance();
        self.failure.take().map_or(Ok(()), Err)
    }
}

/// Repeats a fixed list of frames.
impl Source for VecDeque<Vec<u8>> {
    fn next_frame(&mut self) -> &mut [u8] {
        &mut self[0]
    }

    fn advance(&mut self) -> Result<()> {
        self.rotate_left(1);
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Passed,
    /// The sender could not keep the rate, or its own receive ring overflowed.
    SenderBehind,
    Lost,
    BacklogGrew,
}

impl Verdict {
    fn without_loss(backlog_growth: Option<u64>, sent: u64, is_slow: bool) -> Self {
        match backlog_growth {
            // The growth is measured over half of the trial, so this is an overload of 0.5%.
            Some(growth) if growth > sent / 400 + 2 => Self::BacklogGrew,
            Some(_) if !is_slow => Self::Passed,
            _ => Self::SenderBehind,
        }
    }
}

/// The growth of the backlog from its minimum in the second quarter of a trial to its minimum in
/// the last, if both were sampled.
fn growth([_, early, _, late]: [u64; 4]) -> Option<u64> {
    (early != NO_SAMPLE && late != NO_SAMPLE).then(|| late.saturating_sub(early))
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct Speed {
    /// Packets a second.
    pub pps: f64,
    /// Mbit/s.
    pub mbps: f64,
}

#[derive(Clone, Serialize)]
pub(super) struct Trial {
    /// The rate that was asked for, in Mbit/s. It is null at top speed.
    pub requested_mbps: Option<f64>,
    /// The rate that was sent.
    pub offered: Speed,
    /// The rate that came back during the second half of the trial. Returned frames have no tunnel.
    pub returned: Speed,
    /// The packets sent.
    pub sent: u64,
    /// The packets that did not come back.
    pub lost: u64,
    /// How many more packets were outstanding toward the end of the trial than early in it.
    pub backlog_growth: u64,
    /// How the trial ended.
    pub verdict: Verdict,
    #[serde(skip)]
    pub latencies: Latencies,
}

#[derive(Clone, Copy, Default)]
struct Count {
    packets: u64,
    bytes: u64,
}

/// The ports, and all that lasts from one trial to the next.
pub(super) struct Tester {
    /// The tester sends on the first port of the first interface, and receives on all ports.
    opened: Opened,
    cache: Cache,
    packets: Vec<Packet>,
    /// The next PSN of each flow. No packet ever repeats, so a node never mistakes one for a
    /// bounce.
    psns: HashMap<Flow, Psn>,
    flow_limit: FlowLimit,
    timed: HashMap<(Flow, Psn), Time>,
    next_sample: Time,
    sent: Count,
    returned: Count,
    refused: u64,
    latencies: Latencies,
}

impl Tester {
    pub fn new(opened: Opened) -> Self {
        let (packets, psns, timed, sent, returned, latencies) = Default::default();
        let cache = Cache::new(&opened.pool);
        Self {
            opened,
            cache,
            packets,
            psns,
            flow_limit: FlowLimit::new(FLOW_BYTES),
            timed,
            next_sample: Time::ZERO,
            sent,
            returned,
            refused: 0,
            latencies,
        }
    }

    pub fn run(
        &mut self,
        source: &mut impl Source,
        rate: Option<Rate>,
        length: Duration,
    ) -> Result<Trial> {
        (self.sent, self.returned, self.latencies) = Default::default();
        let (own_drops, start) = (self.own_drops(), Time::now());
        // A stall at either end briefly swells the backlog, so only its minimum is meaningful.
        let (mut least_backlog, mut halfway, mut now) = ([NO_SAMPLE; 4], None, start);
        while now < start + length {
            let allowed = rate.map_or(u64::MAX, |rate| rate.bytes_in(now - start));
            self.send(now, source, allowed)?;
            self.receive();
            let quarter = ((now - start).div_duration_f64(length) * 4.0) as usize;
            least_backlog[quarter] = least_backlog[quarter].min(self.backlog());
            halfway = halfway.or((quarter >= 2).then_some((now, self.returned)));
            now = Time::now();
        }
        let (since, earlier) = halfway.unwrap_or((start, Count::default()));
        let offered = speed(self.sent, Count::default(), now - start);
        let returned = speed(self.returned, earlier, now - since);
        self.wait_for_the_rest(source)?;

        let requested_mbps = rate.map(|rate| rate.bps() as f64 / 1e6);
        let backlog_growth = growth(least_backlog);
        let verdict = match () {
            () if self.own_drops() > own_drops => Verdict::SenderBehind,
            () if self.backlog() > 0 => Verdict::Lost,
            () => {
                let is_slow = requested_mbps.is_some_and(|mbps| offered.mbps < 0.99 * mbps);
                Verdict::without_loss(backlog_growth, self.sent.packets, is_slow)
            }
        };
        let (sent, lost, latencies) =
            (self.sent.packets, self.backlog(), std::mem::take(&mut self.latencies));
        Ok(Trial {
            requested_mbps,
            offered,
            returned,
            sent,
            lost,
            backlog_growth: backlog_growth.unwrap_or(0),
            verdict,
            latencies,
        })
    }

    fn backlog(&self) -> u64 {
        self.sent.packets.saturating_sub(self.returned.packets)
    }

    fn own_drops(&mut self) -> u64 {
        let ports = self.opened.ports.iter_mut().flatten();
        self.refused + ports.map(|port| port.counters().kernel_drops()).sum::<u64>()
    }

    /// Sends a batch, but stops once `allowed` bytes have been sent in all.
    fn send(&mut self, now: Time, source: &mut impl Source, allowed: u64) -> Result<()> {
        let port = &mut self.opened.ports[0][0];
        while self.packets.len() < port.room().min(BATCH) && self.sent.bytes < allowed {
            let frame = source.next_frame();
            let (encap, mut roce) =
                Encapsulation::with_roce(frame).expect("only RoCEv2 was loaded");
            let psn = self.psns.entry(roce.flow()).or_insert(roce.psn);
            roce.set_psn(*psn, &mut frame[encap.start..]);
            reseal(&encap, &roce, frame);
            let Some(packet) = self.cache.store(frame) else { break };
            *psn = *psn + 1;
            if now >= self.next_sample {
                self.timed.insert((roce.flow(), roce.psn), now);
                self.next_sample =
                    self.next_sample.max(now - SAMPLE_EVERY * BATCH as u32) + SAMPLE_EVERY;
            }
            self.sent.add(&packet);
            self.packets.push(packet);
            source.advance()?;
        }
        self.flow_limit.check(self.psns.len())?;
        self.refused += port.send(&mut self.cache, &mut self.packets);
        Ok(())
    }

    fn receive(&mut self) {
        for port in self.opened.ports.iter_mut().flatten() {
            // Receive twice, so that a backlog in this ring shrinks even at top speed.
            (0..2).for_each(|_| port.receive(&mut self.cache, &mut self.packets));
            let now = Time::now();
            for packet in self.packets.drain(..) {
                let ours = read(self.cache.pool().head(&packet), packet.wire_len());
                if let Some(roce) = ours.filter(|roce| self.psns.contains_key(&roce.flow())) {
                    self.returned.add(&packet);
                    let sent = self.timed.remove(&(roce.flow(), roce.psn));
                    sent.into_iter().for_each(|sent| self.latencies.record(now - sent));
                }
                self.cache.free(packet);
            }
        }
    }

    fn wait_for_the_rest(&mut self, source: &mut impl Source) -> Result<()> {
        let (start, mut last_return) = (Time::now(), (Time::now(), self.returned.packets));
        while self.backlog() > 0 && Time::now() < last_return.0 + GIVE_UP_AFTER {
            self.send(start, source, 0)?;
            self.receive();
            if self.returned.packets > last_return.1 {
                last_return = (Time::now(), self.returned.packets);
            }
            if last_return.0 - start > LONGEST_DRAIN {
                return Err(Error::new(format!(
                    "packets still come back {LONGEST_DRAIN:?} after a trial"
                ))
                .fix("give the node a shorter --max-hold, or pass a lower --max-rate"));
            }
        }
        self.timed.clear();
        Ok(())
    }
}

fn read(head: &[u8], len: usize) -> Option<Roce> {
    Encapsulation::parse(head, len).ok()?.roce(head).ok()
}

impl Count {
    fn add(&mut self, packet: &Packet) {
        (self.packets, self.bytes) = (self.packets + 1, self.bytes + packet.wire_len() as u64);
    }
}

fn speed(count: Count, earlier: Count, time: Duration) -> Speed {
    let per_second = |count: u64| count as f64 / time.as_secs_f64();
    Speed {
        pps: per_second(count.packets - earlier.packets),
        mbps: per_second(count.bytes - earlier.bytes) * 8e-6,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_passes_only_if_its_backlog_was_seen_not_to_grow() {
        let verdict = |least, is_slow| Verdict::without_loss(growth(least), 4000, is_slow);
        assert_eq!(verdict([0, 5, 900, 17], false), Verdict::Passed);
        assert_eq!(verdict([0, 5, 900, 17], true), Verdict::SenderBehind);
        assert_eq!(verdict([0, 500, 1000, 1500], false), Verdict::BacklogGrew);
        assert_eq!(verdict([0, NO_SAMPLE, 1000, 1500], false), Verdict::SenderBehind);
        assert_eq!(verdict([0, 5, 5, NO_SAMPLE], false), Verdict::SenderBehind);
    }
}
