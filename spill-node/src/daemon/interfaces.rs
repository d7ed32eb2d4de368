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

pub(crate) struct Served {
    mtu_at_start: usize,
    /// How many of its RX queues have a socket, and how many of those send.
    bound_queues: usize,
    sending_queues: usize,
    /// As it was last seen. One that is gone has no carrier.
    pub now: Interface,
    /// Since the start.
    pub drops: InterfaceDrops,
    /// The last that it is known to have had.
    pub speed: Rate,
    /// A new interface of the same name is not served, since its queues are other ones.
    pub is_gone: bool,
}

impl Served {
    pub fn new(interface: &Interface, bound_queues: usize, sending_queues: usize) -> Self {
        let (mtu_at_start, now, drops) =
            (interface.mtu, interface.clone(), InterfaceDrops::default());
        let speed = interface.speed.unwrap_or(ASSUMED_SPEED);
        Self { mtu_at_start, bound_queues, sending_queues, now, drops, speed, is_gone: false }
    }

    pub fn rate(&self, settings: &Settings) -> Rate {
        settings.rate.unwrap_or(self.speed)
    }

    /// Its own addresses that markers could come from. Other nodes would get an anycast one's replies.
    pub fn marker_sources(&self, settings: &Settings) -> MarkerSources {
        let addresses = self.now.addresses.iter().chain(&self.now.vlan_addresses).copied();
        MarkerSources::among(addresses.filter(|it| !settings.anycast.contains(it)))
    }

    /// What has changed so that the node may miss packets, if anything has.
    pub fn outgrown(&self, mode: Mode) -> Option<&'static str> {
        match mode {
            _ if self.now.mtu > self.mtu_at_start => {
                Some("has a larger MTU, and the node may miss longer frames")
            }
            Mode::Packet => None,
            _ if self.now.rx_queues as usize > self.bound_queues => {
                Some("has gained RX queues, and the node misses their packets")
            }
            _ if (self.now.tx_queues as usize) < self.sending_queues => {
                Some("has lost TX queues that the node sends on")
            }
            _ => None,
        }
    }

    /// Whether it has been made again. Switches will then send to it, and only a new start can serve it.
    pub fn is_back(&self) -> bool {
        self.is_gone && Interface::find(&self.now.name).is_ok_and(|it| it.is_up)
    }

    fn update(&mut self, found: Option<Interface>, log: &mut Throttle) {
        let Some(now) = found.filter(|_| !self.is_gone) else {
            (self.is_gone, self.now.has_carrier) = (true, false);
            return;
        };
        match (self.now.has_carrier, now.has_carrier) {
            (false, true) => log.write(Level::Info, format!("{} has a carrier", now.name)),
            (true, false) => log.write(Level::Warn, format!("{} has no carrier", now.name)),
            _ => {}
        }
        if let Some(speed) = now.speed.filter(|speed| *speed != self.speed) {
            log.write(Level::Info, format!("{} runs at {speed}", now.name));
            self.speed = speed;
        }
        self.drops += now.drops_since(&self.now);
        self.now = now;
    }
}

/// Looks at each again. It fails once all are gone. A look that fails is no reason to give up what
/// the node holds, so the last one then stands.
pub(super) fn refresh(served: &mut [Served], log: &mut Throttle) -> Result<()> {
    match Interface::refresh_all(served.iter().map(|port| &port.now)) {
        Ok(found) => served.iter_mut().zip(found).for_each(|(port, found)| port.update(found, log)),
        Err(error) => log.write(Level::Warn, error),
    }
    match served.iter().all(|port| port.is_gone) {
        true => {
            let names = Vec::from_iter(served.iter().map(|port| &*port.now.name)).join(" and ");
            Err(Error::new(format!("{names} has been removed"))
                .fix("start the node again when it is back"))
        }
        false => Ok(()),
    }
}

/// Where the packets of the port in this place go: if it is dead, to the next that is alive, has a
/// gateway, and is wide enough for them.
pub(super) fn refuge(served: &[Served], port: usize, settings: &Settings) -> Option<usize> {
    let others = (1..served.len()).map(|step| (port + step) % served.len());
    let mut others = others.filter(|_| !served[port].now.has_carrier);
    let is_fit = |Served { now, .. }: &Served| now.has_carrier && now.mtu >= served[port].now.mtu;
    others.find(|&other| is_fit(&served[other]) && settings.gateway(other).is_some())
}
