//! Reads a capture of any supported format, one record at a time.

use super::Record;
use super::compression;
use super::input::{Input, Stop};
use super::link_type::LinkType;
use super::pcap::Pcap;
use super::pcapng::PcapNg;
use crate::sys::ReadAhead;
use crate::{Context, Error, Result};
use foldhash::fast::FixedState;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufReader, Read};
use std::path::Path;

/// A file longer than this many bytes is read through io_uring, where that is allowed.
const READ_AHEAD_FROM: u64 = 16 << 20;

/// The records of one capture. The format is identified by the content, not by the file's name.
pub struct Reader {
    name: String,
    input: Input,
    /// `None` once there is nothing more to read.
    format: Option<Format>,
    has_known_link: bool,
    unusable_link_type: Option<u16>,
    ends_early: bool,
}

enum Format {
    Pcap(Pcap),
    PcapNg(PcapNg),
}

impl Reader {
    /// Opens the file at `path`; `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new("standard input", io::stdin());
        }
        let file = File::open(path).map_err(|error| {
            Error::new(format!("cannot open {}: {error}", path.display()))
                .fix("name a pcap or pcapng file that you can read")
        })?;
        let name = path.display().to_string();
        match file.metadata().is_ok_and(|it| it.len() > READ_AHEAD_FROM) {
            true => ReadAhead::new(file)
                .map_or_else(|file| Self::new(&name, file), |it| Self::new(&name, it)),
            false => Self::new(&name, file),
        }
    }

    /// Reads from `source`, which errors will call `name`.
    pub fn new(name: &str, source: impl Read + Send + 'static) -> Result<Self> {
        let (source, compression) =
            compression::unpack(BufReader::with_capacity(256 << 10, source))
                .context(format!("cannot read {name}"))?;
        let mut input = Input::new(source, compression);
        let format = match Format::open(&mut input) {
            Ok(format) => Some(format),
            Err(Stop::End) => None,
            Err(Stop::CutShort) => {
                let error = Error::new("the file ends inside its header, so it is no capture");
                return Err(error.fix("copy or record it again").within(name));
            }
            Err(Stop::Failed(error)) => return Err(error.within(name)),
        };
        Ok(Self {
            name: name.into(),
            input,
            format,
            has_known_link: false,
            unusable_link_type: None,
            ends_early: false,
        })
    }

    /// The name that errors use for the capture.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the file turned out to end in the middle of a record, which was left out.
    pub fn ends_early(&self) -> bool {
        self.ends_early
    }

    /// If any record so far had a link type that holds no frames, the error that names that type.
    pub fn unusable_link(&self) -> Option<Error> {
        self.unusable_link_type.map(|link_type| LinkType::unusable(link_type).within(&self.name))
    }

    fn read(&mut self) -> Result<Record, Stop> {
        let raw = match self.format.as_mut().ok_or(Stop::End)? {
            Format::Pcap(pcap) => pcap.next(&mut self.input)?,
            Format::PcapNg(pcapng) => pcapng.next(&mut self.input)?,
        };
        let link = LinkType::from_number(raw.link_type);
        let wire_len = raw.wire_len.max(raw.bytes.len()).saturating_sub(raw.fcs_len);
        let bytes = &raw.bytes[..wire_len.min(raw.bytes.len())];
        let frame = link.and_then(|link| link.to_ethernet(bytes));
        let point = match link.map_or(&[][..], |link| link.point(bytes)) {
            [] => raw.point,
            in_header => FixedState::default().hash_one((raw.point, in_header)),
        };
        self.has_known_link |= link.is_some();
        if frame.is_none() {
            self.unusable_link_type = Some(raw.link_type);
        }
        Ok(Record { time: raw.time, frame, missing: wire_len - bytes.len(), point })
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let stop = match self.read() {
            Ok(record) => return Some(Ok(record)),
            Err(stop) => stop,
        };
        self.format.take()?;
        self.ends_early |= matches!(stop, Stop::CutShort);
        // A pcapng file may mix link types, so only at its end is it known that none was usable.
        let unusable = self.unusable_link().filter(|_| !self.has_known_link);
        let error = match stop {
            Stop::Failed(error) => error.within(&self.name),
            Stop::End | Stop::CutShort => unusable?,
        };
        Some(Err(error))
    }
}

impl Format {
    fn open(input: &mut Input) -> Result<Self, Stop> {
        input.fill(4)?;
        let magic = input.word(0).to_le_bytes();
        if PcapNg::is_magic(magic) {
            return PcapNg::open(input).map(Self::PcapNg);
        }
        if !Pcap::is_magic(magic) {
            return Err(Stop::Failed(not_a_capture(magic)));
        }
        let pcap = Pcap::open(input)?;
        match LinkType::from_number(pcap.link_type()) {
            Some(_) => Ok(Self::Pcap(pcap)),
            None => Err(Stop::Failed(LinkType::unusable(pcap.link_type()))),
        }
    }
}

fn not_a_capture(magic: [u8; 4]) -> Error {
    let (what, fix) = match magic {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [0x04, 0x22, 0x4d, 0x18] => {
            ("compressed twice", "unpack it once")
        }
        [0xfd, b'7', b'z', b'X'] => ("compressed with xz", "unpack it with `xz -d`"),
        [b'B', b'Z', b'h', _] => ("compressed with bzip2", "unpack it with `bzip2 -d`"),
        [b'P', b'K', 3, 4] => ("a zip archive", "unpack it with `unzip`"),
        _ => ("not a pcap or pcapng capture", "save it with `tcpdump -w` or from Wireshark"),
    };
    Error::new(format!("the file is {what}")).fix(fix)
}
