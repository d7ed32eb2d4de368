//! A tap that stands in the kernel for a device that DPDK drives. The server keeps its addresses,
//! its neighbours and its routing sessions on it.

use super::{Interface, netlink};
use crate::port::retry_while_busy;
use crate::units::Rate;
use crate::wire::Mac;
use crate::{Context, Error, Result, sys};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};

/// When the process ends, a persistent tap loses its carrier, and any other goes.
#[derive(Debug)]
pub(crate) struct Tap {
    file: File,
    name: String,
    index: u32,
    pub is_new: bool,
}

impl Tap {
    /// The MTU of a new tap. It has room for an RDMA MTU of 4,096 bytes inside any tunnel.
    pub const MTU: u32 = 4400;

    /// Attaches to the tap `name`, or makes it and brings it up. It has no carrier yet.
    pub fn open(name: &str, speed: Option<Rate>) -> Result<Self> {
        if name.len() >= libc::IFNAMSIZ || name.contains(['%', '/']) {
            return Err(Error::new(format!("{name:?} cannot be the name of a tap"))
                .fix("give --iface a name of up to 15 characters, like spill0"));
        }
        let is_busy = |error: &io::Error| error.kind() == ErrorKind::ResourceBusy;
        let opened = retry_while_busy(is_busy, || sys::open_tap(name));
        let (file, is_new) = opened.map_err(|error| match error.kind() {
            ErrorKind::ResourceBusy => Error::new(format!("another process has the tap {name}"))
                .fix("stop it first, or pass another --iface"),
            ErrorKind::InvalidInput => Error::new(format!("{name} is not a tap with one queue"))
                .fix("with --dpdk-device, give --iface a new name, like spill0; a tap gets it"),
            _ => Error::new(format!("cannot make the tap {name}: {error}"))
                .fix("run with CAP_NET_ADMIN, and with access to /dev/net/tun (modprobe tun)"),
        })?;
        let tap = Self { file, name: name.into(), index: Interface::find(name)?.index, is_new };
        let mut outcome = tap.set_carrier(false).and_then(|()| tap.set_speed(speed));
        if is_new {
            outcome =
                outcome.and_then(|()| tap.change(LinkFlags::Up, [LinkAttribute::Mtu(Self::MTU)]));
        }
        outcome.map(|()| tap).context(format!("cannot set up the tap {name}"))
    }

    pub fn configure(&self, mac: Mac, mtu: usize) -> Result<()> {
        let attributes = [LinkAttribute::Address(mac.0.into()), LinkAttribute::Mtu(mtu as u32)];
        (self.change(LinkFlags::empty(), attributes))
            .context(format!("cannot set the MAC and the MTU of {}", self.name))
    }

    /// Lets the tap outlast the process, with its addresses and routes.
    ///
    /// Adding those again at each start would not do. Linux announces an address before it can be
    /// bound, and if BIRD then fails to bind its BFD socket, it does not try again.
    pub fn make_persistent(&self) -> Result<()> {
        sys::make_tap_persistent(&self.file).context(format!("cannot keep the tap {}", self.name))
    }

    fn change<const N: usize>(&self, set: LinkFlags, to: [LinkAttribute; N]) -> io::Result<()> {
        let mut link = LinkMessage::default();
        (link.header.index, link.header.flags, link.header.change_mask) = (self.index, set, set);
        link.attributes = to.into();
        netlink::change(Request::SetLink(link))
    }

    pub fn set_carrier(&self, is_on: bool) -> io::Result<()> {
        sys::set_tap_carrier(&self.file, is_on)
    }

    /// Sets the speed that the tap reports. It limits nothing.
    pub fn set_speed(&self, speed: Option<Rate>) -> io::Result<()> {
        sys::ethtool_set_speed(
            &self.name,
            speed.map_or(u32::MAX, |it| (it.bps() / 1_000_000) as u32),
        )
    }

    /// Gives a frame to the server. If that fails, the tap counts it as dropped.
    pub fn write(&self, frame: &[u8]) {
        let _ = rustix::io::write(&self.file, frame);
    }

    /// The next frame that the server has sent, if one is waiting. One that fills `buffer` may have
    /// been cut short, and is discarded.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let len = rustix::io::read(&self.file, &mut *buffer).ok()?;
        (len < buffer.len()).then(|| &buffer[..len])
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
