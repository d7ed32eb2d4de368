//! The traffic producer, which takes the place of the switch. Every device is measured with the
//! same producer.

use crate::compare::frames::Template;
use crate::latency::Latencies;
use spill_lab::End;
use spillway::pool::{Cache, Packet};
use spillway::port::{self, BATCH, Intake, Io, Opened, Options};
use spillway::units::{ByteCount, Time};
use spillway::{Error, Result};
use std::time::Duration;

const HEADERS: usize = 64;
/// If nothing comes back for this long, the frames in flight count as lost, and new ones are sent.
const LOST_AFTER: Duration = Duration::from_millis(100);
const WARM_UP: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::compare) struct Source {
    opened: Opened,
    cache: Cache,
    packets: Vec<Packet>,
    template: Template,
    sent: u64,
}

impl Source {
    pub fn open(end: &End, intake: Intake, template: Template) -> Result<Self> {
        let mut options = Options::new(intake, ByteCount(32 << 20));
        options.io = Io::Xdp;
        let opened = end.with_interface(|it| port::open(&[it], &options, &mut drop))?;
        Ok(Self { cache: Cache::new(&opened.pool), opened, packets: Vec::new(), template, sent: 0 })
    }

    pub fn send(&mut self, count: usize) {
        for _ in 0..count {
            self.packets.extend(self.cache.store(self.template.nth(self.sent)));
            self.sent += 1;
            if self.packets.len() == BATCH {
                self.flush();
            }
        }
        self.flush();
    }

    fn flush(&mut self) {
        self.opened.ports[0][0].send(&mut self.cache, &mut self.packets);
    }

    /// Receives a batch and frees it. Returns the number of frames.
    pub fn receive(&mut self) -> usize {
        self.opened.ports[0][0].receive(&mut self.cache, &mut self.packets);
        self.packets.drain(..).map(|packet| self.cache.free(packet)).count()
    }

    /// Resends the frames that have come back, with new headers. Returns their number.
    fn turn_around(&mut self) -> usize {
        self.opened.ports[0][0].receive(&mut self.cache, &mut self.packets);
        for packet in &mut self.packets {
            self.cache.pool().head_mut(packet)[..HEADERS]
                .copy_from_slice(&self.template.nth(self.sent)[..HEADERS]);
            self.sent += 1;
        }
        let count = self.packets.len();
        self.flush();
        count
    }

    /// Sends single frames until one comes back, and then discards any others that come back.
    fn wait_for_the_device(&mut self) -> Result<()> {
        let deadline = Time::now() + TIMEOUT;
        while self.receive() == 0 {
            if Time::now() > deadline {
                return Err(Error::new("no frame came back"));
            }
            self.send(1);
            std::thread::sleep(Duration::from_millis(20));
        }
        std::thread::sleep(LOST_AFTER);
        while self.receive() > 0 {}
        Ok(())
    }

    /// Keeps `window` frames under way. Returns millions of round trips a second.
    pub fn closed_loop(&mut self, window: usize, length: Duration) -> Result<f64> {
        self.wait_for_the_device()?;
        let (start, mut last_return, mut count) = (Time::now() + WARM_UP, Time::ZERO, 0);
        while let now = Time::now()
            && now < start + length
        {
            if now - last_return > LOST_AFTER {
                self.send(window);
                last_return = now;
            }
            if let returned @ 1.. = self.turn_around() {
                count += if now >= start { returned } else { 0 };
                last_return = now;
            }
        }
        Ok(count as f64 / length.as_secs_f64() / 1e6)
    }

    /// Times frames one by one, sending each `gap` after the last arrived. `far` receives them if
    /// it is given, and otherwise they come back to this source.
    pub fn time_singly(
        &mut self,
        mut far: Option<&mut Self>,
        gap: Duration,
        length: Duration,
        into: &mut Latencies,
    ) -> Result<()> {
        if far.is_none() {
            self.wait_for_the_device()?;
        }
        let end = Time::now() + length;
        while let start = Time::now()
            && start < end
        {
            self.send(1);
            while far.as_deref_mut().unwrap_or(self).receive() == 0 {
                if Time::now() - start > TIMEOUT {
                    return Err(Error::new("a frame was lost"));
                }
            }
            let came = Time::now();
            into.record(came - start);
            while Time::now() < came + gap {}
        }
        Ok(())
    }
}
