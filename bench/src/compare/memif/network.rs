//! The process at the server's end of the memif link. It plays the switch, the senders and the
//! receivers, and treats every device under test alike.

use crate::compare::frames::{NODE, Template};
use clap::Args;
use serde::{Deserialize, Serialize};
use spillway::host::Interface;
use spillway::pool::{Cache, Packet};
use spillway::port::dpdk::DpdkDevice;
use spillway::port::{self, Intake, Io, Opened, Options};
use spillway::units::{ByteCount, Time};
use spillway::wire::{Ethernet, Fragment, Ip, echo, protocol};
use spillway::{Context, Error, Result};
use std::time::Duration;

/// Frames under way in a closed loop: enough for both cores always to have a batch waiting.
const WINDOW: usize = 512;
pub(super) const HEADERS: usize = 64;
const TRIAL_LEN: usize = 1002;
const WARM_UP: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Role {
    /// The length of the frames
    #[arg(long)]
    len: usize,
    /// How many receivers the frames of a closed loop go to, in turn
    #[arg(long, default_value_t = 1)]
    receivers: u32,
    /// How long to measure
    #[arg(long)]
    millis: u64,
    /// Send at a fixed rate to a receiver that is blocked at times, and not in a closed loop
    #[arg(long)]
    blocked: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub mpps: f64,
    pub lost: u64,
    pub changed: u64,
    pub reordered: u64,
    pub most_under_way: u64,
}

pub(super) struct Network {
    opened: Opened,
    pub cache: Cache,
    pub template: Template,
    /// The frames for the link, in order.
    pub leaving: Vec<Packet>,
    batch: Vec<Packet>,
    fragments: echo::Reassembly,
}

impl Role {
    /// Prints a line when a client may connect, and then the outcome as JSON.
    pub fn run(&self) -> Result<()> {
        let (mut network, length) = (Network::open(self.len)?, Duration::from_millis(self.millis));
        spillway::print("ready")?;
        network.wait_for_the_device()?;
        let outcome = match self.blocked {
            true => super::burst::run(&mut network, length),
            false => network.closed_loop(self.receivers, length),
        };
        spillway::print(serde_json::to_string(&outcome).context("cannot write JSON")?)?;
        // DPDK may crash if its memif peer goes while it polls, so the client goes first.
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop).context("cannot wait")
    }
}

impl Network {
    fn open(len: usize) -> Result<Self> {
        let (names, device) = (["switch0".into()], "net_memif0,role=server,bsize=8192".parse()?);
        let mut options = Options::new(Intake::Everything, ByteCount(128 << 20));
        (options.io, options.dpdk_devices) = (Io::Dpdk, DpdkDevice::prepare(&names, &[device])?);
        let opened = port::open(&[Interface::find(&names[0])?], &options, &mut drop)?;
        let (cache, template) = (Cache::new(&opened.pool), Template::plain(len, NODE));
        let (leaving, batch, fragments) = Default::default();
        Ok(Self { opened, cache, template, leaving, batch, fragments })
    }

    pub fn receive(&mut self, arrived: &mut Vec<Packet>) {
        self.opened.ports[0][0].receive(&mut self.cache, arrived);
    }

    /// Sends as many of the frames that are leaving as the link takes.
    pub fn flush(&mut self) {
        let port = &mut self.opened.ports[0][0];
        self.batch.extend(self.leaving.drain(..port.room().min(self.leaving.len())));
        port.send(&mut self.cache, &mut self.batch);
    }

    /// Whether the frame is one of the template's. Any other is a marker or the server's own.
    #[inline]
    pub fn is_data(&self, packet: &Packet) -> bool {
        const PROTOCOL: usize = Ethernet::MIN_LEN + 9;
        packet.wire_len() == self.template.len()
            && self.cache.pool().head(packet)[PROTOCOL] == protocol::UDP
    }

    /// Frees a frame that is not data. If it is a ping, or completes one, this answers as Linux does.
    pub fn answer(&mut self, packet: Packet) {
        let reply = reply_to(self.cache.pool().head(&packet), &mut self.fragments);
        self.cache.free(packet);
        self.leaving.extend(reply.and_then(|reply| self.cache.store(&reply)));
    }

    /// Sends single frames until one comes back, and a while longer, so that a node has its address by
    /// then. They have a length and a receiver of their own, and so never count as data.
    fn wait_for_the_device(&mut self) -> Result<()> {
        let (deadline, mut arrived, mut returned) = (Time::now() + TIMEOUT, Vec::new(), 0);
        let mut trial = Template::plain(TRIAL_LEN, NODE);
        for psn in 0.. {
            if Time::now() > deadline {
                return Err(Error::new("no frame came back"));
            } else if returned > 20 {
                break;
            }
            self.leaving.extend(self.cache.store(trial.set(255, 1, psn)));
            self.flush();
            std::thread::sleep(Duration::from_millis(10));
            self.receive(&mut arrived);
            returned += arrived.iter().filter(|it| it.wire_len() == TRIAL_LEN).count();
            arrived.drain(..).for_each(|packet| self.answer(packet));
        }
        Ok(())
    }

    /// Keeps [`WINDOW`] frames under way, each with fresh headers.
    fn closed_loop(&mut self, receivers: u32, length: Duration) -> Outcome {
        let (start, mut arrived, mut count) = (Time::now() + WARM_UP, Vec::new(), 0);
        let (mut receiver, mut psn) = (0, 0);
        let mut next = || {
            (receiver, psn) =
                if receiver + 1 < receivers { (receiver + 1, psn) } else { (0, psn + 1) };
            (receiver, psn)
        };
        for (receiver, psn) in std::iter::repeat_with(&mut next).take(WINDOW) {
            self.leaving.extend(self.cache.store(self.template.set(receiver, 0, psn)));
        }
        while let now = Time::now()
            && now < start + length
        {
            self.flush();
            self.receive(&mut arrived);
            for mut packet in arrived.drain(..) {
                if !self.is_data(&packet) {
                    self.answer(packet);
                    continue;
                }
                let (receiver, psn) = next();
                let headers = &self.template.set(receiver, 0, psn)[..HEADERS];
                self.cache.pool().head_mut(&mut packet)[..HEADERS].copy_from_slice(headers);
                self.leaving.push(packet);
                count += u64::from(now >= start);
            }
        }
        Outcome { mpps: count as f64 / length.as_secs_f64() / 1e6, ..Outcome::default() }
    }
}

/// The IP header of a frame, and the frame from there on.
pub(super) fn ip_of(frame: &[u8]) -> Option<(Ip, &[u8])> {
    let ethernet = Ethernet::parse(frame).ok()?;
    let packet = &frame[ethernet.header_len()..];
    Some((Ip::parse(ethernet.ether_type, packet).ok()?, packet))
}

fn reply_to(frame: &[u8], fragments: &mut echo::Reassembly) -> Option<Vec<u8>> {
    let (ip, packet) = ip_of(frame).filter(|(ip, _)| ip.protocol == protocol::ICMP)?;
    let whole = (ip.fragment != Fragment::Whole).then(|| fragments.add(&ip, packet));
    let (ip, packet) = match &whole {
        Some(whole) => whole.as_ref().map(|(ip, packet)| (*ip, &packet[..]))?,
        None => (ip, packet),
    };
    let mut reply = echo::reply(&ip, packet)?;
    let header = Ip::parse(ip.ether_type, &reply).ok()?;
    Ip { traffic_class: ip.traffic_class, ..header }.update(&mut reply);
    let request = Ethernet::parse(frame).ok()?;
    Some(Ethernet::new(request.source, request.destination, ip.ether_type).frame(&reply))
}
