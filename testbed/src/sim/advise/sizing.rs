//! Sizes the nodes of a remedy: their switches, and the rate, cores, number and pool of their ports.

use super::attempt::{Attempt, is_as_fast, simulate};
use super::losses::Losses;
use super::remedy::Remedy;
use crate::model::plan::Plan;
use crate::model::scenario::{Place, Scenario, Settings};
use crate::report::Progress;
use spillway::Result;
use spillway::port::cost::worker_rate;
use spillway::units::{ByteCount, Rate};

/// The rates of the NICs that can be bought, in Gbit/s.
const PORT_GBPS: [u64; 7] = [1, 10, 25, 50, 100, 200, 400];
const MOST_NODES: usize = 100;
const MOST_CORES: u64 = 64;
/// The pool of each port while its backlog is being measured.
const AMPLE_POOL: u64 = 4 << 30;
/// The pool for each byte of backlog, with zero-copy frames and a quarter of the pool left free.
const POOL_FACTOR: u64 = 4;

pub(super) struct Sizing<'a> {
    scenario: &'a Scenario,
    pub remedy: Remedy,
    settings: Settings,
    /// The pool of each port, if the backlog needs no more: the scenario's, or the daemon's default.
    least_pool: ByteCount,
    /// The nodes for each switch whose ports have room for the load.
    enough: usize,
    /// The nodes that have room even if a NIC's hash sends all of a port's flows to one core.
    ample: usize,
}

impl<'a> Sizing<'a> {
    /// Plans the nodes without simulating them. The error says why `remedy` can have none.
    pub fn new(
        scenario: &'a Scenario,
        remedy: Remedy,
        base: &Settings,
        losses: &Losses,
    ) -> Result<Self, &'static str> {
        let mut settings = remedy.apply(base);
        settings.node_pool = Some(ByteCount(AMPLE_POOL * u64::from(settings.node_ports)));
        let with_one = scenario.variant(settings.clone()).or(Err("the switches have no room"))?;
        let plan = Plan::new(&with_one);
        let switches = useful_switches(&plan, losses);
        if switches.is_empty() {
            return Err("the lost traffic does not pass there");
        } else if switches.len() < plan.servers() {
            settings.node_place = Some(Place::Switches(switches));
        }
        // The switches' ports, their reserved buffers and the size of a simulation all set a limit.
        let is_too_many = |nodes| Ok(scenario.variant(with_count(&settings, nodes)).is_err());
        let limit = plan.room_for_nodes().min(MOST_NODES) + 1;
        let most = fewest(limit, limit, is_too_many).map_or(1, |too_many| too_many - 1);
        let own = plan.line_rate(plan.busiest_node().expect("there are nodes"));
        let faster = PORT_GBPS.map(|it| Rate::from_mbps(1000 * it));
        let faster = faster.into_iter().filter(|it| *it > own && base.node_rate.is_none());
        let with_rate = |rate| with_ports(&settings, rate, plan.frame_len());
        // One sender's traffic to one receiver cannot be split, so it may need a faster port.
        let fits = [own].into_iter().chain(faster).map(with_rate);
        let settings = fits.min_by_key(|it| left_out(scenario, it, most)).expect("one is tried");
        let enough = fewest_with_room(scenario, &settings, most);
        let mut one_core = settings.clone();
        one_core.node_cores = None;
        let ample = fewest_with_room(scenario, &one_core, most).max(2 * enough).min(most);
        let default_pool = spill_node::default_pool(settings.node_rate.unwrap_or(own), None);
        let least_pool = base.port_pool().unwrap_or(default_pool);
        Ok(Self { scenario, remedy, settings, least_pool, enough, ample })
    }

    /// Runs enough nodes and ample nodes under one seed. Returns the fewer, unless more gain more.
    pub fn screen(&self, baseline: &Attempt, bar: &Progress) -> Result<Attempt> {
        let mut both = [self.attempt(self.enough)?, self.attempt(self.ample)?];
        simulate(&mut both, &[baseline.typical_seed()], bar)?;
        let [enough, ample] = both;
        let is_better = ample.is_worthwhile(baseline) && !is_as_fast(enough.time(), ample.time());
        Ok(if is_better { ample } else { enough })
    }

    /// Finds the fewest nodes, and then the pool, that keep the gain of ample nodes under every seed.
    pub fn fit(&self, baseline: &Attempt, bar: &Progress) -> Result<Attempt> {
        let seeds = Vec::from_iter(baseline.trials.keys().copied());
        let mut ample = [self.attempt(self.ample)?];
        simulate(&mut ample, &seeds, bar)?;
        let [ample] = ample;
        if !ample.is_worthwhile(baseline) {
            return Ok(ample);
        }
        let if_as_good = |attempt: Attempt| -> Result<Option<Attempt>> {
            let mut one = [attempt];
            // Most that fail do so at once, so no more seeds start than there are cores.
            for seeds in seeds.chunks(rayon::current_num_threads()) {
                simulate(&mut one, seeds, bar)?;
                if seeds.iter().any(|&it| !is_as_fast(one[0].time_in(it), ample.time_in(it))) {
                    return Ok(None);
                }
            }
            Ok(one.into_iter().find(|it| it.is_worthwhile(baseline)))
        };
        let mut fewer = None;
        fewest(self.enough, self.ample, |nodes| {
            let found = if_as_good(self.attempt(nodes)?)?;
            Ok(found.map(|it| fewer = Some(it)).is_some())
        })?;
        let smaller = if_as_good(self.with_pool_for(fewer.as_ref().unwrap_or(&ample))?)?;
        Ok(smaller.or(fewer).unwrap_or(ample))
    }

    fn attempt(&self, nodes: usize) -> Result<Attempt> {
        let variant = self.scenario.variant(with_count(&self.settings, nodes))?;
        Ok(Attempt::new(self.remedy, variant))
    }

    /// `tried`, with the pool that its largest backlog needs. This must be simulated again, since
    /// the pool also sets a node's rings and ECN thresholds.
    fn with_pool_for(&self, tried: &Attempt) -> Result<Attempt> {
        let (plan, mut settings) = (tried.plan(), tried.variant.settings.clone());
        let packets = tried.trials.values().map(|it| it.peak_held_by_one).max().unwrap_or(0);
        let pool = (POOL_FACTOR * packets * plan.frame_len() as u64).max(self.least_pool.0);
        let pool = pool.next_multiple_of(1 << 20) * u64::from(settings.node_ports);
        settings.node_pool = Some(ByteCount(pool));
        Ok(Attempt::new(self.remedy, self.scenario.variant(settings)?))
    }
}

