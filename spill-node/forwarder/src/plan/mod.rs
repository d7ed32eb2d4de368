//! The controller behind [`Balance::Planned`](crate::config::Balance): it gathers the large flows from
//! all switches, and pins each to a path so that links are evenly loaded.
//!
//! It does no I/O. Whoever drives it passes its [`PlanRequest`]s to the switches.
//!
//! This is the approach of Huawei's NSLB. A flow is large if it takes 2% of a port. Every switch
//! must answer when the controller starts. If the controller stops, its pins stay in force.

mod graph;
mod search;

use crate::Forwarder;
use crate::routes::Group;
use graph::{Graph, Path};
use search::PlacedFlow;
use serde::{Deserialize, Serialize};
use spillway::Result;
use spillway::units::{Rate, Time};
use spillway::wire::{Address, Prefix};
use std::collections::BTreeMap;

/// A flow keeps its path for this many rounds after it was last large, so that the path survives
/// the pauses of a job.
pub(crate) const MAX_IDLE_ROUNDS: u32 = 50;
/// The most pins in one order: as many as fit in a request to a control socket.
const PINS_PER_ORDER: usize = 128;

/// A request from the controller to a switch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PlanRequest(Request);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Asks for the large flows, and for the switch's topology unless it still has this version.
    Survey(Option<u64>),
    Pins(Vec<Pin>),
}

/// A switch's answer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PlanReply {
    flows: Vec<LargeFlow>,
    map: Option<Topology>,
}

/// A flow, and the port that it is to take.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pin(pub u64, pub usize);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LargeFlow {
    pub flow: u64,
    pub destination: Address,
    pub port: usize,
}

/// What one switch knows of the fabric.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Topology {
    version: u64,
    addresses: Vec<Address>,
    /// By port.
    rates: Vec<Option<Rate>>,
    /// The port and the gateway of each usable hop to each network.
    routes: Vec<(Prefix, Vec<(usize, Address)>)>,
}

/// Plans the paths of one fabric.
pub struct Controller {
    /// The topology that each switch last reported.
    maps: Vec<Option<Topology>>,
    /// For each switch, whether it failed to answer its last order.
    lost: Vec<bool>,
    graph: Graph,
    /// Each flow, and for how many rounds it has not been large.
    flows: BTreeMap<u64, (PlacedFlow, u32)>,
}

impl Controller {
    /// Makes a controller for this many switches.
    pub fn new(switches: usize) -> Self {
        let (maps, lost) = (vec![None; switches], vec![false; switches]);
        Self { maps, lost, graph: Graph::default(), flows: BTreeMap::new() }
    }

    /// Surveys every switch, and plans again if flows or links have changed. Returns how many flows
    /// it has moved.
    ///
    /// `send` delivers an order to the switch with that number, and returns a closure that waits
    /// for the answer. All switches are asked before any answer is awaited, so that their surveys
    /// cover the same moment.
    ///
    /// A switch that does not answer makes this an error, but the others are still planned for.
    pub fn round<A: FnOnce() -> Result<PlanReply>>(
        &mut self,
        mut send: impl FnMut(usize, PlanRequest) -> Result<A>,
    ) -> Result<usize> {
        let (mut failure, mut moved) = (None, 0);
        let mut ask_all = |orders: Vec<(usize, Request)>, lost: &mut [bool]| {
            let sent =
                orders.into_iter().map(|(switch, it)| (switch, send(switch, PlanRequest(it))));
            let await_answer = |(switch, sent): (usize, Result<A>)| {
                let survey = sent.and_then(|answer| answer());
                lost[switch] = survey.is_err();
                survey.map_err(|error| failure = Some(error)).unwrap_or_default()
            };
            Vec::from_iter(Vec::from_iter(sent).into_iter().map(await_answer))
        };
        // A switch that missed an order is asked for its topology again. Any topology in an answer
        // triggers a new plan, which brings that switch the pins that it missed.
        let known = self.maps.iter().zip(&self.lost).map(|(map, is_lost)| {
            Request::Survey(map.as_ref().filter(|_| !is_lost).map(|it| it.version))
        });
        let mut surveys = ask_all(known.enumerate().collect(), &mut self.lost);
        if self.take_maps(&mut surveys) | self.take_flows(&surveys) {
            let mut flows = Vec::from_iter(self.flows.values_mut().map(|(placed, _)| placed));
            moved = search::balance(&self.graph, &mut flows);
            let pins = self.pins();
            for part in 0..pins.iter().map(Vec::len).max().unwrap_or(0).div_ceil(PINS_PER_ORDER) {
                let orders = (0..pins.len()).filter(|&it| !self.lost[it]).filter_map(|switch| {
                    Some((
                        switch,
                        Request::Pins(pins[switch].chunks(PINS_PER_ORDER).nth(part)?.into()),
                    ))
                });
                ask_all(orders.collect(), &mut self.lost);
            }
        }
        failure.map_or(Ok(moved), Err)
    }

