//! Defines the forwarder's config file, which `docs/lab.md` describes.

use serde::{Deserialize, Serialize};
use spillway::Result;
use spillway::document::{Document, Spanned, VERSION, unplaced};
use spillway::ecn::Thresholds;
use spillway::port::Io;
use spillway::units::{ByteCount, Rate, Span};
use spillway::wire::{Address, Mac, Prefix, TunnelKind};
use std::path::PathBuf;
use std::time::Duration;

pub(crate) const PRIORITIES: usize = 8;

/// The whole file.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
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
    /// The key of the flow hash. Switches that follow each other on a path need different keys.
    pub seed: u32,
    /// The queue lengths between which packets are marked.
    pub ecn: Option<Thresholds>,
    /// How often each queue tunes its own thresholds, up to those of `ecn`.
    pub tune_ecn: Option<Span>,
    /// If set, the switch sends CNPs in place of ECN marks, at most one to each flow in this time.
    pub cnp_interval: Option<Span>,
    /// The buffer that all ports share, on top of each one's own limit.
    pub shared_buffer: Option<ByteCount>,
    /// Whether a packet that would be deflected, and has no node, goes to a neighbouring switch.
    pub deflect_to_neighbours: bool,
    /// Whether the headers of a RoCEv2 request that finds no room go back to its sender.
    pub trim: bool,
    /// The ports.
    #[serde(rename = "port")]
    pub ports: Vec<Port>,
    /// Routes beyond the ports' own networks.
    #[serde(rename = "route")]
    pub routes: Vec<Route>,
    /// Static neighbours, whose MACs need no ARP or NDP look-up.
    #[serde(rename = "neighbour")]
    pub neighbours: Vec<Neighbour>,
    /// How each DSCP is queued. A DSCP that is not listed takes its top three bits as its priority,
    /// and is never deflected.
    #[serde(rename = "class")]
    pub classes: Vec<Class>,
    /// Where and how to deflect.
    pub deflect: Option<Deflect>,
    /// Which nodes to steer through. This applies to the classes that would otherwise be deflected.
    pub steer: Option<Steer>,
    /// When to pause the senders of lossless classes.
    pub pfc: Option<Pfc>,
    /// How to notice a dead link, and how soon to route around it.
    pub failover: Option<Failover>,
}

/// How a flow picks among equal routes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Balance {
    /// The hash of the flow's five-tuple picks the route.
    #[default]
    Ecmp,
    /// The flow picks a route again after each pause of `flowlet_gap`.
    Flowlet,
    /// Each packet takes the next route in turn.
    Spray,
    /// Each packet takes the route with the shortest queue.
    Adaptive,
    /// The flow takes the route that a controller has pinned it to, and until then
    /// goes by its hash.
    Planned,
}

/// One port.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    /// The delay added to what the port receives, for a peer that cannot delay what it sends.
    #[serde(default)]
    pub ingress_delay: Span,
    /// The buffer that its queues share.
    #[serde(default = "Port::default_buffer")]
    pub buffer: ByteCount,
    /// The bytes that each lossless class may still bring in after its sender has been paused.
    pub headroom: Option<ByteCount>,
    /// False turns PFC off on this port, so that all that comes in by it is lossy.
    pub pfc: Option<bool>,
    /// False turns ECN marking off in this port's queues.
    pub ecn: Option<bool>,
    /// Its queues' ECN thresholds, in place of their classes' and the switch's.
    pub ecn_thresholds: Option<Thresholds>,
    /// A pcap file to write its traffic to.
    pub capture: Option<PathBuf>,
}

/// One route.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The destination network.
    pub prefix: Prefix,
    /// The next hops, all of equal cost.
    pub via: Spanned<Vec<Address>>,
}

/// A static neighbour, whose MAC needs no ARP or NDP look-up.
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
pub struct Class {
    /// The DSCP.
    pub dscp: Spanned<u8>,
    /// Its queue, from 0 to 7. Among queues that have no weight, a higher one always goes first.
    pub priority: Option<u8>,
    /// Its queue's share of what the queues without a weight leave of the port, from 1 to 100.
    pub weight: Option<u8>,
    /// Its queue may hold this many bytes for each byte that is free in the port's buffer.
    pub alpha: Option<f64>,
    /// The bytes of buffer that only its queue may use, at each port.
    pub reserved: Option<ByteCount>,
    /// Whether its RoCEv2 packets are deflected instead of dropped.
    #[serde(default)]
    pub deflect: bool,
    /// Whether its senders are paused instead of its packets being dropped. This needs PFC.
    #[serde(default)]
    pub lossless: bool,
    /// False keeps its packets from being marked with ECN.
    pub ecn: Option<bool>,
    /// Its ECN thresholds, in place of the switch's.
    pub ecn_thresholds: Option<Thresholds>,
}

