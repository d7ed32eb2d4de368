//! Sends probes on an interface through `pnet`, and collects what comes back.
//!
//! A running node passes the replies to these probes, ICMP errors and neighbour discovery on to the
//! kernel. So they reach this socket whether or not a node is running.

use super::probe::{Answer, Ends, Kind, Probe, QP};
use crate::protocol::{Command, ControlAddress, Reply};
use pnet_datalink::{Channel, Config, DataLinkReceiver, DataLinkSender};
use rustix::io::Errno;
use rustix::net::sockopt;
use spillway::host::{Host, Interface};
use spillway::port::PacketSocket;
use spillway::units::ByteCount;
use spillway::wire::neighbour::{self, Message, Station};
use spillway::wire::{Address, Ethernet, Mac, Tenant};
use spillway::{Context, Error, Result};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::fd::{AsFd, IntoRawFd};
use std::time::{Duration, Instant};

/// The remaining probes count as lost when no answer has come for this long.
const TIMEOUT: Duration = Duration::from_secs(1);
/// One batch takes no longer than this, however slowly its answers come.
const LONGEST_BATCH: Duration = Duration::from_secs(20);
/// A batch's number is also a UDP source port, so it stays in the range that RoCE uses.
const BATCH_BITS: u16 = 0xc000;

pub(super) struct Prober {
    pub interface: Interface,
    server: Host,
    sender: Box<dyn DataLinkSender>,
    receiver: Box<dyn DataLinkReceiver>,
    batch: u16,
    /// The node on the interface, if there is one that this user can ask.
    node: Option<ControlAddress>,
}

/// The addresses and the next hop for reaching one host.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub ends: Ends,
    pub next_hop: Station,
}

/// The result of sending a batch of probes.
pub(super) struct Outcome {
    /// One for each probe, in order.
    pub answers: Vec<Option<Answer>>,
    /// How long it took to send the probes.
    pub sending: Duration,
    /// The time from sending the first probe until the last answer.
    pub round_trip: Duration,
}

impl Prober {
    /// Opens a socket that has room for the replies to a burst of one `window`.
    pub fn open(interface: Interface, window: ByteCount) -> Result<Self> {
        let name = &interface.name;
        if !interface.has_carrier {
            return Err(Error::new(format!("{name} is down, or has no carrier"))
                .fix(format!("run `ip link set {name} up`, and check the cable")));
        }
        // pnet can neither size a socket's buffers nor filter out outgoing frames, so open the
        // socket here and hand it over.
        let socket = PacketSocket::open(&interface)
            .map_err(|error| error.fix("run as root, or with CAP_NET_RAW and CAP_NET_ADMIN"))?;
        make_room(&socket, window)?;
        let cannot_open = format!("cannot open {name}");
        let socket = socket.as_fd().try_clone_to_owned().context(&cannot_open)?;
        let found = pnet_datalink::interfaces().into_iter().find(|it| it.index == interface.index);
        let found = found.ok_or("it has gone").context(&cannot_open)?;
        let config = Config {
            read_timeout: Some(Duration::from_millis(10)),
            write_timeout: Some(TIMEOUT),
            promiscuous: false,
            socket_fd: Some(socket.into_raw_fd()),
            ..Config::default()
        };
        match pnet_datalink::channel(&found, config).context(&cannot_open)? {
            Channel::Ethernet(sender, receiver) => {
                let batch = RandomState::new().hash_one(()) as u16;
                let node = ControlAddress::discover(Some(name)).ok();
                let server = Host::of(std::slice::from_ref(&interface), &[])?;
                Ok(Self { interface, server, sender, receiver, batch, node })
            }
            _ => Err("it is not Ethernet").context(&cannot_open),
        }
    }

    /// The address that a node would send its markers for `host` from.
    pub fn source_for(&self, host: Address) -> Option<Address> {
        self.server.marker_source(0, Tenant::default(), host)
    }

    /// The bytes of RoCEv2 probes between these ends that the running node has taken in, according
    /// to its episodes. `None` if no node answers.
    pub fn taken_by_node(&self, Ends { own, host }: Ends) -> Option<u64> {
        let Ok(Reply::Episodes(all)) = self.node.as_ref()?.request(Command::Episodes) else {
            return None;
        };
        let flows = all.episodes.iter().chain(&all.calm).flat_map(|episode| &episode.flows);
        let probes = flows.filter(|it| (it.source, it.destination, it.qp) == (own, host, QP));
        Some(probes.map(|it| it.bytes).sum())
    }

