//! Implements priority flow control (PFC) for lossless classes: it pauses their senders, obeys
//! pauses from peers, and breaks deadlocks.
//!
//! A lossless packet is counted against the port that it came in on, and takes none of the buffer
//! that lossy classes share.

use crate::Forwarder;
use crate::config::{Config, PRIORITIES, Pfc};
use crate::forwarder::{ResolvedClass, Wiring};
use crate::status::DropReason;
use spillway::pool::Cache;
use spillway::units::{Rate, Time};
use spillway::wire::Pause;
use std::time::Duration;

/// How long the process at either end of a link may stall, by default, without a loss.
const SLACK: Duration = Duration::from_millis(20);

pub(crate) struct FlowControl {
    xoff: u64,
    xon: u64,
    watchdog: Duration,
    states: Vec<PfcState>,
    /// Each port's headroom, in bytes.
    headroom: Vec<u64>,
}

/// The PFC state of one lossless priority on one port.
struct PfcState {
    port: usize,
    priority: usize,
    speed: Rate,
    /// While this switch pauses the peer, the time at which the pause must be renewed.
    renew_at: Option<Time>,
    /// While the peer pauses this port, the time at which that began.
    paused_since: Option<Time>,
    ignore_pauses_until: Time,
}

impl FlowControl {
    pub fn new(config: &Config, pfc: &Pfc, classes: &[ResolvedClass], wiring: &[Wiring]) -> Self {
        let is_lossless =
            |&priority: &usize| classes.iter().any(|it| it.lossless && it.priority == priority);
        let (mut states, mut headroom) = (Vec::new(), Vec::new());
        for (port, (settings, wiring)) in config.ports.iter().zip(wiring).enumerate() {
            headroom.push(settings.headroom.unwrap_or(settings.headroom_for(wiring.mtu, SLACK)).0);
            let priorities = (0..PRIORITIES).filter(|_| settings.pfc != Some(false));
            states.extend(priorities.filter(is_lossless).filter_map(|priority| {
                let (speed, ignore_pauses_until) = (settings.rate?, Time::ZERO);
                Some(PfcState {
                    port,
                    priority,
                    speed,
                    renew_at: None,
                    paused_since: None,
                    ignore_pauses_until,
                })
            }));
        }
        let xon = pfc.xon.map_or(pfc.xoff.0 / 2, |it| it.0);
        Self { xoff: pfc.xoff.0, xon, watchdog: pfc.watchdog.0, states, headroom }
    }

    /// The most bytes of one priority that may be queued from `ingress`.
    pub fn limit(&self, ingress: usize) -> u64 {
        self.xoff + self.headroom[ingress]
    }

    pub fn next_deadline(&self) -> Time {
        let of_state =
            |it: &PfcState| [it.renew_at, it.paused_since.map(|since| since + self.watchdog)];
        self.states.iter().flat_map(of_state).flatten().min().unwrap_or(Time::NEVER)
    }
}

impl PfcState {
    /// The pause frame to send to the peer now, if any, given the `queued` bytes that came from it.
    fn poll(&mut self, now: Time, queued: u64, (xon, xoff): (u64, u64)) -> Option<Pause> {
        let quanta = match self.renew_at {
            Some(_) if queued <= xon => 0,
            Some(due) if due <= now => u16::MAX,
            None if queued > xoff => u16::MAX,
            _ => return None,
        };
        let mut pause = Pause::default();
        pause.quanta[self.priority] = Some(quanta);
        let lasts = pause.times(self.speed).map(|(_, time)| time).next()?;
        self.renew_at = (quanta > 0).then_some(now + lasts / 2);
        Some(pause)
    }
}

impl Forwarder {
    pub(crate) fn handle_pause(&mut self, now: Time, port: usize, payload: &[u8]) {
        let Some((control, pause)) = self.flow_control.as_mut().zip(Pause::parse(payload).ok())
        else {
            return self.dropped[DropReason::NotForUs as usize] += 1;
        };
        self.buffers.catch_up(now, port);
        for state in
            control.states.iter_mut().filter(|it| it.port == port && now >= it.ignore_pauses_until)
        {
            let Some((_, time)) = pause.times(state.speed).find(|it| it.0 == state.priority) else {
                continue;
            };
            let queue = &mut self.buffers.ports[port].queues[state.priority];
            let since = state.paused_since.filter(|_| queue.paused_until > now).unwrap_or(now);
            state.paused_since = (!time.is_zero()).then_some(since);
            queue.pause(now, time);
        }
    }

    /// Pauses and resumes the ports' peers, and runs the watchdog.
    pub(crate) fn control_flow(&mut self, now: Time, cache: &mut Cache) {
        let Some(mut control) = self.flow_control.take() else { return };
        for state in &mut control.states {
            let (port, priority) = (state.port, state.priority);
            if state.paused_since.take_if(|since| now >= *since + control.watchdog).is_some()
                && self.buffers.ports[port].queues[priority].paused_until > now
            {
                state.ignore_pauses_until = now + control.watchdog;
                self.break_deadlock(now, port, priority, cache);
            }
        }
        for state in &mut control.states {
            let (port, priority) = (state.port, state.priority);
            let queued = self.buffers.lossless[port][priority];
            if let Some(pause) = state.poll(now, queued, (control.xon, control.xoff)) {
                self.buffers.ports[port].queues[priority].status.pauses_sent +=
                    u64::from(state.renew_at.is_some());
                self.originate(now, port, &pause.frame(self.ports[port].wiring.mac), cache);
            }
        }
        self.flow_control = Some(control);
    }

    fn break_deadlock(&mut self, now: Time, port: usize, priority: usize, cache: &mut Cache) {
        while let Some(packet) = self.buffers.pop(port, priority) {
            self.buffers.ports[port].queues[priority].status.dropped += 1;
            self.discard(packet, DropReason::Watchdog, cache);
        }
        let queue = &mut self.buffers.ports[port].queues[priority];
        queue.status.watchdog_fired += 1;
        queue.pause(now, Duration::ZERO);
    }
}
