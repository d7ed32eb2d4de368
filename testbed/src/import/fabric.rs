//! Provides the fabric that an imported workload runs on, and gives each endpoint one of its hosts.

use super::traffic::{Endpoint, Traffic, Transfer};
use super::{Format, hpcc};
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
    /// For an HPCC topology, a `Traffic` with the remarks on it. Its hosts have the file's numbers.
    of_hpcc: Option<(String, Traffic)>,
    is_default: bool,
}

/// The host of each endpoint.
pub(super) type Placement = BTreeMap<Endpoint, usize>;

impl Fabric {
    /// The fabric at `source`, or else the default one for this many hosts.
    pub fn new(source: Option<&Path>, hosts: usize, edits: &[Edit]) -> Result<Self> {
        let scenario = match source {
            None => Scenario::read(Document::new("the default fabric", &default(hosts)?))?,
            Some(path) if !path.is_file() => Scenario::load(path)?,
            Some(path) => match Document::open_up_to(path, MAX_FILE)? {
                it if Format::of(&it) == Ok(Format::HpccTopology) => {
                    return Self::of_hpcc(&it, edits);
                }
                it => Scenario::read_stored(it)?,
            },
        };
        Ok(Self { is_default: source.is_none(), ..Self::of(scenario.edited(edits)?) })
    }

    pub fn of_hpcc(document: &Document, edits: &[Edit]) -> Result<Self> {
        let (text, remarks) = hpcc::topology(document)?;
        let text = text + SETTINGS;
        let name = format!("the fabric of {}", document.name());
        let scenario = Scenario::read(Document::new(&name, &text))?.edited(edits)?;
        Ok(Self { of_hpcc: Some((document.name().into(), remarks)), ..Self::of(scenario) })
    }

    fn of(scenario: Scenario) -> Self {
        let topology = Topology::new(&scenario);
        let sites = topology.sites(&scenario, &scenario.settings_under(&[]));
        Self { scenario, topology, sites, of_hpcc: None, is_default: false }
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
        let keeps_numbers = self.of_hpcc.is_some() && traffic.declared_hosts == 0;
        let name = |it: &Endpoint| match it {
            Endpoint::Number(number) if keeps_numbers => format!("h{number}"),
            other => other.to_string(),
        };
        if let Some((file, remarks)) = &self.of_hpcc {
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
        let spread = self.spread(needed)?;
        let has_ranks = endpoints.iter().all(|it| it.rank().is_some());
        let host = |i: usize, it: &Endpoint| {
            spread[it.rank().filter(|_| has_ranks).map_or(i, |it| it as usize)]
        };
        let sites = BTreeSet::from_iter(spread.iter().map(|&host| self.sites[host])).len();
        if sites > 1 {
            traffic.notes.push(format!(
                "In their order, {needed} hosts are divided evenly among {sites} sites.{}",
                match needed - endpoints.len() {
                    0 => String::new(),
                    idle => format!(" Hosts count from 0, and no flow uses {idle} of them."),
                }
            ));
        }
        Ok(endpoints.iter().enumerate().map(|(i, it)| (it.clone(), host(i, it))).collect())
    }

    /// Picks `count` hosts, the first of each site, and as many from each site as it can.
    fn spread(&self, count: usize) -> Result<Vec<usize>> {
        if count > self.hosts() {
            let cause = format!("the workload has {count} hosts, and the fabric {}", self.hosts());
            return Err(Error::new(cause).fix("name a larger --fabric, or leave that out"));
        }
        let mut taken = BTreeMap::<usize, usize>::new();
        let turn = |host: usize| {
            (*taken.entry(self.sites[host]).and_modify(|it| *it += 1).or_default(), host)
        };
        let turns = BTreeSet::from_iter((0..self.hosts()).map(turn));
        let mut hosts = Vec::from_iter(turns.into_iter().take(count).map(|(_, host)| host));
        hosts.sort_by_key(|&host| (self.sites[host], host));
        Ok(hosts)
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
fn default(hosts: usize) -> Result<String> {
    if hosts > MAX_HOSTS {
        let error = Error::new(format!(
            "the workload numbers {hosts} hosts, and the default fabric has up to {MAX_HOSTS}"
        ));
        return Err(error.fix("number the hosts from 0 without gaps, or name a --fabric"));
    }
    let each = hosts.div_ceil(2).max(1);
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