impl Class {
    /// The class that `dscp` has when no config lists it.
    pub fn new(dscp: u8) -> Self {
        let (priority, weight, alpha, deflect, lossless, ecn, ecn_thresholds) = Default::default();
        Self {
            dscp: unplaced(dscp),
            priority,
            weight,
            alpha,
            reserved: None,
            deflect,
            lossless,
            ecn,
            ecn_thresholds,
        }
    }

    /// The bytes that `classes` reserve for each queue of a port. Classes that share a queue share
    /// the largest of their reservations.
    pub fn reserved_bytes(classes: &[Self]) -> [u64; PRIORITIES] {
        std::array::from_fn(|queue| {
            let own = classes.iter().filter(|class| class.queue() == queue);
            own.filter_map(|class| class.reserved).max().map_or(0, |size| size.0)
        })
    }

    /// The number of its queue.
    pub fn queue(&self) -> usize {
        self.priority.unwrap_or(self.dscp.get_ref() >> 3).into()
    }
}

/// Priority flow control (PFC). The thresholds apply to the queued bytes of one priority that came
/// in by one port.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pfc {
    /// Above this many bytes, the port's peer is paused.
    pub xoff: ByteCount,
    /// At or below this many bytes, the peer may send again. The default is half of `xoff`.
    pub xon: Option<ByteCount>,
    /// A queue that has been paused for this long is emptied, and ignores pauses for as long again.
    pub watchdog: Span,
}

/// How the switch moves traffic off dead links.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Failover {
    /// Whether a link that loses its carrier counts as dead. If not, only missed heartbeats do.
    pub carrier: bool,
    /// How often this switch sends a heartbeat to neighbouring switches.
    pub heartbeat: Span,
    /// How long a neighbour may send no heartbeat before its link counts as dead. The default is
    /// three and a half heartbeats.
    pub timeout: Option<Span>,
    /// How long after a link's change the routes follow, to stand in for a routing protocol.
    pub delay: Span,
}

/// Which node a flow's first deflected packet goes to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeChoice {
    /// The flow's hash picks the node, so it is the same while that node is alive and has room.
    #[default]
    Hash,
    /// The node with the fewest flows. This needs credit.
    Load,
}

/// Where and how to deflect.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deflect {
    /// The nodes, each on the network of a port.
    pub nodes: Spanned<Vec<Address>>,
    /// The tunnel to them.
    pub tunnel: Spanned<TunnelKind>,
    /// Whether, and to whom, credit is granted.
    pub credit: Credit,
    /// Whether the rest of a flow follows its deflected packets through the node. This needs
    /// credit.
    pub detour: bool,
    /// How a flow picks its node.
    pub node_choice: NodeChoice,
    /// How often grants are repeated.
    pub heartbeat: Span,
    /// How long a node may send no report, or granted packets may fail to return, before the switch
    /// writes off the credit.
    pub timeout: Span,
}

/// Which nodes to route whole classes through, as a stock switch can with policy routing.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Steer {
    /// The nodes, each on the network of a port.
    pub nodes: Spanned<Vec<Address>>,
    /// The source networks whose packets are steered. An empty list means every sender.
    pub from: Vec<Prefix>,
    /// The destinations that are steered, and through which node. With an empty list, every
    /// destination is steered, and a hash of its address picks the node.
    #[serde(rename = "rule")]
    pub rules: Vec<SteerRule>,
}

/// A policy route through one node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

impl Default for Steer {
    fn default() -> Self {
        Self { nodes: unplaced(Vec::new()), from: Vec::new(), rules: Vec::new() }
    }
}

/// Whether, and to whom, credit is granted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Credit {
    /// No credit is granted. The switch only deflects, as a stock one does.
    Off,
    /// Credit is granted to each node, for all its flows together.
    #[default]
    Pooled,
    /// Credit is granted to each flow, in equal shares. This is for comparison.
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
            trim: false,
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
            pfc: None,
            ecn: None,
            ecn_thresholds: None,
            capture: None,
        }
    }

    /// The headroom needed to lose nothing, if a pause takes `slack` longer to act than the cable's
    /// delay explains. It is all that can arrive in a round trip plus `slack`, and four MTUs for
    /// the frames that both ends have already begun to send.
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
    /// Reads and checks a config. The document has [notes](Document::notes) if it was migrated.
    pub fn read(document: &mut Document) -> Result<Self> {
        let config: Self = document.parse(crate::migration::STEPS)?;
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
