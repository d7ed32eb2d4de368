//! Describes what a scenario's hosts send: single flows, and jobs whose steps wait for each other.

use super::check::{LocatedError, MAX_CONNECTION_BYTES, fail_at};
use super::{Name, Scenario, Settings};
use serde::Deserialize;
use spillway::document::Spanned;
use spillway::units::{ByteCount, Rate, Span};

const DEFAULT_DSCP: u8 = 26;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Flow {
    /// A name that other flows can wait for.
    pub name: Option<Name>,
    /// The sending host.
    pub from: Name,
    /// The receiving host.
    pub to: Name,
    /// The bytes to send, up to `16GiB`.
    size: Option<ByteCount>,
    /// Whether the flow has no size, and sends until the run's time limit.
    #[serde(default)]
    endless: bool,
    /// When the flow starts, at the earliest [default: 0]
    #[serde(default)]
    pub start: Span,
    /// The flows or barriers to wait for: `"a"` until `a` is acknowledged, `"a.received"` until its
    /// receiver has it all, or `"a.sent"` until its last packet has first left.
    #[serde(default)]
    pub after: Vec<Name>,
    /// How many of those it needs [default: all]
    pub wait_for: Option<usize>,
    /// How many such flows there are [default: 1]
    count: Option<u32>,
    /// The flow's class [default: 26]
    dscp: Option<u8>,
    /// The fastest that each flow sends [default: that of the sender's link]
    rate: Option<Rate>,
    /// Report the flow's time in `local_fct_ms`, and not in `fct_ms` [default: false]
    #[serde(default)]
    local: bool,
    /// Report it in `bystander_fct_ms`. The lab also runs bystanders alone, for comparison
    /// [default: false]
    #[serde(default)]
    bystander: bool,
}

/// A point that flows can wait for, and that sends nothing itself.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Barrier {
    /// The name that flows wait for.
    pub name: Name,
    /// As for a flow.
    pub after: Vec<Name>,
    /// As for a flow.
    pub wait_for: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Pattern {
    AllReduce,
    ReduceScatter,
    AllGather,
    AllToAll,
    SendRecv,
    Incast,
    Compute,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Job {
    /// The job's name.
    pub name: Name,
    /// What its hosts exchange in each round.
    pub kind: Pattern,
    /// A list of names, or of ranges like `"h1..h8"` [default: all hosts]
    hosts: Option<Vec<Name>>,
    /// How many hosts work together. The job runs once in each group [default: all of `hosts`]
    pub group: Option<usize>,
    /// Whether a group's hosts are spread evenly through the list. With four hosts and `group = 2`,
    /// true pairs `h1` with `h3` [default: false]
    #[serde(default)]
    interleave: bool,
    /// Each host's data in one round. One step may send `16GiB` to a host, and the job 256 GiB.
    pub size: Option<ByteCount>,
    /// `size` is divided by this before it is sent.
    pub compression: Option<f64>,
    /// The number of rounds, up to 100,000 [default: 1]
    rounds: Option<u32>,
    /// The connections from one host to another, which share the data and the `rate` equally
    /// [default: 1]
    queue_pairs: Option<u16>,
    /// How long a host computes at the start of each round [default: 0]
    #[serde(default)]
    pub compute: Span,
    /// Earlier jobs. A host starts this job when it has finished its own part of those.
    #[serde(default)]
    pub after: Vec<Name>,
    /// When the job starts [default: 0]
    #[serde(default)]
    pub start: Span,
    /// As for a flow.
    dscp: Option<u8>,
    /// As for a flow, from one host to another.
    rate: Option<Rate>,
    /// As for a flow.
    #[serde(default)]
    local: bool,
    /// As for a flow.
    #[serde(default)]
    bystander: bool,
    /// The device numbers of the job's hosts.
    #[serde(skip)]
    pub members: Vec<usize>,
}

/// Which figure a connection's time counts toward.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Main,
    Local,
    Bystander,
}

/// What the connections of one flow or job have in common.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Demand {
    pub connections: u64,
    /// Each connection carries this many transfers, of `size` bytes each.
    pub transfers: u64,
    pub size: u64,
    pub dscp: u8,
    pub rate: Option<Rate>,
    pub role: Role,
    pub is_endless: bool,
}

impl Scenario {
    /// Gives each endless flow more bytes than its host can send within the time limit.
    pub(super) fn size_endless_flows(&mut self, settings: &Settings) -> Result<(), LocatedError> {
        for flow in &mut self.flows {
            if flow.size.is_some() == flow.endless {
                let cause = "a flow needs either a `size` or `endless = true`";
                return fail_at(flow.from.span(), cause, "give one of them");
            }
            if flow.endless {
                let own = self.links.iter().find(|it| it.ends.get_ref().contains(&flow.from));
                let bytes = own.map_or(0, |it| it.rate.bytes_in(settings.time_limit.0));
                flow.size = Some(ByteCount(bytes.clamp(1, MAX_CONNECTION_BYTES)));
            }
        }
        Ok(())
    }
}

