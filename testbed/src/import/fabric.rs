//! Provides the fabric that an imported workload runs on, and gives each endpoint one of its hosts.

use super::traffic::{Endpoint, Traffic, Transfer};
use super::{Format, ns3_topology};
use crate::model::scenario::{Edit, Kind, MAX_FILE, Scenario, Topology};
use spillway::document::{Document, suggest};
use spillway::units::Rate;
use spillway::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The default fabric's hosts on each leaf, if that takes no more than `MAX_LEAVES` in each site.
const HOSTS_PER_LEAF: usize = 16;
const MAX_LEAVES: usize = 64;
pub(super) const MAX_HOSTS: usize = 4096;

pub(super) struct Fabric {
    pub scenario: Scenario,
    pub topology: Topology,
    pub sites: Vec<usize>,
    /// For an ns-3 topology, its name and a `Traffic` with the remarks on it. Its hosts have the file's numbers.
    of_ns3: Option<(String, Traffic)>,
    is_default: bool,
}

/// The host of each endpoint.
pub(super) type Placement = BTreeMap<Endpoint, usize>;

impl Fabric {
    /// The fabric at `source`, or else the default one for `traffic`.
    pub fn new(source: Option<&Path>, traffic: &Traffic, edits: &[Edit]) -> Result<Self> {
        let scenario = match source {
            None => Scenario::read(Document::new("the default fabric", &default(traffic)?))?,
            Some(path) if !path.is_file() => Scenario::load(path)?,
            Some(path) => match Document::open_up_to(path, MAX_FILE)? {
                it if Format::of(&it) == Ok(Format::HpccTopology) => {
                    // A topology that is too large as it stands may fit without its idle hosts.
                    let used = traffic.numbers().filter(|_| traffic.declared_hosts == 0);
                    return Self::of_ns3(&it, None, edits).or_else(|error| {
                        used.map_or(Err(error), |used| Self::of_ns3(&it, Some(&used), edits))
                    });
                }
                it => Scenario::read_stored(it)?,
            },
        };
        Ok(Self { is_default: source.is_none(), ..Self::of(scenario.edited(edits)?) })
    }

    /// An ns-3 topology, with all its hosts or `only` some.
    pub fn of_ns3(file: &Document, only: Option<&BTreeSet<u64>>, edits: &[Edit]) -> Result<Self> {
        let (text, remarks) = ns3_topology::read(file, only)?;
        let scenario = Scenario::read(Document::new(file.name(), &(text + SETTINGS)))?;
        let of_ns3 = Some((file.name().into(), remarks));
        Ok(Self { of_ns3, ..Self::of(scenario.edited(edits)?) })
    }

    fn of(scenario: Scenario) -> Self {
        let topology = Topology::new(&scenario);
        let sites = topology.sites(&scenario, &scenario.settings_under(&[]));
        Self { scenario, topology, sites, of_ns3: None, is_default: false }
    }

    /// The number of hosts. They are the first devices.
    pub fn hosts(&self) -> usize {
        self.topology.devices.iter().filter(|it| it.kind == Kind::Host).count()
    }

    pub fn slowest_host(&self) -> Rate {
        let links = self.topology.devices[..self.hosts()].iter().map(|it| it.ports[0].link);
        links.map(|link| self.scenario.links[link].rate).min().unwrap_or(Rate::from_bps(0))
    }

    pub fn crosses(&self, transfer: &Transfer, placed: &Placement) -> bool {
        self.sites[placed[&transfer.from]] != self.sites[placed[&transfer.to]]
    }

