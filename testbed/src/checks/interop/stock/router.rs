//! Configures the guest that acts as a stock Linux router, and reads its counters.

use super::manual;
use crate::checks::interop::layout::Device;
use crate::guest::{CableEnd, Guest};
use serde_json::Value;
use spillway::{Error, Result};

/// The names of the router's ports, in the order of [`Device::ALL`].
const PORTS: [&str; 4] = ["wan", "rack", "spill", "servers"];
/// The round-trip time of the long-haul link. The whole delay is on the way back, where the router
/// can add it.
const ROUND_TRIP: &str = "20ms";
/// Where the commands of `linux-deflect.conf` put the long-haul class's queue.
const LONG_HAUL_BAND: &str = "2:2";

pub(in crate::checks::interop) struct Router(Guest);

/// Counts of packets in the long-haul class, since the router was last configured.
pub(super) struct Counts {
    pub from_remote: u64,
    pub from_node: u64,
    /// The same two, in any traffic class.
    pub all_from_remote: u64,
    pub all_from_node: u64,
    /// The node's markers in the long-haul class.
    pub markers: u64,
    /// The packets that the queue toward the receiver accepted. `dropped` counts those it refused.
    pub queued: u64,
    pub dropped: u64,
    pub mirrored: u64,
}

impl Router {
    /// The guest must be ready, and have a NIC for each of [`Device::ALL`].
    pub fn set_up(mut guest: Guest) -> Result<Self> {
        for (i, (name, device)) in PORTS.into_iter().zip(Device::ALL).enumerate() {
            guest.run(&format!(
                "ip link set eth{i} name {name} mtu 4400 up
                 ip address add {}/24 dev {name}",
                device.gateway()
            ))?;
        }
        guest.run(&format!("tc qdisc add dev wan root netem delay {ROUND_TRIP} limit 10000"))?;
        guest.run(manual::block("Routing"))?;
        Ok(Self(guest))
    }

    pub(super) fn cable_end(&self, device: Device) -> &CableEnd {
        &self.0.cable_ends[device as usize - 1]
    }

    /// Removes the last configuration, and runs these blocks of `linux-deflect.conf`.
    pub(super) fn configure(&mut self, blocks: &[&str]) -> Result<()> {
        self.0.run(
            "tc qdisc del dev rack root; tc qdisc del dev wan clsact; tc qdisc del dev spill clsact; \
             ip link del mirror; ip rule del table 100; ip route flush table 100; ip neighbour flush all",
        )?;
        blocks.iter().try_for_each(|title| self.0.run(manual::block(title)).map(drop))?;
        // These filters only count.
        for port in ["wan", "spill"] {
            let add = format!("tc filter add dev {port} ingress protocol ip");
            self.0.run(&format!(
                "tc qdisc replace dev {port} clsact
                 {add} pref 1 flower ip_tos 0x68/0xfc ip_proto udp dst_port 4791 action continue
                 {add} pref 2 flower ip_proto udp dst_port 4791 action continue
                 {add} pref 3 flower ip_tos 0x68/0xfc ip_proto icmp action continue"
            ))?;
        }
        Ok(())
    }

    /// Pings the node's server. The router then knows that server's MAC address, and has handled
    /// all that the node has sent so far. While a router waits for an ARP reply, it keeps only a few
    /// dozen packets.
    pub(super) fn ping_node(&mut self) -> Result<()> {
        self.0.run(&format!("ping -c 1 -w 20 {}", Device::Node.address())).map(drop)
    }

    /// Reads the counters. `block` is the number of the `tc` filter block that mirrors packets, if
    /// there is one.
    pub(super) fn counts(&mut self, block: Option<u32>) -> Result<Counts> {
        let qdiscs: Vec<Value> = self.0.json("tc -json -stats qdisc show dev rack")?;
        let queue = qdiscs.iter().find(|it| it["parent"] == LONG_HAUL_BAND).unwrap_or(&Value::Null);
        Ok(Counts {
            from_remote: self.filtered("dev wan ingress pref 1")?,
            from_node: self.filtered("dev spill ingress pref 1")?,
            all_from_remote: self.filtered("dev wan ingress pref 2")?,
            all_from_node: self.filtered("dev spill ingress pref 2")?,
            markers: self.filtered("dev spill ingress pref 3")?,
            queued: count(&queue["packets"])? + count(&queue["qlen"])?,
            dropped: count(&queue["drops"])?,
            mirrored: block.map_or(Ok(0), |block| self.filtered(&format!("block {block}")))?,
        })
    }

    /// How many packets the only filter at `location` has matched.
    fn filtered(&mut self, location: &str) -> Result<u64> {
        let filters: Vec<Value> =
            self.0.json(&format!("tc -json -stats filter show {location}"))?;
        count(&filters.last().unwrap_or(&Value::Null)["options"]["actions"][0]["stats"]["packets"])
    }
}

fn count(value: &Value) -> Result<u64> {
    value.as_u64().ok_or_else(|| Error::new("the router's `tc -json` lacks a counter"))
}
