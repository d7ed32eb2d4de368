//! The control thread's part of a capture. It turns the workers' records into pcapng, and streams
//! them to the client until a limit is reached.

use super::tap::{Record, Rings};
use crate::daemon::clients::within;
use crate::daemon::report::WallClock;
use crate::protocol::capture::{CaptureOptions, Line, Point};
use async_channel::Receiver;
use async_io::{Async, Timer};
use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt, future};
use spillway::trace::Block;
use spillway::units::Time;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(2);
/// The capture ends if its client reads nothing for this long, so that another client can start
/// one.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest time between two messages, so that the client can tell an idle node from a hung one.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The bytes to reserve for the closing block.
const TRAILER_LEN: u64 = 64;

pub(crate) struct Session {
    options: CaptureOptions,
    rings: Rings,
    client: Async<UnixStream>,
    clock: WallClock,
    last_sent_at: Time,
    packets: u64,
    bytes: u64,
    missed: u64,
}

impl Session {
    pub fn new(options: CaptureOptions, rings: Rings, client: Async<UnixStream>) -> Self {
        Self {
            options,
            rings,
            client,
            clock: WallClock::now(),
            last_sent_at: Time::now(),
            packets: 0,
            bytes: 0,
            missed: 0,
        }
    }

    /// Runs until a limit is reached, the client shuts down its side of the socket, or
    /// `node_running` is closed.
    pub async fn run(
        mut self,
        interfaces: Vec<String>,
        node_running: Receiver<()>,
    ) -> io::Result<()> {
        let program = concat!("spill-node ", env!("CARGO_PKG_VERSION"));
        let header = [Block::Section(program)]
            .into_iter()
            .chain(interfaces.iter().map(|it| Block::Interface(it)));
        let header = Vec::from_iter(header.flat_map(Block::encode));
        self.bytes = header.len() as u64;
        self.send(&header, 0).await?;

        let mut reason = "its duration";
        let ended_by = loop {
            let (has_ended, records) = (self.rings.has_ended(Time::now()), self.rings.collect());
            if let Some(bound) = self.write(&records).await? {
                break bound;
            }
            // What the workers had copied by the end is still written.
            if has_ended && records.is_empty() {
                self.missed += self.rings.missed_since();
                break reason;
            }
            let wait = if records.is_empty() { POLL } else { Duration::ZERO };
            if !self.rings.has_ended(Time::now())
                && (node_running.is_closed() || self.has_hung_up(wait).await)
            {
                reason = if node_running.is_closed() { "the node's stop" } else { "request" };
                self.rings.end_at(Time::now());
            }
            if Time::now() > self.last_sent_at + HEARTBEAT {
                self.send(&[], 0).await?;
            }
            future::yield_now().await;
        };
        self.send(&Block::Missed(self.clock.since_epoch(Time::now()), self.missed).encode(), 0)
            .await?;
        self.send_line(&Line::Captured { missed: self.missed, ended_by: ended_by.into() }, &[])
            .await
    }

    async fn has_hung_up(&self, wait: Duration) -> bool {
        let closed = async { !matches!((&self.client).read(&mut [0; 64]).await, Ok(1..)) };
        closed
            .or(async {
                Timer::after(wait).await;
                false
            })
            .await
    }

    /// Sends `records` to the client. Returns the name of the limit that was reached, if any.
    async fn write(&mut self, records: &[Record]) -> io::Result<Option<&'static str>> {
        let (mut blocks, before) = (Vec::new(), self.packets);
        let bound = records.iter().find_map(|record| {
            let block = self.encode(record);
            if self.bytes + block.len() as u64 + TRAILER_LEN > self.options.size.0 {
                return Some("its size");
            }
            blocks.extend_from_slice(&block);
            self.bytes += block.len() as u64;
            self.missed += record.missed_before;
            self.packets += 1;
            (self.packets >= self.options.count).then_some("its count")
        });
        if !blocks.is_empty() {
            self.send(&blocks, self.packets - before).await?;
        }
        Ok(bound)
    }

    fn encode(&self, record: &Record) -> Vec<u8> {
        let comment = record.reason.map(|(name, meaning)| format!("dropped: {name}: {meaning}"));
        Block::Packet {
            interface: record.interface,
            time: self.clock.since_epoch(record.time),
            data: &record.data,
            wire_len: record.wire_len,
            is_outbound: (record.point != Point::Dropped).then_some(record.point == Point::Leaving),
            comment: &comment.unwrap_or_default(),
        }
        .encode()
    }

    async fn send(&mut self, blocks: &[u8], packets: u64) -> io::Result<()> {
        self.send_line(&Line::Blocks { len: blocks.len(), packets }, blocks).await
    }

    async fn send_line(&mut self, line: &Line, bytes: &[u8]) -> io::Result<()> {
        self.last_sent_at = Time::now();
        let line = serde_json::to_string(line)? + "\n";
        within(WRITE_TIMEOUT, async {
            self.client.write_all(line.as_bytes()).await?;
            self.client.write_all(bytes).await
        })
        .await
    }
}