    /// Gives each endpoint the host of its name, if all have one. Otherwise it divides the
    /// endpoints evenly among the sites, in order.
    pub fn place(&self, traffic: &mut Traffic) -> Result<Placement> {
        let hosts = &self.topology.devices[..self.hosts()];
        let by_name =
            BTreeMap::from_iter(hosts.iter().enumerate().map(|(i, it)| (&it.name[..], i)));
        let (endpoints, needed) =
            (Vec::from_iter(traffic.endpoints().into_iter().cloned()), traffic.hosts_needed());
        let keeps_numbers = self.of_ns3.is_some() && traffic.declared_hosts == 0;
        let name = |it: &Endpoint| match it {
            Endpoint::Number(number) if keeps_numbers => format!("h{number}"),
            other => other.to_string(),
        };
        if let Some((file, remarks)) = &self.of_ns3 {
            for remark in &remarks.remarks {
                remark
                    .lines
                    .iter()
                    .for_each(|&line| traffic.remark(line, &format!("in {file}, {}", remark.what)));
            }
        }
        let named = endpoints.iter().map(|it| Some((it.clone(), *by_name.get(&name(it)[..])?)));
        if let Some(placement) = named.collect() {
            return Ok(placement);
        }
        let known = endpoints.iter().filter(|it| by_name.contains_key(&name(it)[..])).count();
        if let Some(stray) = endpoints
            .iter()
            .map(name)
            .find(|it| known > 0 && !self.is_default && !by_name.contains_key(&it[..]))
        {
            let fix = suggest(&stray, by_name.keys());
            return Err(Error::new(format!("the fabric has no host `{stray}`")).fix(fix));
        }
        let positions = traffic.positions();
        let hosts = match needed <= self.hosts() {
            true => self.spread(needed, &positions),
            false => self.close_gaps(needed, &positions)?,
        };
        let sites = BTreeSet::from_iter(hosts.iter().map(|&host| self.sites[host])).len();
        if sites > 1 {
            traffic.notes.push(format!(
                "In their order, {needed} hosts are divided evenly among {sites} sites.{}",
                match needed - endpoints.len() {
                    0 => String::new(),
                    idle => format!(" Hosts count from 0, and no flow uses {idle} of them."),
                }
            ));
        }
        Ok(endpoints.into_iter().zip(hosts).collect())
    }

    /// Picks `count` hosts, the first of each site, and as many from each site as it can. Returns
    /// those at `positions`.
    fn spread(&self, count: usize, positions: &[usize]) -> Vec<usize> {
        let mut taken = BTreeMap::<usize, usize>::new();
        let turn = |host: usize| {
            (*taken.entry(self.sites[host]).and_modify(|it| *it += 1).or_default(), host)
        };
        let turns = BTreeSet::from_iter((0..self.hosts()).map(turn));
        let mut hosts = Vec::from_iter(turns.into_iter().take(count).map(|(_, host)| host));
        hosts.sort_by_key(|&host| (self.sites[host], host));
        positions.iter().map(|&position| hosts[position]).collect()
    }

    /// Divides `count` positions evenly among the sites, and gives a host only to those in use.
    fn close_gaps(&self, count: usize, positions: &[usize]) -> Result<Vec<usize>> {
        let mut free = BTreeMap::<usize, Vec<usize>>::new();
        (0..self.hosts()).rev().for_each(|it| free.entry(self.sites[it]).or_default().push(it));
        let mut free = Vec::from_iter(free.into_values());
        let sites = free.len();
        let hosts = positions.iter().map(|position| free[position * sites / count].pop());
        hosts.collect::<Option<_>>().ok_or_else(|| {
            let (used, own) = (positions.len(), self.hosts());
            Error::new(format!(
                "the workload's {used} hosts do not fit the sites of the fabric's {own}"
            ))
            .fix("name a larger --fabric, or leave that out")
        })
    }
}

const SETTINGS: &str = r#"
[settings]
shared_buffer = "32MB"
node_rate = "400Gbit"
node_pool = "1GiB"
node_choice = "load"
max_hold = "50ms"
ack_timeout = "67ms"
obey_every_nak = true
"#;

/// Two datacenters in which no link between switches is oversubscribed.
fn default(traffic: &Traffic) -> Result<String> {
    let (needed, positions) = (traffic.hosts_needed(), traffic.positions());
    let in_first = positions.iter().filter(|&position| 2 * position < needed).count();
    let each = match needed {
        ..=MAX_HOSTS => needed.div_ceil(2).max(1),
        _ => in_first.max(positions.len() - in_first),
    };
    if 2 * each > MAX_HOSTS {
        let most = MAX_HOSTS / 2;
        let cause =
            format!("the workload uses {each} hosts in one site, and the default has {most}");
        return Err(Error::new(cause).fix("import a part of the workload, or name a --fabric"));
    }
    let leaves = each.div_ceil(HOSTS_PER_LEAF).min(MAX_LEAVES);
    let per_leaf = each.div_ceil(leaves);
    Ok(format!(
        r#"version = 2

[topology]
kind = "two-datacenters"
leaves = {leaves}
spines = 1
hosts_per_leaf = {per_leaf}
rate = "100Gbit"
uplink_rate = "{per_leaf}00Gbit"
delay = "1us"
long_haul_delay = "2.5ms"
{SETTINGS}"#
    ))
}