/// The switches whose nodes would carry data, in the sites where that data is lost.
fn useful_switches(plan: &Plan<'_>, losses: &Losses) -> Vec<String> {
    let sites = plan.topology.sites(plan.scenario, plan.settings);
    let has_loss = |switch: usize| losses.dropping.iter().any(|&it| sites[it] == sites[switch]);
    let useful = plan.policies.iter().filter(|(at, policy)| policy.has_load() && has_loss(**at));
    useful.map(|(&switch, _)| plan.topology.devices[switch].name.clone()).collect()
}

/// `settings` with ports of `rate`, and unless it names a number, the cores that fill them.
fn with_ports(settings: &Settings, rate: Rate, frame_len: usize) -> Settings {
    let (mut settings, ports) = (settings.clone(), u64::from(settings.node_ports));
    let each = rate.bps().div_ceil(worker_rate(settings.node_cost.0, frame_len).bps());
    settings.node_rate = Some(rate);
    settings.node_cores.get_or_insert((each.min(MOST_CORES / ports) * ports) as u8);
    settings
}

fn with_count(settings: &Settings, nodes: usize) -> Settings {
    let mut settings = settings.clone();
    settings.nodes_per_switch = Some(nodes);
    settings
}

/// How many receivers this many nodes for each switch would refuse. It is `None` if they are more
/// than the scenario can take.
fn left_out(scenario: &Scenario, settings: &Settings, nodes: usize) -> Option<usize> {
    let variant = scenario.variant(with_count(settings, nodes)).ok()?;
    Some(Plan::new(&variant).receivers_left_out())
}

/// The fewest nodes for each switch that refuse no more receivers than `most` nodes do.
fn fewest_with_room(scenario: &Scenario, settings: &Settings, most: usize) -> usize {
    let least = left_out(scenario, settings, most);
    fewest(1, most, |nodes| Ok(left_out(scenario, settings, nodes) <= least)).unwrap_or(most)
}

/// The smallest number from 1 to `most` that `is_enough`, which `most` is taken to be. It tries
/// `guess` first, and then bisects. The result is the last number that passed, if any did.
fn fewest(
    guess: usize,
    most: usize,
    mut is_enough: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    let (mut too_few, mut enough, mut next) = (0, most, guess.min(most.saturating_sub(1)));
    while enough - too_few > 1 {
        *if is_enough(next)? { &mut enough } else { &mut too_few } = next;
        next = too_few.midpoint(enough);
    }
    Ok(enough)
}

#[cfg(test)]
mod tests {
    use super::fewest;

    #[test]
    fn the_search_finds_the_smallest_sufficient_number_from_any_guess() {
        for (guess, needed) in [(1, 1), (1, 7), (40, 3), (5, 50), (50, 49)] {
            assert_eq!(fewest(guess, 50, |it| Ok(it >= needed)), Ok(needed));
        }
    }
}
