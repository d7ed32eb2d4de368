//! Encodes the blocks of a pcapng file, with times in nanoseconds.

use pcap_parser::{
    EnhancedPacketBlock, InterfaceDescriptionBlock, InterfaceStatisticsBlock, Linktype, OptionCode,
    PcapNGOption, SectionHeaderBlock, ToVec,
};
use std::time::Duration;

const COMMENT: u16 = 1;
const INTERFACE_NAME: u16 = 2;
const PACKET_FLAGS: u16 = 2;
const APPLICATION: u16 = 4;
const DROPPED_BY_CAPTURE: u16 = 7;

/// One block of a pcapng file.
#[derive(Debug, Clone, Copy)]
pub enum Block<'a> {
    /// The file's first block, with the name of the program that wrote the file.
    Section(&'a str),
    /// An Ethernet interface, by its name. Interfaces are numbered from 0, in the order written.
    Interface(&'a str),
    /// A frame.
    Packet {
        /// The number of its interface.
        interface: u32,
        /// When it was captured, since the Unix epoch.
        time: Duration,
        /// The bytes that were captured, which may be only the start of the frame.
        data: &'a [u8],
        /// The frame's length on the wire.
        wire_len: usize,
        /// Whether it was going out or coming in, if either.
        is_outbound: Option<bool>,
        /// A comment on the frame. An empty one is left out.
        comment: &'a str,
    },
    /// How many packets the capture had missed by this time. The count is recorded against
    /// interface 0.
    Missed(Duration, u64),
}

impl Block<'_> {
    /// The block's bytes.
    pub fn encode(self) -> Vec<u8> {
        let (block_type, block_len1, block_len2) = (0, 0, 0);
        match self {
            Self::Section(program) => SectionHeaderBlock {
                block_type,
                block_len1,
                bom: 0,
                major_version: 1,
                minor_version: 0,
                section_len: -1,
                options: vec![option(APPLICATION, program)],
                block_len2,
            }
            .to_vec(),
            Self::Interface(name) => InterfaceDescriptionBlock {
                block_type,
                block_len1,
                linktype: Linktype::ETHERNET,
                reserved: 0,
                snaplen: 0,
                options: vec![option(INTERFACE_NAME, name)],
                block_len2,
                if_tsresol: 9,
                if_tsoffset: 0,
            }
            .to_vec(),
            Self::Packet { interface, time, data, wire_len, is_outbound, comment } => {
                let flags =
                    is_outbound.map(|it| option(PACKET_FLAGS, (1 + u32::from(it)).to_le_bytes()));
                let comment = (!comment.is_empty()).then(|| option(COMMENT, comment));
                let (ts_high, ts_low) = halves(time);
                EnhancedPacketBlock {
                    block_type,
                    block_len1,
                    if_id: interface,
                    ts_high,
                    ts_low,
                    caplen: data.len() as u32,
                    origlen: wire_len as u32,
                    data,
                    options: flags.into_iter().chain(comment).collect(),
                    block_len2,
                }
                .to_vec()
            }
            Self::Missed(time, packets) => {
                let (ts_high, ts_low) = halves(time);
                let options = vec![option(DROPPED_BY_CAPTURE, packets.to_le_bytes())];
                InterfaceStatisticsBlock {
                    block_type,
                    block_len1,
                    if_id: 0,
                    ts_high,
                    ts_low,
                    options,
                    block_len2,
                }
                .to_vec()
            }
        }
        .expect("a vector takes any length")
    }
}

fn option(code: u16, value: impl AsRef<[u8]>) -> PcapNGOption<'static> {
    let value = value.as_ref().to_vec();
    PcapNGOption { code: OptionCode(code), len: value.len() as u16, value: value.into() }
}

fn halves(time: Duration) -> (u32, u32) {
    let nanos = time.as_nanos() as u64;
    ((nanos >> 32) as u32, nanos as u32)
}
