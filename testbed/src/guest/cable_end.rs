//! Connects a guest's NIC to the lab. The NIC's tap is a port of a bridge, in a namespace of its
//! own, and the lab adds a veth to that bridge as the cable.

use crate::live::End;
use crate::live::Namespace;
use crate::live::veth::{self};
use spillway::Result;
use spillway::wire::Mac;
use std::sync::Arc;

const BRIDGE: &str = "bridge0";
const NEAR_END: &str = "veth0";
/// The address of the tap and of the bridge's other ports, which must differ from the guest's.
const PLACEHOLDER_MAC: Mac = Mac([2, 0xff, 0, 0, 0, 1]);

/// The place where a cable is connected to one of a guest's NICs.
pub(crate) struct CableEnd {
    /// Frames from the guest arrive here.
    pub tap: End,
    mtu: usize,
}

impl CableEnd {
    /// Takes over the tap called `name`, which is in the calling thread's namespace.
    pub(super) fn adopt(name: &str, mtu: usize) -> Result<Self> {
        let namespace = Arc::new(Namespace::new()?);
        namespace.disable_ipv6()?;
        let tap = End { namespace, name: name.into(), mac: PLACEHOLDER_MAC };
        tap.move_into_namespace(mtu)?;
        End { name: BRIDGE.into(), ..tap.clone() }.make_bridge()?;
        tap.join_bridge(BRIDGE, PLACEHOLDER_MAC)?;
        // If bridged frames pass through the firewall, they stop counting against the tap's send
        // buffer, and a full queue then no longer slows the guest down. The setting applies only to
        // this namespace.
        tap.namespace.enter(|| {
            let _ = std::fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
            Ok(())
        })?;
        Ok(Self { tap, mtu })
    }

    pub fn namespace(&self) -> &Arc<Namespace> {
        &self.tap.namespace
    }

    /// Connects the guest to `end`, which must be in this namespace, until the result is dropped.
    pub fn add_port(&self, end: End) -> Result<BridgePort> {
        end.join_bridge(BRIDGE, PLACEHOLDER_MAC).map(|()| BridgePort(end))
    }

    /// Creates a veth pair from the guest's bridge to `far`.
    pub fn connect_to(&self, far: &End) -> Result<BridgePort> {
        let near = self.near_end();
        veth::connect(&near, far, self.mtu, 1)?;
        self.add_port(near)
    }

    /// Creates a veth pair from this guest's bridge to another guest's bridge.
    pub fn connect_to_guest(&self, other: &Self) -> Result<[BridgePort; 2]> {
        Ok([self.connect_to(&other.near_end())?, other.add_port(other.near_end())?])
    }

    /// The guest's end of the veth pair that [`CableEnd::connect_to`] creates.
    pub fn near_end(&self) -> End {
        End { name: NEAR_END.into(), ..self.tap.clone() }
    }
}

/// A veth that is a port of a guest's bridge. Dropping this value deletes the veth pair.
pub(crate) struct BridgePort(End);

impl Drop for BridgePort {
    fn drop(&mut self) {
        // This fails if the pair has already been deleted from its other end.
        let _ = self.0.remove();
    }
}
