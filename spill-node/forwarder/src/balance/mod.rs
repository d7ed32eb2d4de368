//! The load balancers, each of which chooses among a route's equal-cost next hops.

mod adaptive;
mod ecmp;
mod flowlet;
mod planned;
mod spray;

pub(crate) use planned::Planned;

use crate::config::{Balance, Config};
use crate::egress::Egress;
use crate::routes::{Group, Hop};
use spillway::units::Time;
use spillway::wire::Ip;

/// The inputs from which a balancer chooses a packet's next hop.
pub(crate) struct Choice<'a> {
    pub now: Time,
    pub ip: &'a Ip,
    /// The packet's first bytes, from its IP header on.
    pub head: &'a [u8],
    /// The hash of its five-tuple, under this switch's key.
    pub flow: u64,
    /// The route's next hops, of which at least one is usable.
    pub group: &'a Group,
    pub ports: &'a [Egress],
}

pub(crate) trait Balancer: Send + Sync {
    /// Chooses one of the group's usable hops.
    fn choose(&mut self, choice: &Choice<'_>) -> Hop;

    /// Returns the balancer itself if it is the planned one, which a controller talks to.
    fn as_planned(&mut self) -> Option<&mut Planned> {
        None
    }
}

/// The balancer that `config` names, for a switch with this many groups of routes.
pub(crate) fn balancer(config: &Config, groups: usize) -> Box<dyn Balancer> {
    match config.balance {
        Balance::Ecmp => Box::new(ecmp::Ecmp),
        Balance::Flowlet => Box::new(flowlet::Flowlets::new(config.flowlet_gap.0)),
        Balance::Spray => Box::new(spray::Spray::new(groups)),
        Balance::Adaptive => Box::new(adaptive::Adaptive::new(groups)),
        Balance::Planned => Box::new(Planned::default()),
    }
}
