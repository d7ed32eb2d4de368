//! The thread that drives a forwarder on its ports.

use crate::daemon::server::{Call, Request};
use crate::protocol::{Command, Reply};
use async_channel::{Receiver, TryRecvError};
use forwarder::{Config, Forwarder, Status, Wiring};
use spillway::history::History;
use spillway::host::Interface;
use spillway::pool::{Cache, Packet, Pool};
use spillway::port::{BATCH, Doorbell, Opened, Waiter};
use spillway::trace::Writer;
use spillway::units::Time;
use spillway::{Context, Error, Result};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

/// An event that the control thread sends to the driver.
pub(super) enum DriverEvent {
    Request(Request),
    /// A port's index, and whether the port has a carrier.
    Carrier(usize, bool),
}

pub(super) struct Driver {
    forwarder: Forwarder,
    opened: Opened,
    cache: Cache,
    waiter: Waiter,
    packets: Vec<Packet>,
    /// One for each port.
    captures: Vec<Option<Capture>>,
    history: Option<History>,
}

impl Driver {
    pub fn new(
        config: &Config,
        interfaces: &[Interface],
        opened: Opened,
        doorbell: Doorbell,
        keeps_history: bool,
    ) -> Result<Self> {
        let wiring: Vec<_> =
            interfaces.iter().map(|it| Wiring { mac: it.mac, mtu: it.mtu }).collect();
        let captures = config
            .ports
            .iter()
            .map(|port| port.capture.as_deref().map(Capture::create).transpose());
        Ok(Self {
            forwarder: Forwarder::new(
                Time::now(),
                config,
                &wiring,
                RandomState::new().hash_one(()) as u32,
            ),
            cache: Cache::new(&opened.pool),
            waiter: Waiter::new(doorbell, opened.ports.iter().flatten().map(|port| port.as_fd()))?,
            opened,
            packets: Vec::with_capacity(BATCH),
            captures: captures.collect::<Result<_>>()?,
            history: keeps_history.then(History::default),
        })
    }

    /// Forwards until `requests` is closed. Returns the last status.
    pub fn run(mut self, requests: &Receiver<DriverEvent>) -> Result<Status> {
        Waiter::sharpen_timers();
        loop {
            let now = Time::now();
            let is_busy = self.step(now);
            match requests.try_recv() {
                Ok(DriverEvent::Request(request)) => self.answer(now, request),
                Ok(DriverEvent::Carrier(port, has_one)) => {
                    self.forwarder.set_carrier(port, has_one)
                }
                Err(TryRecvError::Closed) => break,
                Err(TryRecvError::Empty) if is_busy => {}
                Err(TryRecvError::Empty) => self.waiter.wait_until(now, self.next_deadline(now)),
            }
        }
        let status = self.status(Time::now());
        self.captures.into_iter().flatten().try_for_each(Capture::finish)?;
        Ok(status)
    }

    /// Moves one batch through each port. Returns whether there may be more waiting.
    fn step(&mut self, now: Time) -> bool {
        let mut is_busy = false;
        for (i, (queues, capture)) in
            self.opened.ports.iter_mut().zip(&mut self.captures).enumerate()
        {
            for queue in queues {
                queue.receive(&mut self.cache, &mut self.packets);
                is_busy |= !self.packets.is_empty();
                capture
                    .iter_mut()
                    .for_each(|capture| capture.add(&self.packets, &self.opened.pool));
                self.forwarder.handle_frames(now, i, &mut self.packets, &mut self.cache);
            }
        }
        self.forwarder.advance(now, &mut self.cache);
        for (i, (queues, capture)) in
            self.opened.ports.iter_mut().zip(&mut self.captures).enumerate()
        {
            self.forwarder.poll_transmit(now, i, queues[0].room().min(BATCH), &mut self.packets);
            capture.iter_mut().for_each(|capture| capture.add(&self.packets, &self.opened.pool));
            self.forwarder.on_send_failed(queues[0].send(&mut self.cache, &mut self.packets));
        }
        self.history
            .iter_mut()
            .for_each(|history| history.record(now, self.forwarder.queued_bytes()));
        is_busy
    }

    fn next_deadline(&self, now: Time) -> Time {
        let retries =
            self.opened.ports.iter().filter_map(|queues| Some(now + queues[0].retry_in()?));
        retries
            .fold(self.forwarder.next_deadline(|i| self.opened.ports[i][0].room() > 0), Time::min)
    }

    fn answer(&mut self, now: Time, request: Request) {
        let reply =
            match request.call {
                Call::Command(Command::Status) => Ok(Reply::Forwarder(Box::new(self.status(now)))),
                Call::Command(Command::History) => {
                    Ok(Reply::History(self.history.iter().map(History::samples).collect()))
                }
                Call::Plan(order) => Ok(Reply::Survey(self.forwarder.handle_order(now, &order))),
                _ => Err(Error::new("this is a forwarder, which only gives its status")
                    .fix("name a node")),
            };
        request.caller.answer(reply);
    }

    fn status(&mut self, now: Time) -> Status {
        let mut status = self.forwarder.status(now);
        status.io = self.opened.mode.to_string();
        for (port, queues) in status.ports.iter_mut().zip(&mut self.opened.ports) {
            port.kernel_drops =
                queues.iter_mut().map(|queue| queue.counters().kernel_drops()).sum();
        }
        status
    }
}

/// Writes one port's traffic, in both directions, to a file. After an error, such as a full disk,
/// the capture stops and forwarding goes on.
struct Capture {
    path: PathBuf,
    writer: std::io::Result<Writer<BufWriter<File>>>,
    frame: Vec<u8>,
}

impl Capture {
    fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).context(format!("cannot create {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            writer: Writer::new(BufWriter::with_capacity(256 << 10, file)),
            frame: Vec::new(),
        })
    }

    fn add(&mut self, packets: &[Packet], pool: &Pool) {
        for packet in packets {
            let Ok(writer) = &mut self.writer else { return };
            pool.copy_out(packet, &mut self.frame);
            let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            if let Err(error) = writer.write(time, &self.frame, self.frame.len()) {
                log::warn!("cannot write {}, so that capture stops: {error}", self.path.display());
                self.writer = Err(error);
            }
        }
    }

    fn finish(self) -> Result<()> {
        self.writer
            .and_then(Writer::finish)
            .map(drop)
            .context(format!("cannot write {}", self.path.display()))
    }
}
