//! Where a guest's NIC meets the lab: its tap, on a bridge, in a namespace of its own.

use crate::live::End;
use crate::live::Namespace;
use crate::live::veth::{self};
use spillway::Result;
use spillway::wire::Mac;
use std::sync::Arc;

const BRIDGE: &str = "jack";
const LEAD: &str = "lead";
/// For the jack's own interfaces, which must not have the guest's.
const ANONYMOUS: Mac = Mac([2, 0xff, 0, 0, 0, 1]);

pub(crate) struct Jack {
    /// Frames from the guest arrive here.
    pub tap: End,
    mtu: usize,
}

impl Jack {
    /// Takes over the tap called `name`, which is in the calling thread's namespace.
    pub(super) fn adopt(name: &str, mtu: usize) -> Result<Self> {
        let namespace = Arc::new(Namespace::new()?);
        namespace.silence_ipv6()?;
        let tap = End { namespace, name: name.into(), mac: ANONYMOUS };
        tap.fetch(mtu)?;
        End { name: BRIDGE.into(), ..tap.clone() }.make_bridge()?;
        tap.join(BRIDGE, ANONYMOUS)?;
        // Where bridges go through the firewall, that frees a frame from the tap's account, and a
        // full queue then no longer holds the guest back. The setting is this namespace's own.
        tap.namespace.enter(|| {
            let _ = std::fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
            Ok(())
        })?;
        Ok(Self { tap, mtu })
    }

    pub fn namespace(&self) -> &Arc<Namespace> {
        &self.tap.namespace
    }

    /// Connects the guest to `end`, which is in the jack's namespace, until the plug is dropped.
    pub fn plug(&self, end: End) -> Result<Plug> {
        end.join(BRIDGE, ANONYMOUS).map(|()| Plug(end))
    }

    /// Makes `far`, as one end of a cable to the guest.
    pub fn wire_to(&self, far: &End) -> Result<Plug> {
        let near = self.lead();
        veth::connect(&near, far, self.mtu, 1)?;
        self.plug(near)
    }

    /// Lays a cable to another guest.
    pub fn wire_to_guest(&self, other: &Self) -> Result<[Plug; 2]> {
        Ok([self.wire_to(&other.lead())?, other.plug(other.lead())?])
    }

    /// The near end of the cable that [`Jack::wire_to`] lays.
    pub fn lead(&self) -> End {
        End { name: LEAD.into(), ..self.tap.clone() }
    }
}

/// Dropping it removes its cable.
pub(crate) struct Plug(End);

impl Drop for Plug {
    fn drop(&mut self) {
        // It is gone already if the other end went first.
        let _ = self.0.remove();
    }
}
