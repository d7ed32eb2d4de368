//! What both ends of a connection agree on: its addresses, and each packet's PSN and contents.

use crate::scenario::ReceiverKind;
use spillway::wire::{Address, Draft, Opcode, Psn};
use std::time::Duration;

/// A transfer is a series of WRITEs of this size.
const MESSAGE: u64 = 256 << 10;
/// Close to the wrap, so that every run crosses it.
const FIRST_PSN: Psn = Psn::new(0xff_ff80);
const ACK_EVERY: u32 = 8;

/// An AETH syndrome: an ACK that says nothing of receive credits.
pub(super) const ACK: u8 = 0x1f;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Connection {
    pub source: Address,
    pub destination: Address,
    /// The same number at both ends.
    pub qp: u32,
    pub dscp: u8,
    pub size: u64,
    pub mtu: u64,
    pub receiver: ReceiverKind,
    pub ack_timeout: Duration,
    pub gap_delay: Duration,
    /// Whether the receiver answers marked packets with CNPs.
    pub runs_dcqcn: bool,
    /// Soft-RoCE does not: once it has gone back, it waits for an ACK or a timeout.
    pub obeys_every_nak: bool,
}

impl Connection {
    /// Packets are numbered from 0 up to this.
    pub fn packets(&self) -> u32 {
        self.size.div_ceil(self.mtu) as u32
    }

    pub(super) fn number_of(&self, psn: Psn) -> u32 {
        psn.since(FIRST_PSN) as u32
    }

    /// The headers of packet `number`, and its body: a RETH if it starts a message, and its payload.
    pub(super) fn data(&self, number: u32, body: &mut Vec<u8>) -> Draft {
        let offset = u64::from(number) * self.mtu;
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
        let len = body.len() + (end - offset) as usize;
        body.extend(
            (offset..end).step_by(8).flat_map(|at| (u64::from(self.qp) << 40 | at).to_be_bytes()),
        );
        body.truncate(len);

        let mut draft = self.draft(self.source, self.destination, number);
        draft.ack_request = is_last || (number + 1).is_multiple_of(ACK_EVERY);
        draft.opcode = match (is_first, is_last) {
            (true, true) => Opcode::WRITE_ONLY,
            (true, false) => Opcode::WRITE_FIRST,
            (false, false) => Opcode::WRITE_MIDDLE,
            (false, true) => Opcode::WRITE_LAST,
        };
        draft
    }

    pub(super) fn payload_len(&self, number: u32) -> u64 {
        self.mtu.min(self.size - u64::from(number) * self.mtu)
    }

    /// An ACK or a NAK about packet `number`. `count` goes where the AETH has its message number.
    pub(super) fn acknowledge(&self, syndrome: u8, number: u32, count: u32) -> Vec<u8> {
        let mut draft = self.draft(self.destination, self.source, number);
        draft.opcode = Opcode::ACKNOWLEDGE;
        draft.packet(&(u32::from(syndrome) << 24 | count).to_be_bytes())
    }

    /// How many messages are complete once `packets` are.
    pub(super) fn messages_in(&self, packets: u32) -> u32 {
        let bytes = u64::from(packets) * self.mtu;
        (if bytes >= self.size { self.size.div_ceil(MESSAGE) } else { bytes / MESSAGE }) as u32
    }

    pub(super) fn cnp(&self) -> Vec<u8> {
        const CNP_DSCP: u8 = 48;
        let mut draft = Draft::new(self.destination, self.source, self.qp, Psn::new(0));
        (draft.opcode, draft.traffic_class) = (Opcode::CNP, CNP_DSCP << 2);
        draft.packet(&[0; 16])
    }

    fn draft(&self, from: Address, to: Address, number: u32) -> Draft {
        let mut draft = Draft::new(from, to, self.qp, FIRST_PSN + number);
        draft.traffic_class = self.dscp << 2 | draft.traffic_class & 0b11;
        draft
    }
}
