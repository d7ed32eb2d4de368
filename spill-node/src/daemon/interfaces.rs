//! Tracks the interfaces that a node serves, as they change carrier, speed or queues, or disappear.

use crate::logging::Throttle;
use crate::settings::{ASSUMED_SPEED, Settings};
use log::Level;
use spillway::host::{Host, Interface, InterfaceDrops};
use spillway::port::Mode;
use spillway::units::Rate;
use spillway::wire::Prefix;
use spillway::{Error, Result};

pub(crate) struct ServedInterface {
    mtu_at_start: usize,
    /// Only a node that observes starts on packet sockets if the server forwards.
    forwarded_at_start: bool,
    /// How many of the interface's RX queues have a socket, and how many of those sockets send.
    bound_queues: usize,
    sending_queues: usize,
    /// The interface as it was last read. An interface that has been removed shows no carrier.
    pub current: Interface,
    /// The interface's drops since the node started.
    pub drops: InterfaceDrops,
    /// The last known speed.
    pub speed: Rate,
    /// Whether the interface has been removed. This stays true if a new interface gets the same
    /// name, because the node's sockets are not bound to the new one's queues.
    pub is_gone: bool,
}

impl ServedInterface {
    pub fn new(interface: &Interface, bound_queues: usize, sending_queues: usize) -> Self {
        let (mtu_at_start, current, drops) =
            (interface.mtu, interface.clone(), InterfaceDrops::default());
        let speed = interface.speed.unwrap_or(ASSUMED_SPEED);
        Self {
            mtu_at_start,
            forwarded_at_start: !interface.forwarding.is_empty(),
            bound_queues,
            sending_queues,
            current,
            drops,
            speed,
            is_gone: false,
        }
    }

    pub fn rate(&self, settings: &Settings) -> Rate {
        settings.rate.unwrap_or(self.speed)
    }

    /// Describes any change to the interface that may make the node miss packets until it restarts.
    pub fn restart_reason(&self, mode: Mode) -> Option<&'static str> {
        match mode {
            _ if self.current.mtu > self.mtu_at_start => {
                Some("has a larger MTU, and the node may miss longer frames: restart it")
            }
            Mode::Packet if !self.current.forwarding.is_empty() && !self.forwarded_at_start => {
                Some(
                    "now forwards IP, so the server duplicates routed packets: turn forwarding off",
                )
            }
            Mode::Packet | Mode::Dpdk => None,
            _ if self.current.rx_queues as usize > self.bound_queues => {
                Some("has gained RX queues, and the node misses their packets: restart it")
            }
            _ if (self.current.tx_queues as usize) < self.sending_queues => {
                Some("has lost TX queues that the node sends on: restart it")
            }
            _ => None,
        }
    }

    /// Whether the interface was removed, and a new one of the same name is up. Switches will send
    /// to the new one, but the node can serve it only after a restart.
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

/// Reads what the node must know of its server, with `allow_from` in place of that setting.
pub(super) fn read_host(
    settings: &Settings,
    allow_from: &[Prefix],
    served: &[ServedInterface],
) -> Result<Host> {
    // An anycast address counts as the node's own even while it is withdrawn, since packets may
    // still be on their way to it.
    let own = [&settings.anycast[..], &settings.echo.marker_source].concat();
    let ports = Vec::from_iter(served.iter().map(|port| port.current.clone()));
    let host = Host::of(&ports, &own)?.allowing(allow_from);
    let macs = if settings.feedback.routes() { host.port_macs() } else { Vec::new() };
    Ok(if settings.observe { host.observing() } else { host.steered_to(macs) })
}

/// Reads every interface again. Fails only when all of them have been removed. If reading fails,
/// the previous values stay in use, since that is no reason to lose the held packets.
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

/// If the interface with index `port` has no carrier, returns those that may take over its packets,
/// as one bit for each index. They have a carrier, and an MTU that is at least as large.
pub(super) fn failover_lanes(served: &[ServedInterface], port: usize) -> u16 {
    let dead = &served[port].current;
    let is_fit = |it: &Interface| !dead.has_carrier && it.has_carrier && it.mtu >= dead.mtu;
    (0..served.len()).filter(|other| is_fit(&served[*other].current)).map(|other| 1 << other).sum()
}
