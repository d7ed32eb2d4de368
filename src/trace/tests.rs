use super::*;
use crate::Result;
use crate::wire::{Encapsulation, Ethernet, Mac, ether_type};
use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::io::{Cursor, Write};

const SAMPLE: &[u8] = include_bytes!("../../tests/traces/deflected-plain.pcap");

fn read(bytes: &[u8]) -> Result<Vec<Record>> {
    Reader::new("test.pcap", Cursor::new(bytes.to_vec()))?.collect()
}

fn frame() -> Vec<u8> {
    read(SAMPLE).unwrap().remove(0).frame.unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
    let info = FrameInfo::new().content_checksum(true).block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn damaged_at_end(mut file: Vec<u8>) -> Vec<u8> {
    *file.last_mut().unwrap() ^= 1;
    file
}

/// A source that gives one byte at a time, as a pipe may.
struct Trickle(Cursor<Vec<u8>>);

impl std::io::Read for Trickle {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let len = out.len().min(1);
        self.0.read(&mut out[..len])
    }
}

/// Writes files by hand, in either byte order.
#[derive(Clone, Copy)]
struct ByteOrder {
    big: bool,
}

const ORDERS: [ByteOrder; 2] = [ByteOrder { big: false }, ByteOrder { big: true }];
const LITTLE: ByteOrder = ORDERS[0];

impl ByteOrder {
    fn words(self, words: &[u32]) -> Vec<u8> {
        words
            .iter()
            .flat_map(|w| if self.big { w.to_be_bytes() } else { w.to_le_bytes() })
            .collect()
    }

    fn halves(self, first: u32, second: u32) -> u32 {
        if self.big { first << 16 | second } else { second << 16 | first }
    }

    fn pcap(self, magic: u32, link_type: u32, packet: &[u8]) -> Vec<u8> {
        let len = packet.len() as u32;
        let words = [magic, self.halves(2, 4), 0, 0, 96, link_type, 7, 500, len, len];
        [self.words(&words), packet.to_vec()].concat()
    }

    fn block(self, kind: u32, fixed: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [self.words(fixed), data.to_vec()].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = body.len() as u32 + 12;
        [self.words(&[kind, len]), body, self.words(&[len])].concat()
    }

    fn section(self) -> Vec<u8> {
        self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.halves(1, 0), !0, !0], &[])
    }

    fn interface(self, link_type: u32, resolution: u8) -> Vec<u8> {
        self.block(1, &[self.halves(link_type, 0), 0, self.halves(9, 1)], &[resolution])
    }

    fn packet(self, interface: u32, ticks: u32, data: &[u8]) -> Vec<u8> {
        self.block(6, &[interface, 0, ticks, data.len() as u32, data.len() as u32], data)
    }
}

#[test]
fn pcap_reads_the_same_in_either_byte_order_and_precision() {
    for order in ORDERS {
        for (magic, nanos) in [(0xa1b2_c3d4, 500_000), (0xa1b2_3c4d, 500)] {
            let expected = Record {
                time: Duration::new(7, nanos),
                frame: Some(frame()),
                missing: 0,
                point: 0,
            };
            assert_eq!(read(&order.pcap(magic, 1, &frame())), Ok(vec![expected]));
        }
    }
}

#[test]
fn compression_is_recognised_by_content_even_in_several_parts_or_from_a_slow_pipe() {
    let expected = read(SAMPLE).unwrap();
    assert_eq!(expected.len(), 24);
    for compress in [gzip, zstd, lz4] {
        let parts = [&SAMPLE[..1000], &[], &SAMPLE[1000..]].map(compress).concat();
        assert_eq!(read(&parts).unwrap(), expected);
        let piped = Reader::new("pipe", Trickle(Cursor::new(parts))).unwrap();
        assert_eq!(piped.collect::<Result<Vec<_>>>().unwrap(), expected);
    }
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 7, 7];
    assert_eq!(read(&[&skippable[..], &zstd(SAMPLE), &skippable].concat()).unwrap(), expected);
}

#[test]
fn a_compressed_file_that_ends_early_gives_the_records_of_its_whole_blocks() {
    let long = [&SAMPLE[..24], &SAMPLE[24..].repeat(4)].concat();
    for file in [zstd(&long), lz4(&long)] {
        let mut reader = Reader::new("cut", Cursor::new(file[..file.len() - 12].to_vec())).unwrap();
        let records = reader.by_ref().collect::<Result<Vec<_>>>().unwrap();
        assert!(reader.ends_early() && (64..96).contains(&records.len()), "{}", records.len());
        assert_eq!(records, read(&long).unwrap()[..records.len()]);
    }
}

