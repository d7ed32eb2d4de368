//! A network device that carries nothing, and that the kernel removes when this process ends.

use super::netlink;
use crate::{Context, Error, Result, sys};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::link::{LinkFlags, LinkMessage};
use std::fs::File;
use std::io;

pub(super) struct Tun {
    _file: File,
    pub name: String,
    pub index: u32,
}

impl Tun {
    /// The kernel puts a free number in place of `%d` in `pattern`. `purpose` is for the error.
    pub fn new(pattern: &str, purpose: &str) -> Result<Self> {
        let (_file, name) = sys::make_tun(pattern).map_err(|error| {
            Error::new(format!("cannot make a device for {purpose}: {error}"))
                .fix("run with CAP_NET_ADMIN, and with access to /dev/net/tun (modprobe tun)")
        })?;
        let links = netlink::links().context("cannot list the interfaces")?;
        let own = links.iter().find(|link| super::interface::names(link).any(|it| it == name));
        let index = own.ok_or_else(|| Error::new(format!("{name} has gone")))?.header.index;
        Ok(Self { _file, name, index })
    }

    pub fn bring_up(&self) -> io::Result<()> {
        let mut link = LinkMessage::default();
        (link.header.index, link.header.flags, link.header.change_mask) =
            (self.index, LinkFlags::Up, LinkFlags::Up);
        netlink::change(Request::SetLink(link))
    }
}
