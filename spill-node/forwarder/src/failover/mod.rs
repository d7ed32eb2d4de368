//! Detects dead links, routes around them, and tells neighbouring switches which networks this
//! switch can no longer reach.
//!
//! Only a dead hop's flows move. A switch with no way left to a network sends its heartbeats at
//! once. A neighbour applies the list only to its routes through that switch that have exactly the
//! same prefix, and passes the notice on if that leaves it no way either.

mod notice;

pub(crate) use notice::ETHER_TYPE;

use crate::Forwarder;
use crate::config::Failover;
use crate::routes::{Hop, Routes};
use crate::status::{DropReason, Reroute};
use foldhash::HashSet;
use notice::Notice;
use spillway::pool::Cache;
use spillway::units::Time;
use spillway::wire::Prefix;
use std::collections::VecDeque;
use std::time::Duration;

const REROUTES_KEPT: usize = 64;

pub(crate) struct LinkMonitor {
    settings: Failover,
    /// The state of each port's link.
    links: Vec<LinkState>,
    heartbeat_at: Time,
    /// When the cause of the latest reroute was detected.
    detected: Time,
    pub reroutes: VecDeque<Reroute>,
}

#[derive(Default)]
struct LinkState {
    /// Whether a switch is at the other end, so that heartbeats are sent on this link.
    has_switch: bool,
    /// When the last heartbeat came. A neighbour that has never sent one cannot time out.
    heard_at: Option<Time>,
    /// Whether the routes treat the link as dead.
    is_dead: bool,
    /// A change of state that the routes have yet to follow: when it was detected, and its cause.
    change: Option<(Time, &'static str)>,
    /// The networks that the neighbour cannot reach, in one list for each frame of its heartbeat.
    unreachable: Vec<Vec<Prefix>>,
}

impl LinkMonitor {
    pub fn new(settings: &Failover, routes: &Routes, ports: usize) -> Self {
        let gateways = routes.gateways();
        let link = |port| LinkState {
            has_switch: gateways.iter().any(|it| it.port == port),
            ..LinkState::default()
        };
        Self {
            settings: settings.clone(),
            links: (0..ports).map(link).collect(),
            heartbeat_at: Time::ZERO,
            detected: Time::ZERO,
            reroutes: VecDeque::new(),
        }
    }

    /// When a neighbour counts as silent, unless it is heard first.
    fn silent_at(&self, link: &LinkState) -> Time {
        let Failover { timeout, heartbeat, .. } = self.settings;
        let timeout: Duration = timeout.map_or(heartbeat.0 * 7 / 2, |it| it.0);
        link.heard_at.map_or(Time::NEVER, |heard| heard + timeout)
    }

    /// Checks a link's state. Once a change is older than the configured delay, so that the routes
    /// must follow it, returns when it was detected and its cause.
    fn poll(&mut self, now: Time, port: usize, has_carrier: bool) -> Option<(Time, &'static str)> {
        let (is_dead, cause) = match () {
            () if self.settings.carrier && !has_carrier => (true, "carrier"),
            () if now >= self.silent_at(&self.links[port]) => (true, "heartbeat"),
            () => (false, "recovery"),
        };
        let link = &mut self.links[port];
        link.change = (is_dead != link.is_dead).then(|| link.change.unwrap_or((now, cause)));
        let change = link.change.take_if(|(at, _)| now >= *at + self.settings.delay.0)?;
        link.is_dead = is_dead;
        Some(change)
    }

    pub fn next_deadline(&self) -> Time {
        let of_link = |link: &LinkState| match link.change {
            Some((at, _)) => at + self.settings.delay.0,
            None if link.is_dead => Time::NEVER,
            None => self.silent_at(link),
        };
        self.links.iter().map(of_link).fold(self.heartbeat_at, Time::min)
    }
}

impl Forwarder {
    /// Tells the switch whether a port has a carrier. Frames sent without one are dropped.
    pub fn set_carrier(&mut self, port: usize, has_carrier: bool) {
        self.ports[port].has_carrier = has_carrier;
    }

    pub(crate) fn handle_notice(&mut self, now: Time, port: usize, payload: &[u8]) {
        let Some((monitor, notice)) = self.link_monitor.as_mut().zip(Notice::parse(payload)) else {
            return self.dropped[DropReason::NotForUs as usize] += 1;
        };
        let link = &mut monitor.links[port];
        (link.has_switch, link.heard_at) = (true, Some(now));
        let has_shrunk = link.unreachable.len() > notice.parts;
        link.unreachable.resize(notice.parts, Vec::new());
        if has_shrunk || link.unreachable[notice.part] != notice.unreachable {
            link.unreachable[notice.part] = notice.unreachable;
            self.reroute(now, port, (notice.detected, "notice"));
        }
    }

    /// Updates the routes for links that have died or come back.
    pub(crate) fn watch_links(&mut self, now: Time) {
        for port in 0..self.ports.len() {
            let Some(monitor) = &mut self.link_monitor else { return };
            if let Some(change) = monitor.poll(now, port, self.ports[port].has_carrier) {
                self.reroute(now, port, change);
            }
        }
    }

    fn reroute(&mut self, now: Time, port: usize, (detected, cause): (Time, &str)) {
        let Some(monitor) = &mut self.link_monitor else { return };
        let unreachable = |link: &LinkState| HashSet::from_iter(link.unreachable.concat());
        let unreachable = Vec::from_iter(monitor.links.iter().map(unreachable));
        // A neighbour's notice never removes a directly connected network. Both ends of a link have
        // that link's network, so if each obeyed the other, the notice would go back and forth for
        // ever.
        let leads_to = |Hop { port, gateway }, prefix| {
            let is_refused = gateway.is_some() && unreachable[port].contains(&prefix);
            !monitor.links[port].is_dead && !is_refused
        };
        if self.routes.restrict(leads_to) {
            (monitor.heartbeat_at, monitor.detected) = (now, detected);
            monitor.reroutes.truncate(REROUTES_KEPT - 1);
            monitor.reroutes.push_front(Reroute {
                iface: self.config.ports[port].iface.get_ref().clone(),
                cause: cause.into(),
                detected_ns: detected.as_nanos(),
                rerouted_ns: now.as_nanos(),
            });
        }
    }

    pub(crate) fn send_heartbeats(&mut self, now: Time, cache: &mut Cache) {
        let Some(monitor) = self.link_monitor.as_mut().filter(|it| now >= it.heartbeat_at) else {
            return;
        };
        monitor.heartbeat_at = now + monitor.settings.heartbeat.0;
        let (detected, unreachable) = (monitor.detected, Vec::from_iter(self.routes.unreachable()));
        let is_due = |&port: &usize| monitor.links[port].has_switch && self.ports[port].has_carrier;
        for port in Vec::from_iter((0..self.ports.len()).filter(is_due)) {
            for frame in notice::frames(self.ports[port].wiring.mac, detected, &unreachable) {
                self.originate(now, port, &frame, cache);
            }
        }
    }
}