    /// Asks for the MAC of a `neighbour`, up to twice.
    pub fn resolve(&mut self, own: Address, neighbour: Address) -> Result<Option<Mac>> {
        let asker = Station { address: own, mac: self.interface.mac };
        let mut mac = None;
        for _ in 0..2 {
            self.send(&neighbour::question(asker, neighbour))?;
            self.listen(|frame| match Message::parse(frame) {
                Some(Message::Answer(station)) if station.address == neighbour => {
                    mac = Some(station.mac);
                    Some(true)
                }
                _ => None,
            })?;
            if mac.is_some() {
                break;
            }
        }
        Ok(mac)
    }

    /// Sends `probes` back to back, and waits for the answers. A RoCEv2 probe normally gets no
    /// answer, so if the batch has pings, the wait ends once they are answered.
    pub fn exchange(&mut self, route: Route, probes: &[Probe]) -> Result<Outcome> {
        self.batch = self.batch.wrapping_add(1) | BATCH_BITS;
        let (batch, ends) = (self.batch, route.ends);
        let header = Ethernet::new(route.next_hop.mac, self.interface.mac, ends.host.ether_type());
        let frame = |(index, probe): (usize, &Probe)| {
            header.frame(&ends.packet(*probe, batch, index as u16))
        };
        let frames = Vec::from_iter(probes.iter().enumerate().map(frame));
        let started = Instant::now();
        frames.iter().try_for_each(|frame| self.send(frame))?;
        let sending = started.elapsed();

        let (mut answers, mut round_trip) = (vec![None; probes.len()], Duration::ZERO);
        let mut awaited = probes.iter().filter(|it| it.kind != Kind::Roce).count();
        self.listen(|frame| {
            let (index, answer) = ends.read(frame, batch)?;
            *answers.get_mut(index).filter(|it| it.is_none())? = Some(answer);
            round_trip = started.elapsed();
            awaited -= usize::from(probes[index].kind != Kind::Roce);
            Some(awaited == 0)
        })?;
        Ok(Outcome { answers, sending, round_trip })
    }

    fn send(&mut self, frame: &[u8]) -> Result<()> {
        match self.sender.send_to(frame, None) {
            // The interface's own queue has dropped the frame, which counts as an ordinary loss.
            Some(Err(error)) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => Ok(()),
            Some(Err(error)) => {
                Err(Error::new(format!("cannot send on {}: {error}", self.interface.name))
                    .fix("check that the link is up, and that PFC has not stopped it"))
            }
            _ => Ok(()),
        }
    }

    /// Passes received frames to `take` until it is done, or until the wait times out. `take`
    /// returns `None` for an unrelated frame, and otherwise whether it has all that it is waiting
    /// for.
    fn listen(&mut self, mut take: impl FnMut(&[u8]) -> Option<bool>) -> Result<()> {
        let started = Instant::now();
        let mut answered = started;
        while started.elapsed() < LONGEST_BATCH {
            match self.receiver.next().map(&mut take) {
                Ok(Some(true)) => break,
                Ok(Some(false)) => answered = Instant::now(),
                // An answer may be queued behind unrelated frames, so wait twice as long.
                Ok(None) if answered.elapsed() > 2 * TIMEOUT => break,
                Ok(None) => {}
                Err(error) => match error.kind() {
                    ErrorKind::TimedOut if answered.elapsed() > TIMEOUT => break,
                    ErrorKind::TimedOut | ErrorKind::Interrupted => {}
                    _ => {
                        return Err(error)
                            .context(format!("cannot receive on {}", self.interface.name));
                    }
                },
            }
        }
        Ok(())
    }
}

/// Enlarges the socket's buffers, since replies that overflowed them would look like loss on the
/// path.
fn make_room(socket: &PacketSocket, window: ByteCount) -> Result<()> {
    // The kernel charges each frame its whole buffer, which may be a page for a frame of 1 KiB.
    let needed = 4 * window.0 as usize;
    let wanted = (4 * needed).max(16 << 20);
    // Without CAP_NET_ADMIN these fail, and the socket keeps what the system allows.
    let _ = sockopt::set_socket_recv_buffer_size_force(socket, wanted);
    let _ = sockopt::set_socket_send_buffer_size_force(socket, wanted);
    match sockopt::socket_recv_buffer_size(socket).context("cannot size the socket")? {
        room if room >= needed => Ok(()),
        _ => Err(Error::new(format!(
            "the socket has no room for the replies to a burst of {window}"
        ))
        .fix(format!("run with CAP_NET_ADMIN, or: sysctl -w net.core.rmem_max={needed}"))),
    }
}
