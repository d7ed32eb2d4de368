//! Describes one RDMA connection: its addresses, and the PSN and contents of each packet. The
//! sender builds packets from this description, and the receiver checks them against it.

use crate::model::scenario::ReceiverKind;
use spillway::wire::{Address, Opcode, Psn, RoceBuilder};
use std::ops::Range;
use std::time::Duration;

/// A transfer is a series of RDMA WRITE messages of this many bytes.
const MESSAGE: u64 = 256 << 10;
/// The first PSN is close to the 24-bit limit, so that every run tests the wrap-around.
const FIRST_PSN: Psn = Psn::new(0xff_ff80);
const ACK_EVERY: u32 = 8;
const RETH_LEN: u64 = 16;

/// The low 16 bits of IPv6's flow label, which the ICRC leaves out.
pub(super) const FLOW_LABEL: Range<usize> = 2..4;
const IPV4_ID: usize = 4;
pub(super) const CNP_DSCP: u8 = 48;
/// The AETH syndrome of an ACK that carries no count of receive credits.
pub(super) const ACK: u8 = 0x1f;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Connection {
    pub source: Address,
    pub destination: Address,
    /// The queue pair number, which is the same at both ends.
    pub qp: u32,
    pub dscp: u8,
    /// The PFC priority of `dscp`. A NIC sends higher priorities first.
    pub priority: usize,
    /// The connection carries this many transfers, of `size` bytes each.
    pub transfers: u32,
    pub size: u64,
    pub mtu: u64,
    /// Whether packets leave out their payload, as they do in a simulation.
    pub is_abridged: bool,
    pub receiver: ReceiverKind,
    pub ack_timeout: Duration,
    /// A shorter time after which the sender resends, as with ConnectX's adaptive retransmission.
    /// `ack_timeout` then decides only when the sender gives up.
    pub early_resend: Option<Duration>,
    pub gap_delay: Duration,
    /// The period of DCQCN's timers, or `None` if the connection does not run DCQCN.
    pub dcqcn: Option<Duration>,
    /// Whether the sender goes back on every NAK. Soft-RoCE does not: once it has gone back, it
    /// waits for an ACK or a timeout.
    pub obeys_every_nak: bool,
    /// Whether switches return the headers of the packets that they drop.
    pub is_trimmed: bool,
    /// Whether other flows wait for this one, so that its hosts must report its stages.
    pub is_awaited: bool,
    /// Whether it is meant to send until the run ends.
    pub is_endless: bool,
}

impl Connection {
    /// One transfer of `size` bytes with the lab's usual settings, and no congestion control.
    pub fn new(source: Address, destination: Address, qp: u32, size: u64) -> Self {
        Self {
            source,
            destination,
            qp,
            dscp: 26,
            priority: 3,
            transfers: 1,
            size,
            mtu: 4096,
            is_abridged: false,
            receiver: ReceiverKind::GoBackN,
            ack_timeout: Duration::from_nanos(4096 << 16),
            early_resend: None,
            gap_delay: Duration::ZERO,
            dcqcn: None,
            obeys_every_nak: false,
            is_trimmed: false,
            is_awaited: false,
            is_endless: false,
        }
    }

    /// The number of data packets in all transfers. Packets are numbered from 0.
    pub fn packets(&self) -> u32 {
        self.packets_per_transfer() * self.transfers
    }

    pub(super) fn packets_per_transfer(&self) -> u32 {
        self.size.div_ceil(self.mtu) as u32
    }

    /// The total length of one transfer's frames, in bytes.
    pub fn wire_bytes(&self) -> u64 {
        let headers = self.frame_len(0) as u64 * u64::from(self.packets_per_transfer());
        headers + self.size.next_multiple_of(4) + RETH_LEN * self.size.div_ceil(MESSAGE)
    }

    /// The length of a frame with a `body` of this many bytes.
    pub fn frame_len(&self, body: u64) -> usize {
        body as usize + if self.destination.is_ipv4() { 58 } else { 78 }
    }

    /// The number of the packet that has `psn`. PSNs wrap, so this is the one nearest to `near`.
    pub(super) fn number_of(&self, psn: Psn, near: u32) -> u32 {
        near.wrapping_add_signed(psn.since(FIRST_PSN + near))
    }