#[test]
fn modified_pcap_is_read_in_either_byte_order_with_its_interfaces() {
    for order in ORDERS {
        let plain = order.pcap(0xa1b2_cd34, 1, &frame());
        let record = |interface| [&plain[24..40], &order.words(&[interface, 0]), &frame()].concat();
        let records = read(&[&plain[..24], &record(2), &record(5)].concat()).unwrap();
        assert!(
            records.iter().all(|it| it.frame == Some(frame()) && it.time.as_micros() == 7_000_500)
        );
        assert_ne!(records[0].point, records[1].point);
    }
}

#[test]
fn a_frame_check_sequence_is_removed_wherever_the_file_declares_it() {
    let frame = &frame()[..60];
    let kept = [frame, b"FCS!"].concat();
    for order in ORDERS {
        let interface =
            |fcs_len| order.block(1, &[order.halves(1, 0), 0, order.halves(13, 1)], &[fcs_len]);
        let comment = [order.words(&[order.halves(1, 3)]), b"why\0".to_vec()].concat();
        let flags = order.words(&[order.halves(2, 4), 4 << 5]);
        let flagged = order.block(6, &[0, 0, 0, 64, 64], &[&kept[..], &comment, &flags].concat());
        let cut = |len: usize| order.block(6, &[0, 0, 0, len as u32, 64], &kept[..len]);
        for (file, len) in [
            (order.pcap(0xa1b2_c3d4, 0x2400_0001, &kept), 60),
            (order.pcap(0xa1b2_c3d4, 0x2000_0001, frame), 60),
            ([order.section(), interface(4), order.packet(0, 0, &kept)].concat(), 60),
            ([order.section(), interface(32), order.block(3, &[64], &kept)].concat(), 60),
            ([order.section(), interface(0), flagged].concat(), 60),
            ([order.section(), interface(4), cut(62)].concat(), 60),
            ([order.section(), interface(4), cut(50)].concat(), 50),
        ] {
            let record = read(&file).unwrap().remove(0);
            assert_eq!((&record.frame.unwrap()[..], record.missing), (&frame[..len], 60 - len));
        }
    }
}

#[test]
fn cooked_raw_and_loopback_links_give_the_same_packet() {
    let packet = &frame()[14..];
    let cooked_1 = [&[0; 14][..], &[8, 0]].concat();
    let cooked_2 = [&[8, 0][..], &[0; 18]].concat();
    for (link_type, header) in
        [(101, vec![]), (228, vec![]), (0, vec![2, 0, 0, 0]), (113, cooked_1), (276, cooked_2)]
    {
        let file = LITTLE.pcap(0xa1b2_c3d4, link_type, &[&header, packet].concat());
        let frame = read(&file).unwrap().remove(0).frame.unwrap();
        let (encap, _) = Encapsulation::with_roce(&frame).unwrap();
        assert_eq!(&frame[encap.start..], packet, "link type {link_type}");
    }
}

#[test]
fn pcapng_follows_each_interfaces_link_and_clock_through_several_sections() {
    let frame = frame();
    let section = |order: ByteOrder| {
        [
            order.section(),
            order.interface(1, 9),
            order.interface(101, 0x80 | 10),
            order.interface(127, 6),
            order.block(0x0bad, &[1], b"vendor's own"),
            order.packet(0, 1500, &frame),
            order.packet(1, 512, &frame[14..]),
            order.block(3, &[frame.len() as u32], &frame),
            order.block(2, &[order.halves(2, 9), 0, 3, 4, 4], b"wifi"),
        ]
        .concat()
    };
    let records = read(&ORDERS.map(section).concat()).unwrap();
    assert_eq!(records[..4], records[4..]);
    let nanos: Vec<_> = records[..4].iter().map(|record| record.time.as_nanos()).collect();
    assert_eq!(nanos, [1500, 500_000_000, 500_000_000, 3000]);
    assert!(records[..3].iter().all(|record| record.frame.as_ref().unwrap()[14..] == frame[14..]));
    assert_eq!(records[3].frame, None);
}

