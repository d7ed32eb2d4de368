//! Priority flow control (802.1Qbb), and the plain pause frame (802.3x) that stops all priorities.

use super::{Ethernet, Mac, Reject, be16, ether_type, header};
use crate::units::Rate;
use std::time::Duration;

const PAUSE_ALL: u16 = 0x0001;
const PAUSE_BY_PRIORITY: u16 = 0x0101;
const GROUP: Mac = Mac([0x01, 0x80, 0xc2, 0, 0, 0x01]);
const QUANTUM_BYTES: u64 = 64;
const MIN_FRAME_LEN: usize = 60;

/// A request to stop sending.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pause {
    /// For each priority that the frame names, its pause in quanta of 512 bit times.
    /// Zero ends a pause.
    pub quanta: [Option<u16>; 8],
}

impl Pause {
    /// Reads what follows the Ethernet header of a MAC control frame.
    pub fn parse(payload: &[u8]) -> Result<Self, Reject> {
        let start = header::<4>(payload, 0)?;
        let quanta = match be16(start, 0) {
            PAUSE_ALL => [Some(be16(start, 2)); 8],
            PAUSE_BY_PRIORITY => {
                let times = header::<16>(payload, 4)?;
                std::array::from_fn(|i| (start[3] >> i & 1 != 0).then(|| be16(times, 2 * i)))
            }
            _ => return Err(Reject::NotRoce),
        };
        Ok(Self { quanta })
    }

    /// Each priority that the frame names, and how long it is paused on a link of this `speed`.
    pub fn times(&self, speed: Rate) -> impl Iterator<Item = (usize, Duration)> {
        let time = move |quanta: u16| speed.time_for(u64::from(quanta) * QUANTUM_BYTES);
        self.quanta.into_iter().enumerate().filter_map(move |(i, quanta)| Some((i, time(quanta?))))
    }

    /// Builds the PFC frame for this request.
    pub fn frame(&self, source: Mac) -> Vec<u8> {
        let named = (0..8).filter(|&i| self.quanta[i].is_some()).map(|i| 1u16 << i).sum();
        let words = [PAUSE_BY_PRIORITY, named].into_iter();
        let words = words.chain(self.quanta.map(Option::unwrap_or_default));
        let mut frame = Ethernet::new(GROUP, source, ether_type::MAC_CONTROL).frame(&[]);
        frame.extend(words.flat_map(u16::to_be_bytes));
        frame.resize(MIN_FRAME_LEN, 0);
        frame
    }
}
