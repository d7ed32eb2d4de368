//! The forwarder's config file. `docs/forwarder.md` describes it.

use serde::{Deserialize, Serialize};
use spillway::Result;
use spillway::document::{Document, Spanned, unplaced};
use spillway::ecn::Thresholds;
use spillway::port::Io;
use spillway::units::{ByteCount, Rate, Span};
use spillway::wire::{Address, Mac, Prefix, TunnelKind};
use std::path::PathBuf;
use std::time::Duration;

const VERSION: u32 = 1;
pub(crate) const PRIORITIES: usize = 8;

/// The whole file.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    version: u32,
    /// The memory for all buffers and delay lines.
    pub pool: ByteCount,
    /// The kind of socket.
    pub io: Io,
    /// How a flow picks among equal routes.
    pub balance: Balance,
    /// The pause after which a flow may take another route, under [`Balance::Flowlet`].
    pub flowlet_gap: Span,
    /// The key of the flow hash. Switches in a row need different ones.
    pub seed: u32,
    /// The queue lengths between which packets are marked.
    pub ecn: Option<Thresholds>,
    /// How often each queue tunes its own thresholds, up to those of `ecn`.
    pub tune_ecn: Option<Span>,
    /// Send CNPs in place of marks: to each flow, at most one in this time.
    pub cnp_interval: Option<Span>,
    /// The buffer that all ports share, on top of each one's own limit.
    pub shared_buffer: Option<ByteCount>,
    /// Whether a packet that would be deflected, and has no node, goes to a neighbouring switch.
    pub deflect_to_neighbours: bool,
    /// The ports.
    #[serde(rename = "port")]
    pub ports: Vec<Port>,
    /// Routes beyond the ports' own networks.
    #[serde(rename = "route")]
    pub routes: Vec<Route>,
    /// MACs that need no look-up.
    #[serde(rename = "neighbour")]
    pub neighbours: Vec<Neighbour>,
    /// How each DSCP is queued. Others go by their top three bits, and are never deflected.
    #[serde(rename = "class")]
    pub classes: Vec<Class>,
    /// Where and how to deflect.
    pub deflect: Option<Deflect>,
    /// Where to route the classes that would otherwise be deflected.
    pub steer: Option<Steer>,
    /// When to pause the senders of lossless classes.
    pub pfc: Option<Pfc>,
    /// How to notice a dead link, and how soon to route around it.
    pub failover: Option<Failover>,
}

/// How a flow picks among equal routes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Balance {
    /// By the hash of its five-tuple.
    #[default]
    Ecmp,
    /// Afresh after each pause.
    Flowlet,
    /// Each packet takes the next route in turn.
    Spray,
    /// Each packet takes the route with the shortest queue.
    Adaptive,
    /// As a [controller](crate::plan) has pinned it, and until then by its hash.
    Planned,
}

/// One port.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Port {
    /// Its interface.
    pub iface: Spanned<String>,
    /// Its own addresses, with their networks' lengths.
    pub addresses: Vec<Prefix>,
    /// Its line rate, if it has a limit.
    pub rate: Option<Rate>,
    /// The propagation delay of what it sends.
    #[serde(default)]
    pub delay: Span,
    /// The delay of what it receives, for a peer that cannot supply its own.
    #[serde(default)]
    pub ingress_delay: Span,
    /// The buffer that its queues share.
    #[serde(default = "Port::default_buffer")]
    pub buffer: ByteCount,
    /// What each lossless class may bring in after it has been told to pause.
    pub headroom: Option<ByteCount>,
    /// A pcap file to write its traffic to.
    pub capture: Option<PathBuf>,
}

/// One route.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    /// Where it leads.
    pub prefix: Prefix,
    /// Its equal next hops.
    pub via: Spanned<Vec<Address>>,
}

/// A MAC that needs no look-up.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Neighbour {
    /// Its IP address.
    pub address: Address,
    /// Its MAC.
    pub mac: Mac,
}

/// How one DSCP is queued.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Class {
    /// The DSCP.
    pub dscp: Spanned<u8>,
    /// Its queue, from 0 to 7. A higher one always goes first.
    pub priority: Option<u8>,
    /// Its queue may hold this many bytes for each that is free in the port's buffer.
    pub alpha: Option<f64>,
    /// Whether its RoCEv2 packets are deflected instead of dropped.
    #[serde(default)]
    pub deflect: bool,
    /// Whether its senders are paused instead, under [`Config::pfc`].
    #[serde(default)]
    pub lossless: bool,
}

/// Priority flow control. The thresholds are of the bytes that are queued, of one priority, from
/// one port.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Pfc {
    /// Above this, the port's peer is paused.
    pub xoff: ByteCount,
    /// At this it may go on. The default is half of `xoff`.
    pub xon: Option<ByteCount>,
    /// A queue that has been paused for this long is emptied, and ignores pauses for as long again.
    pub watchdog: Span,
}

/// Moving traffic off dead links.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Failover {
    /// Whether a lost carrier counts. Without it, only silence does.
    pub carrier: bool,
    /// How often neighbouring switches hear from this one.
    pub heartbeat: Span,
    /// How long one of them may be silent. The default is three and a half heartbeats.
    pub timeout: Option<Span>,
    /// How long after a link's change the routes follow, to stand in for a routing protocol.
    pub delay: Span,
}

/// Which node a flow's first deflected packet goes to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NodeChoice {
    /// Always the same one, while that is alive and has room.
    #[default]
    Hash,
    /// The one with the fewest flows. It needs credit.
    Load,
}

