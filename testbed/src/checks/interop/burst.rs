//! Sends the local burst: high-priority datagrams that fill the receiver's port for 250 ms.

use super::layout::{Device, RATE};
use crate::live::End;
use spillway::units::Time;
use spillway::{Context, Result};
use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

const LENGTH: Duration = Duration::from_millis(250);
const DSCP: u8 = 40;
const PAYLOAD: usize = 1400;
const HEADERS: usize = 14 + 20 + 8;
const DISCARD_PORT: u16 = 9;

pub(super) struct Burst(UdpSocket);

impl Burst {
    /// Gives `end` the local host's address and route.
    pub fn new(end: &End) -> Result<Self> {
        end.add_address(Device::Local.address(), 24)?;
        end.add_route("198.18.0.0/15".parse()?, Device::Local.gateway())?;
        end.with_interface(|interface| {
            interface.finish_packets()?;
            let socket = UdpSocket::bind((Device::Local.address().ip(), 0))
                .context("cannot make a socket")?;
            rustix::net::sockopt::set_ip_tos(&socket, DSCP << 2).context("cannot set a DSCP")?;
            Ok(Self(socket))
        })
    }

    /// Sends one datagram, so that no burst has to wait for ARP.
    pub fn send_one(&self) -> Result<()> {
        let to = (Device::Receiver.address().ip(), DISCARD_PORT);
        self.0.send_to(&[0; PAYLOAD], to).map(drop).context("cannot send the local burst")
    }

    pub fn send(&self) -> Result<()> {
        let (start, gap) = (Time::now(), RATE.time_for((PAYLOAD + HEADERS) as u64));
        (0..LENGTH.div_duration_f64(gap) as u32).try_for_each(|i| {
            thread::sleep(start + gap * i - Time::now());
            self.send_one()
        })
    }
}