    /// Returns the headers of packet `number`, and writes its body to `body`. The body is a RETH if
    /// the packet starts a message, and then the payload unless the connection is abridged.
    pub(super) fn data(&self, number: u32, body: &mut Vec<u8>) -> RoceBuilder {
        let offset = self.offset_of(number);
        let end = offset + self.payload_len(number);
        let (is_first, is_last) =
            (offset.is_multiple_of(MESSAGE), end.is_multiple_of(MESSAGE) || end == self.size);
        body.clear();
        if is_first {
            body.extend(offset.to_be_bytes());
            body.extend(
                [self.qp, MESSAGE.min(self.size - offset) as u32]
                    .map(u32::to_be_bytes)
                    .as_flattened(),
            );
        }
        if !self.is_abridged {
            let len = body.len() + (end - offset) as usize;
            let word = |at: u64| {
                (u64::from(self.qp) << 40 | (u64::from(number) * self.mtu + at)).to_be_bytes()
            };
            body.extend((0..end - offset).step_by(8).flat_map(word));
            body.truncate(len);
        }

        let mut builder = self.builder(self.source, self.destination, number);
        builder.ack_request = is_last || (number + 1).is_multiple_of(ACK_EVERY);
        builder.opcode = match (is_first, is_last) {
            (true, true) => Opcode::WRITE_ONLY,
            (true, false) => Opcode::WRITE_FIRST,
            (false, false) => Opcode::WRITE_MIDDLE,
            (false, true) => Opcode::WRITE_LAST,
        };
        builder
    }

    pub(super) fn payload_len(&self, number: u32) -> u64 {
        self.mtu.min(self.size - self.offset_of(number))
    }

    /// The bytes of packet `number` that count toward its wire length but are not stored.
    pub(super) fn omitted(&self, number: u32) -> usize {
        if self.is_abridged { self.payload_len(number).next_multiple_of(4) as usize } else { 0 }
    }

    /// Whether the IPv6 flow label carries the count of packets sent, as IPv4's identification
    /// does. The count shows reordering, and which copy of a packet was trimmed. A live run avoids
    /// it where it can, because the kernel hashes the label.
    pub(super) fn numbers_flow_labels(&self) -> bool {
        (self.is_abridged || self.is_trimmed) && !self.source.is_ipv4()
    }

    /// Reads that count from the start of an IP header.
    pub(super) fn send_count(&self, header: &[u8]) -> Option<u16> {
        let at = if self.numbers_flow_labels() { FLOW_LABEL.start } else { IPV4_ID };
        header.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
    }

    /// The byte offset of packet `number` within its transfer.
    fn offset_of(&self, number: u32) -> u64 {
        u64::from(number % self.packets_per_transfer()) * self.mtu
    }

    /// An ACK or a NAK about packet `number`. `count` goes where the AETH has its message number.
    pub(super) fn acknowledge(&self, syndrome: u8, number: u32, count: u32) -> Vec<u8> {
        let mut builder = self.builder(self.destination, self.source, number);
        builder.opcode = Opcode::ACKNOWLEDGE;
        builder.packet(&(u32::from(syndrome) << 24 | count).to_be_bytes())
    }

    /// The number of complete messages in the first `packets` packets, modulo 2^24.
    pub(super) fn messages_in(&self, packets: u32) -> u32 {
        let whole = u64::from(packets / self.packets_per_transfer()) * self.size.div_ceil(MESSAGE);
        (whole + self.offset_of(packets) / MESSAGE) as u32 & 0xff_ffff
    }

    pub(super) fn cnp(&self) -> Vec<u8> {
        let mut builder = RoceBuilder::new(self.destination, self.source, self.qp, Psn::new(0));
        (builder.opcode, builder.traffic_class) = (Opcode::CNP, CNP_DSCP << 2);
        builder.packet(&[0; 16])
    }

    fn builder(&self, from: Address, to: Address, number: u32) -> RoceBuilder {
        let mut builder = RoceBuilder::new(from, to, self.qp, FIRST_PSN + number);
        builder.traffic_class = self.dscp << 2 | builder.traffic_class & 0b11;
        builder
    }
}