    /// Stores the topologies in `surveys`, and rebuilds the graph. Returns whether there were any.
    fn take_maps(&mut self, surveys: &mut [PlanReply]) -> bool {
        let has_changed = surveys.iter().any(|survey| survey.map.is_some());
        if has_changed {
            for (known, survey) in self.maps.iter_mut().zip(surveys) {
                *known = survey.map.take().or(known.take()).or_else(|| Some(Topology::default()));
            }
            self.graph = Graph::new(&Vec::from_iter(self.maps.iter().flatten()));
        }
        has_changed
    }

    /// Updates the large flows from `surveys`. Returns whether any flow has come or gone.
    fn take_flows(&mut self, surveys: &[PlanReply]) -> bool {
        let mut sightings: BTreeMap<u64, (Address, Path)> = BTreeMap::new();
        for (switch, survey) in surveys.iter().enumerate() {
            for it in &survey.flows {
                sightings
                    .entry(it.flow)
                    .or_insert((it.destination, Path::new()))
                    .1
                    .push((switch, it.port));
            }
        }
        let before = self.flows.len();
        self.flows.retain(|flow, (_, idle)| {
            *idle = if sightings.contains_key(flow) { 0 } else { *idle + 1 };
            *idle <= MAX_IDLE_ROUNDS
        });
        let mut has_changed = self.flows.len() < before;
        for (flow, (destination, seen)) in sightings {
            // A survey may catch a flow at only some of its switches, so its start can move upstream.
            let known = self.flows.get(&flow).map(|(placed, _)| placed.start);
            let start = self.graph.first_of(destination, seen.iter().map(|it| it.0).chain(known));
            if known != Some(start) {
                let path = self.graph.follow(start, destination, &seen);
                self.flows.insert(flow, (PlacedFlow { start, destination, path }, 0));
                has_changed = true;
            }
        }
        has_changed
    }

    /// The pins to send to each switch.
    fn pins(&self) -> Vec<Vec<Pin>> {
        let mut pins = vec![Vec::new(); self.maps.len()];
        for (&flow, (placed, _)) in &self.flows {
            placed.path.iter().for_each(|&(switch, port)| pins[switch].push(Pin(flow, port)));
        }
        pins
    }
}

impl Forwarder {
    /// Carries out a controller's order. With any balancer but the planned one, the switch reports
    /// no flows and ignores pins.
    pub fn handle_order(&mut self, now: Time, order: &PlanRequest) -> PlanReply {
        let version = u64::from(self.epoch) << 32 | u64::from(self.routes.changes);
        match (&order.0, self.balancer.as_planned()) {
            (Request::Pins(pins), planned) => {
                planned.into_iter().for_each(|planned| planned.pin(pins));
                PlanReply::default()
            }
            (Request::Survey(known), planned) => PlanReply {
                flows: planned.map(|it| it.survey(now, &self.buffers.ports)).unwrap_or_default(),
                map: (*known != Some(version)).then(|| self.map(version)),
            },
        }
    }

    fn map(&self, version: u64) -> Topology {
        let ports = &self.config.ports;
        let route = |group: &Group| {
            let hops = group.usable.iter().filter_map(|hop| Some((hop.port, hop.gateway?)));
            (group.prefix, hops.collect())
        };
        Topology {
            version,
            addresses: ports.iter().flat_map(|it| &it.addresses).map(|own| own.address).collect(),
            rates: ports.iter().map(|port| port.rate).collect(),
            routes: self.routes.groups.iter().map(route).collect(),
        }
    }
}
