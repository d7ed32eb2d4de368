//! The interfaces that a node serves, and following what becomes of them.

use crate::logging::Throttle;
use crate::settings::Settings;
use log::Level;
use reinjector::engine::MarkerSources;
use spillway::host::{Interface, InterfaceDrops};
use spillway::port::Mode;
use spillway::units::Rate;
use spillway::{Error, Result};

/// Until the driver tells the speed. Most do not without a carrier, and virtio's may never.
const ASSUMED_SPEED: Rate = Rate::from_mbps(10_000);

pub(crate) struct ServedInterface {
    mtu_at_start: usize,
    /// How many of its RX queues have a socket, and how many of those send.
    bound_queues: usize,
    sending_queues: usize,
    /// As it was last seen. One that is gone has no carrier.
    pub current: Interface,
    /// Since the start.
    pub drops: InterfaceDrops,
    /// The last that it is known to have had.
    pub speed: Rate,
    /// A new interface of the same name is not served, since its queues are other ones.
    pub is_gone: bool,
}

impl ServedInterface {
    pub fn new(interface: &Interface, bound_queues: usize, sending_queues: usize) -> Self {
        let (mtu_at_start, current, drops) =
            (interface.mtu, interface.clone(), InterfaceDrops::default());
        let speed = interface.speed.unwrap_or(ASSUMED_SPEED);
        Self { mtu_at_start, bound_queues, sending_queues, current, drops, speed, is_gone: false }
    }

    pub fn rate(&self, settings: &Settings) -> Rate {
        settings.rate.unwrap_or(self.speed)
    }

    /// Its own addresses that markers could come from. Other nodes would get an anycast one's replies.
    pub fn marker_sources(&self, settings: &Settings) -> MarkerSources {
        let addresses = self.current.addresses.iter().chain(&self.current.vlan_addresses).copied();
        MarkerSources::among(addresses.filter(|it| !settings.anycast.contains(it)))
    }

    /// What has changed so that the node may miss packets, if anything has.
    pub fn restart_reason(&self, mode: Mode) -> Option<&'static str> {
        match mode {
            _ if self.current.mtu > self.mtu_at_start => {
                Some("has a larger MTU, and the node may miss longer frames")
            }
            Mode::Packet => None,
            _ if self.current.rx_queues as usize > self.bound_queues => {
                Some("has gained RX queues, and the node misses their packets")
            }
            _ if (self.current.tx_queues as usize) < self.sending_queues => {
                Some("has lost TX queues that the node sends on")
            }
            _ => None,
        }
    }

    /// Whether it has been made again. Switches will then send to it, and only a new start can serve it.
    pub fn was_recreated(&self) -> bool {
        self.is_gone && Interface::find(&self.current.name).is_ok_and(|it| it.is_up)
    }

    fn update(&mut self, found: Option<Interface>, log: &mut Throttle) {
        let Some(current) = found.filter(|_| !self.is_gone) else {
            (self.is_gone, self.current.has_carrier) = (true, false);
            return;
        };
        match (self.current.has_carrier, current.has_carrier) {
            (false, true) => log.write(Level::Info, format!("{} has a carrier", current.name)),
            (true, false) => log.write(Level::Warn, format!("{} has no carrier", current.name)),
            _ => {}
        }
        if let Some(speed) = current.speed.filter(|speed| *speed != self.speed) {
            log.write(Level::Info, format!("{} runs at {speed}", current.name));
            self.speed = speed;
        }
        self.drops += current.drops_since(&self.current);
        self.current = current;
    }
}

/// Looks at each again. It fails once all are gone. A look that fails is no reason to give up what
/// the node holds, so the last one then stands.
pub(super) fn refresh(served: &mut [ServedInterface], log: &mut Throttle) -> Result<()> {
    match Interface::refresh_all(served.iter().map(|port| &port.current)) {
        Ok(found) => served.iter_mut().zip(found).for_each(|(port, found)| port.update(found, log)),
        Err(error) => log.write(Level::Warn, error),
    }
    match served.iter().all(|port| port.is_gone) {
        true => {
            let names = Vec::from_iter(served.iter().map(|port| &*port.current.name)).join(" and ");
            Err(Error::new(format!("{names} has been removed"))
                .fix("start the node again when it is back"))
        }
        false => Ok(()),
    }
}

/// Where the packets of the port in this place go: if it is dead, to the next that is alive, has a
/// gateway, and is wide enough for them.
pub(super) fn failover_lane(served: &[ServedInterface], port: usize, settings: &Settings) -> Option<usize> {
    let others = (1..served.len()).map(|step| (port + step) % served.len());
    let mut others = others.filter(|_| !served[port].current.has_carrier);
    let is_fit = |ServedInterface { current, .. }: &ServedInterface| current.has_carrier && current.mtu >= served[port].current.mtu;
    others.find(|&other| is_fit(&served[other]) && settings.gateway(other).is_some())
}