/// Where and how to deflect.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Deflect {
    /// The nodes, each on the network of a port.
    pub nodes: Spanned<Vec<Address>>,
    /// The tunnel to them.
    pub tunnel: Spanned<TunnelKind>,
    /// Whether, and to whom, credit is granted.
    pub credit: Credit,
    /// Whether a flow follows its deflected packets. It needs credit.
    pub detour: bool,
    /// How a flow picks its node.
    pub node_choice: NodeChoice,
    /// How often grants are repeated.
    pub heartbeat: Span,
    /// How long a node may be silent, or granted packets fail to return.
    pub timeout: Span,
}

/// Where to route whole classes, as a stock switch can.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Steer {
    /// The nodes, each on the network of a port.
    pub nodes: Spanned<Vec<Address>>,
    /// The tunnel that takes copies of marked packets to them.
    pub tunnel: Spanned<TunnelKind>,
    /// A node's packet that joins a longer queue than this is marked, and mirrored to that node.
    pub mark_above: ByteCount,
    /// Whether the switch does that. Without it, it only routes.
    pub mirror: bool,
    /// The networks whose packets are steered. With none, every sender's are.
    pub from: Vec<Prefix>,
    /// The destinations that are steered, and through which node. With none, every destination is,
    /// and a hash of its address picks the node.
    #[serde(rename = "rule")]
    pub rules: Vec<SteerRule>,
}

/// A policy route through one node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SteerRule {
    /// The receivers that it applies to.
    pub to: Prefix,
    /// The senders that it applies to, if not all.
    pub from: Option<Prefix>,
    /// One of [`Steer::nodes`].
    pub node: Spanned<Address>,
}

impl SteerRule {
    /// A route through `node` for what goes to `to`.
    pub fn new(to: Prefix, from: Option<Prefix>, node: Address) -> Self {
        Self { to, from, node: unplaced(node) }
    }
}

impl Steer {
    /// The key, session or VNI of that tunnel.
    pub const MARK_TUNNEL: u32 = 1;
}

impl Default for Steer {
    fn default() -> Self {
        let Deflect { nodes, tunnel, .. } = Deflect::default();
        let (from, rules) = Default::default();
        Self { nodes, tunnel, mark_above: ByteCount(50_000), mirror: true, from, rules }
    }
}

/// Whether, and to whom, credit is granted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Credit {
    /// To nobody: the switch only deflects, as a stock one does.
    Off,
    /// To each node, for all its flows together.
    #[default]
    Pooled,
    /// To each flow, in equal shares. This is for comparison.
    PerFlow,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: VERSION,
            pool: ByteCount(64 << 20),
            io: Io::Auto,
            balance: Balance::default(),
            flowlet_gap: Span(Duration::from_micros(500)),
            seed: 0,
            ecn: None,
            tune_ecn: None,
            cnp_interval: None,
            shared_buffer: None,
            deflect_to_neighbours: false,
            ports: Vec::new(),
            routes: Vec::new(),
            neighbours: Vec::new(),
            classes: Vec::new(),
            deflect: None,
            steer: None,
            pfc: None,
            failover: None,
        }
    }
}

impl Default for Pfc {
    fn default() -> Self {
        let watchdog = Span(Duration::from_millis(200));
        Self { xoff: ByteCount(100_000), xon: None, watchdog }
    }
}

impl Default for Failover {
    fn default() -> Self {
        let heartbeat = Span(Duration::from_millis(10));
        Self { carrier: true, heartbeat, timeout: None, delay: Span::default() }
    }
}

impl Default for Deflect {
    fn default() -> Self {
        Self {
            nodes: unplaced(Vec::new()),
            tunnel: unplaced(TunnelKind::Gre),
            credit: Credit::default(),
            detour: true,
            node_choice: NodeChoice::default(),
            heartbeat: Span(Duration::from_millis(10)),
            timeout: Span(Duration::from_millis(100)),
        }
    }
}

impl Port {
    /// A port with no limit on its rate, and no delay.
    pub fn new(iface: &str, addresses: Vec<Prefix>) -> Self {
        let (iface, buffer) = (unplaced(iface.into()), Self::default_buffer());
        Self {
            iface,
            addresses,
            rate: None,
            delay: Span::default(),
            ingress_delay: Span::default(),
            buffer,
            headroom: None,
            capture: None,
        }
    }

    /// The headroom that loses nothing, if a pause takes `slack` longer to act than the cable
    /// explains: all that can come in a round trip, and the frames that both ends are amid.
    pub fn headroom_for(&self, mtu: usize, slack: Duration) -> ByteCount {
        let in_flight = self.rate.map_or(0, |rate| rate.bytes_in(2 * self.delay.0 + slack));
        ByteCount(in_flight + 4 * mtu as u64)
    }

    fn default_buffer() -> ByteCount {
        ByteCount(1 << 20)
    }
}

impl Route {
    /// A route to `prefix` by any of `via`.
    pub fn new(prefix: Prefix, via: Vec<Address>) -> Self {
        Self { prefix, via: unplaced(via) }
    }
}

impl Config {
    /// Reads and checks a config.
    pub fn read(document: &Document) -> Result<Self> {
        let config: Self = document.parse(VERSION)?;
        crate::check::check(&config, document)?;
        Ok(config)
    }

    /// The port whose network `address` is on, and that port's own address there.
    pub(crate) fn port_toward(&self, address: Address) -> Option<(usize, Address)> {
        let own = |(i, port): (usize, &Port)| {
            Some((i, port.addresses.iter().find(|it| it.contains(address))?.address))
        };
        self.ports.iter().enumerate().find_map(own)
    }
}
