//! Compares the loss recovery of the lab's hosts with that of Soft-RoCE. Both run the same transfer
//! over the same faulty cable.
//!
//! Three differences are deliberate. Soft-RoCE asks for an ACK about every 64 packets, which on the
//! lab's slow links can outlast the ACK timeout, so the lab's hosts ask every eighth. By its
//! source, Soft-RoCE takes a retry count of 7 to mean for ever, but a scenario with a dead path
//! must end. And it keeps at most 128 packets unacknowledged, whereas a long-haul sender must fill
//! its link.

mod cable;

pub(super) use cable::Fault;

use super::hosts::Hosts;
use super::layout::{Device, RATE};
use super::tool::Tool;
use super::watch::with_helper_thread;
use crate::live::raw_port::RawPort;
use crate::live::{End, Namespace};
use crate::model::host::{Connection, Host};
use cable::{ACK_TIMEOUT, FaultyCable, PACKETS, Recovery, Side};
use serde::Serialize;
use spillway::port::{Doorbell, Waiter};
use spillway::units::Time;
use spillway::wire::{Ethernet, ether_type};
use spillway::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const RDMA_MTU: usize = 4096;
const SIDES: [Side; 2] = [Side::Sender, Side::Receiver];

#[derive(Serialize)]
pub(super) struct Comparison {
    /// The scripted fault.
    pub fault: Fault,
    /// What Soft-RoCE did.
    pub soft_roce: String,
    /// What the lab's hosts did.
    pub lab: String,
}

impl Comparison {
    pub fn run(hosts: &mut Hosts, fault: Fault) -> Result<Self> {
        Ok(Self {
            fault,
            soft_roce: of_soft_roce(hosts, fault)?.to_string(),
            lab: of_lab(fault).to_string(),
        })
    }
}

fn of_soft_roce(hosts: &mut Hosts, fault: Fault) -> Result<Recovery> {
    hosts.set_mtu(RDMA_MTU)?;
    let (namespace, mut ports, mut bridge_ports) =
        (Arc::new(Namespace::new()?), Vec::new(), Vec::new());
    namespace.disable_ipv6()?;
    for ((guest, device), peer) in hosts.each().into_iter().zip([Device::Receiver, Device::Remote])
    {
        // There is no router between the guests, so each uses the other as its gateway.
        guest.run(&format!(
            "ip neighbour replace {} lladdr {} dev eth0",
            device.gateway(),
            peer.mac()
        ))?;
        let end =
            End { namespace: Arc::clone(&namespace), name: format!("{device:?}"), mac: peer.mac() };
        bridge_ports.push(guest.cable_ends[0].connect_to(&end)?);
        ports.push(RawPort::open(&end)?);
    }
    let mut cable = FaultyCable::new(fault);
    // Soft-RoCE asks for an ACK at the end of each message, and the lab's hosts ask on every eighth
    // packet. Messages of eight packets make the two alike.
    let flags = format!("-m {RDMA_MTU} -s {} -n {} -u 16", 8 * RDMA_MTU, PACKETS / 8);
    let outcome = with_helper_thread(
        |is_over| {
            let mut waiter = Waiter::new(Doorbell::new()?, ports.iter().map(RawPort::fd))?;
            while !is_over.load(Relaxed) {
                let now = Time::now();
                for (port, side) in ports.iter_mut().zip(SIDES) {
                    port.receive(|frame| cable.handle_frame(now, side, frame.into()));
                }
                while let Some((to, frame)) = cable.poll(now) {
                    let mut frame = Some(frame);
                    ports[to as usize].send(|out| frame.take().map(|frame| *out = frame).is_some());
                }
                waiter.wait_until(now, cable.next_deadline().min(now + Duration::from_millis(20)));
            }
            Ok(())
        },
        || Tool::Write.perftest(hosts, &flags),
    )?;
    hosts.run_on_both("ip neighbour flush dev eth0 nud all")?;
    match outcome.succeeded {
        true => Ok(cable.recovery()),
        false => Err(Error::new(outcome.output)
            .within(format!("with {}, perftest failed", <&str>::from(fault)))),
    }
}

/// Runs the transfer between two of the lab's hosts, in virtual time.
fn of_lab(fault: Fault) -> Recovery {
    let (source, destination) = (Device::Remote.address(), Device::Receiver.address());
    let connection = Connection {
        ack_timeout: ACK_TIMEOUT,
        ..Connection::new(source, destination, 17, u64::from(PACKETS) * RDMA_MTU as u64)
    };
    let header = Ethernet::new(Device::Remote.mac(), Device::Receiver.mac(), ether_type::IPV4);
    let mut hosts = SIDES.map(|_| Host::new(header, RATE));
    let sender = hosts[0].add_sender(connection, RATE);
    hosts[0].post(sender, Time::ZERO);
    hosts[1].add_receiver(connection);

    let (mut cable, mut now, mut frame) = (FaultyCable::new(fault), Time::ZERO, Vec::new());
    while now < Time::NEVER {
        while let Some((to, frame)) = cable.poll(now) {
            hosts[to as usize].handle_frame(now, &frame, frame.len());
        }
        for (host, side) in hosts.iter_mut().zip(SIDES) {
            host.advance(now);
            while host.poll_transmit(now, &mut frame).is_some() {
                cable.handle_frame(now, side, frame.clone());
            }
        }
        now = hosts.iter().map(Host::next_deadline).fold(cable.next_deadline(), Time::min).max(now);
    }
    cable.recovery()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected texts are what `spill-lab interop --variant hosts` recorded for Linux 6.1.
    #[test]
    fn under_each_fault_the_labs_hosts_do_what_soft_roce_does() {
        const ACKS: &str = "an ACK for every duplicate";
        let soft_roce = |fault| match fault {
            Fault::OneLost | Fault::TwoGaps => "NAK 42, back to 42 at once".into(),
            Fault::ResendLost => "NAK 42, back to 42 at once, back to 42 on a timeout".into(),
            Fault::LaterResendLost => {
                "NAK 42, back to 42 at once, NAK 44, back to 44 on a timeout".into()
            }
            Fault::NakLost => format!("NAK 42, back to 40 on a timeout, {ACKS}"),
            Fault::TailLost | Fault::LastAckLost => format!("back to 88 on a timeout, {ACKS}"),
            Fault::TailLostThrice => format!(
                "back to 88 on a timeout, back to 95 on a timeout, back to 95 on a timeout, {ACKS}"
            ),
            Fault::Doubled => ACKS.into(),
            Fault::Overtaken => format!("NAK 42, NAK 43, back to 42 at once, {ACKS}"),
        };
        for fault in Fault::ALL {
            assert_eq!(of_lab(fault).to_string(), soft_roce(fault), "{fault:?}");
        }
    }
}
