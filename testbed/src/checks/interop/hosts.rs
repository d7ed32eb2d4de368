//! Sets up the two guests that run Linux's Soft-RoCE, and runs programs on them.

use super::layout::{Device, RATE};
use crate::guest::{Guest, Outcome};
use serde::{Deserialize, Serialize};
use spillway::{Context, Result};

/// DSCP 26, with the ECN bits set to ECT(0) so that a switch can mark the packet.
pub(super) const TRAFFIC_CLASS: u8 = 26 << 2 | 0b10;
/// The longest that any tool may run, in seconds.
const TIME_LIMIT_S: u32 = 90;

pub(super) struct Hosts {
    pub remote: Guest,
    pub receiver: Guest,
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident),*) => {
        /// Some of what `rdma statistic` shows, for both guests together.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
        pub(super) struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl std::iter::Sum for Counters {
            fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
                all.fold(Self::default(), |a, b| Self { $($name: a.$name + b.$name,)* })
            }
        }

        impl Counters {
            pub fn since(self, earlier: Self) -> Self {
                Self { $($name: self.$name - earlier.$name,)* }
            }
        }
    };
}

counters! {
    /// The requests that Soft-RoCE received after a gap, in both guests together.
    out_of_seq_request,
    /// The requests that it received again.
    duplicate_request,
    /// The times that it resent after a timeout or a NAK.
    completer_retry_err
}

impl Hosts {
    /// Both guests must be ready.
    pub fn set_up(remote: Guest, receiver: Guest) -> Result<Self> {
        let mut hosts = Self { remote, receiver };
        for (guest, device) in hosts.each() {
            let (address, gateway) = (device.address(), device.gateway());
            // `tbf` limits the guest to its line rate, as a real NIC would.
            guest.run(&format!(
                "ip address add {address}/24 dev eth0
                 ip link set eth0 up
                 ip route add 198.18.0.0/15 via {gateway}
                 tc qdisc add dev eth0 root tbf rate {}bit burst 10kb limit 4mb
                 modprobe -a rdma_rxe rdma_ucm
                 rdma link add rxe0 type rxe netdev eth0
                 mount -t configfs config /sys/kernel/config
                 mkdir /sys/kernel/config/rdma_cm/rxe0
                 echo {TRAFFIC_CLASS} > /sys/kernel/config/rdma_cm/rxe0/ports/1/default_roce_tos
                 mkdir -p /etc/rdma/rsocket
                 for size in mem wmem; do echo 1048576 > /etc/rdma/rsocket/${{size}}_default; done",
                RATE.bps()
            ))?;
        }
        Ok(hosts)
    }

    pub fn each(&mut self) -> [(&mut Guest, Device); 2] {
        [(&mut self.remote, Device::Remote), (&mut self.receiver, Device::Receiver)]
    }

    pub fn run_on_both(&mut self, script: &str) -> Result<()> {
        self.each().into_iter().try_for_each(|(guest, _)| guest.run(script).map(drop))
    }

    /// Sets the RDMA MTU through the interface's MTU. Soft-RoCE uses the largest RDMA MTU that fits
    /// its interface.
    pub fn set_mtu(&mut self, rdma_mtu: usize) -> Result<()> {
        self.run_on_both(&format!("ip link set eth0 mtu {}", (rdma_mtu + 104).max(1500)))
    }

    pub fn counters(&mut self) -> Result<Counters> {
        let read =
            |(guest, _): (&mut Guest, _)| guest.json("rdma --json statistic show link rxe0/1");
        self.each()
            .map(read)
            .into_iter()
            .map(|counters: Result<[Counters; 1]>| Ok(counters?[0]))
            .sum()
    }

    /// Runs `server` on the guest `at`. Once the command `is_listening` succeeds there, runs
    /// `client` on the other guest. Returns the client's outcome, which counts as a success only if
    /// the server succeeded too.
    pub fn run_pair(
        &mut self,
        at: Device,
        [server, is_listening, client]: [&str; 3],
    ) -> Result<Outcome> {
        let [(first, _), (second, _)] = self.each();
        let (serving, calling) =
            if at == Device::Remote { (first, second) } else { (second, first) };
        serving.run(&format!(
            "timeout {TIME_LIMIT_S} {server} >/tmp/server 2>&1 &
             while kill -0 $! && ! {is_listening}; do sleep 0.05; done"
        ))?;
        calling.begin(&format!("timeout {TIME_LIMIT_S} {client}"))?;
        let mut outcome = calling.finish()?;
        serving.begin(if outcome.succeeded { "wait $!" } else { "kill $!; wait $!" })?;
        if !serving.finish()?.succeeded {
            outcome.succeeded = false;
            outcome.output +=
                &format!("\n{}", serving.run("cat /tmp/server").context("its server failed")?);
        }
        Ok(outcome)
    }
}