#[test]
fn a_netlink_capture_is_counted_and_its_link_is_named() {
    let file = ORDERS[1].pcap(0xa1b2_c3d4, 253, &[0; 32]);
    let mut reader = Reader::new("test.pcap", Cursor::new(file)).unwrap();
    assert_eq!(Vec::from_iter(reader.by_ref().map(|record| record.unwrap().frame)), [None]);
    assert!(reader.unusable_link().unwrap().cause().contains("253 (netlink)"));
}

#[test]
fn empty_captures_have_no_records() {
    for file in [&[][..], &SAMPLE[..24], &LITTLE.section(), &gzip(&[]), &zstd(&[]), &lz4(&[])] {
        assert_eq!(read(file), Ok(vec![]));
    }
}

#[test]
fn a_file_that_ends_inside_a_record_keeps_the_records_before_it() {
    let compressed = gzip(SAMPLE);
    for file in [&SAMPLE[..SAMPLE.len() - 100], &compressed[..compressed.len() - 100]] {
        let mut reader = Reader::new("test.pcap", Cursor::new(file.to_vec())).unwrap();
        let records = reader.by_ref().collect::<Result<Vec<_>>>().unwrap();
        assert!(reader.ends_early());
        assert!((10..24).contains(&records.len()));
        assert_eq!(records, read(SAMPLE).unwrap()[..records.len()]);
    }
}

#[test]
fn each_kind_of_bad_file_is_named() {
    let mut huge_record = SAMPLE.to_vec();
    huge_record[32..36].fill(0x7f);
    let mut bad_gzip = gzip(SAMPLE);
    let crc_at = bad_gzip.len() - 6;
    bad_gzip[crc_at] ^= 1;
    let mut bad_trailer = [LITTLE.section(), LITTLE.interface(1, 6)].concat();
    *bad_trailer.last_mut().unwrap() = 1;
    let wifi = [LITTLE.section(), LITTLE.interface(127, 6), LITTLE.packet(0, 0, b"wifi")].concat();
    for (file, cause) in [
        (b"No.,Time,Source\n".to_vec(), "not a pcap or pcapng"),
        (vec![0xfd, b'7', b'z', b'X', b'Z'], "compressed with xz"),
        (gzip(&zstd(SAMPLE)), "compressed twice"),
        (damaged_at_end(zstd(SAMPLE)), "zstd reports: Restored data doesn't match checksum"),
        (damaged_at_end(lz4(SAMPLE)), "lz4 reports"),
        (SAMPLE[..10].to_vec(), "ends inside its header"),
        (huge_record, "damaged at byte 24: a record claims"),
        (bad_gzip, "gzip reports"),
        (bad_trailer, "two lengths differ"),
        ([LITTLE.section(), LITTLE.packet(3, 0, b"")].concat(), "interface 3"),
        (LITTLE.pcap(0xa1b2_c3d4, 247, b""), "247 (InfiniBand)"),
        (wifi, "127 (802.11)"),
    ] {
        let error = read(&file).unwrap_err().to_string();
        assert!(error.starts_with("test.pcap: ") && error.contains(cause), "{error}");
        assert!(error.contains("fix: "), "{error}");
    }
}

#[test]
fn what_is_written_reads_back() {
    let frame = Ethernet::new(Mac::BROADCAST, Mac::default(), ether_type::ARP).frame(b"odd");
    let time = Duration::new(3, 999_999_999);
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.write(time, &frame, 100).unwrap();
    writer.write(time, &frame, 100).unwrap();
    let expected = Record { time, frame: Some(frame), missing: 83, point: 0 };
    assert_eq!(read(&writer.finish().unwrap()), Ok(vec![expected; 2]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..Default::default() })]

    #[test]
    fn damage_never_panics_and_never_yields_more_than_the_file_held(
        damage in prop::collection::vec((0..400usize, any::<u8>()), 1..4),
    ) {
        let packet = LITTLE.packet(0, 1, &[0x45; 40]);
        let pcapng = [LITTLE.section(), LITTLE.interface(113, 9), packet.clone(), packet].concat();
        for mut file in [pcapng, LITTLE.pcap(0xa1b2_c3d4, 276, &[0x45; 40])] {
            let len = file.len();
            damage.iter().for_each(|&(at, byte)| file[at % len] = byte);
            let frames = read(&file).unwrap_or_default().into_iter().flat_map(|record| record.frame);
            prop_assert!(frames.map(|frame| frame.len()).sum::<usize>() <= len);
        }
    }
}