impl Role {
    fn new(local: bool, bystander: bool) -> Self {
        match (local, bystander) {
            (_, true) => Self::Bystander,
            (true, false) => Self::Local,
            (false, false) => Self::Main,
        }
    }
}

impl Demand {
    pub fn bytes(&self) -> u64 {
        self.connections * self.transfers * self.size
    }

    pub fn packets(&self, mtu: usize) -> u64 {
        self.connections * self.transfers * self.size.div_ceil(mtu as u64)
    }
}

impl Flow {
    pub fn demand(&self) -> Demand {
        Demand {
            connections: self.count.unwrap_or(1).into(),
            transfers: 1,
            size: self.size.map_or(0, |it| it.0),
            dscp: self.dscp.unwrap_or(DEFAULT_DSCP),
            rate: self.rate,
            role: Role::new(self.local, self.bystander),
            is_endless: self.endless,
        }
    }
}

impl Job {
    /// The device numbers of the job's hosts. `a..b` means those two and all hosts between them.
    pub(super) fn find_members(&self, scenario: &Scenario) -> Result<Vec<usize>, LocatedError> {
        let Some(names) = &self.hosts else { return Ok((0..scenario.hosts.len()).collect()) };
        let mut members = Vec::new();
        for name in names {
            let (first, last) =
                name.get_ref().split_once("..").unwrap_or((name.get_ref(), name.get_ref()));
            let number = |text: &str| scenario.host(&Spanned::new(name.span(), text.trim().into()));
            let (first, last) = (number(first)?, number(last)?);
            members.extend((first..=last).chain((last..=first).rev().filter(|_| last < first)));
            // A list this long must repeat a host, which `check_job` then reports.
            members.truncate(scenario.hosts.len() + 1);
        }
        Ok(members)
    }

    pub fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(1)
    }

    /// The connections from one host to another. They share the data and the `rate` equally.
    pub fn queue_pairs(&self) -> u64 {
        self.queue_pairs.unwrap_or(1).into()
    }

    pub fn group_len(&self) -> usize {
        self.group.unwrap_or(self.members.len())
    }

    pub fn steps_per_round(&self) -> u32 {
        // A ring passes each part round once to sum it, and once more to spread the sum.
        match self.kind {
            Pattern::AllReduce => 2 * (self.group_len() as u32 - 1),
            Pattern::ReduceScatter | Pattern::AllGather => self.group_len() as u32 - 1,
            Pattern::AllToAll | Pattern::SendRecv | Pattern::Incast | Pattern::Compute => 1,
        }
    }

    /// Each sender, with each host that it sends to.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        let (len, groups) = (self.group_len(), self.members.len() / self.group_len());
        let member = |group, i| {
            self.members[if self.interleave { group + i * groups } else { group * len + i }]
        };
        let peers = |i: usize| match self.kind {
            Pattern::AllReduce | Pattern::ReduceScatter | Pattern::AllGather => i + 1..i + 2,
            Pattern::SendRecv => i + 1..len.min(i + 2),
            Pattern::AllToAll => i + 1..i + len,
            Pattern::Incast if i > 0 => 0..1,
            Pattern::Incast | Pattern::Compute => 0..0,
        };
        let within =
            Vec::from_iter((0..len).flat_map(|i| peers(i).map(move |peer| (i, peer % len))));
        (0..groups)
            .flat_map(|group| {
                within.iter().map(move |&(a, b)| (member(group, a), member(group, b)))
            })
            .collect()
    }

    pub fn demand(&self) -> Demand {
        let (len, size) = (self.group_len() as u64, self.size.map_or(0, |it| it.0));
        let size = self.compression.map_or(size, |ratio| (size as f64 / ratio).ceil() as u64);
        let (each_group, size) = match self.kind {
            Pattern::AllReduce | Pattern::ReduceScatter | Pattern::AllGather => {
                (len, size.div_ceil(len))
            }
            Pattern::AllToAll => (len * (len - 1), size.div_ceil(len)),
            Pattern::SendRecv | Pattern::Incast => (len - 1, size),
            Pattern::Compute => (0, 0),
        };
        Demand {
            connections: each_group * (self.members.len() as u64 / len) * self.queue_pairs(),
            transfers: u64::from(self.rounds()) * u64::from(self.steps_per_round()),
            size: size.div_ceil(self.queue_pairs()),
            dscp: self.dscp.unwrap_or(DEFAULT_DSCP),
            rate: self.rate.map(|it| Rate::from_bps(it.bps() / self.queue_pairs())),
            role: Role::new(self.local, self.bystander),
            is_endless: false,
        }
    }
}
