//! Finds settings that are valid in themselves, but that the server's links cannot meet.

use super::Settings;
use spillway::Error;
use spillway::host::{Host, Interface};

impl Settings {
    /// Why these settings cannot work on `interface`, which is the node's port with this index.
    pub fn misfits(&self, port: usize, interface: &Interface) -> Vec<Error> {
        let all = [
            self.rate_above_link(interface),
            self.gateway_is_own(port, interface),
            self.served_without_markers(interface),
        ];
        all.into_iter().flatten().collect()
    }

    pub fn rate_above_link(&self, interface: &Interface) -> Option<Error> {
        let (rate, speed) = (self.rate?, interface.speed?);
        (rate > speed).then(|| {
            Error::new(format!("rate is {rate}, but {} runs at {speed}", interface.name))
                .fix("remove rate, so that the node follows the link's speed, or lower it")
        })
    }

    /// Why routed packets would leave `interface` twice if the node used packet sockets, on which
    /// the server's stack gets each of them too.
    pub fn duplication(&self, Interface { name, forwarding, .. }: &Interface) -> Option<Error> {
        (!self.observe && !forwarding.is_empty()).then(|| {
            let off = Vec::from_iter(forwarding.iter().map(|key| format!("{key}=0"))).join(" ");
            Error::new(format!(
                "the server forwards IP on {name}, so without AF_XDP it would send a second copy of routed packets"
            ))
            .fix(format!("sysctl -w {off}"))
        })
    }

    fn gateway_is_own(
        &self,
        port: usize,
        Interface { name, mac, .. }: &Interface,
    ) -> Option<Error> {
        (self.gateway(port) == Some(*mac)).then(|| {
            Error::new(format!("gateway {mac} is the MAC of {name} itself"))
                .fix("give the MAC of the switch's port, or remove gateway")
        })
    }

    fn served_without_markers(&self, interface: &Interface) -> Option<Error> {
        let host = Host::of(std::slice::from_ref(interface), &self.anycast).ok()?;
        let has_source = |is_ipv4| {
            self.echo.sources().of_family(is_ipv4).is_some() || host.has_marker_source(0, is_ipv4)
        };
        let (network, _) =
            self.routes.serve.iter().find(|it| !has_source(it.0.address.is_ipv4()))?;
        let (name, family) = (&interface.name, if network.address.is_ipv4() { 4 } else { 6 });
        let cause = format!(
            "serve has {network}, but {name} has no IPv{family} address to send markers from"
        );
        Some(Error::new(cause).fix(format!("give {name} one, or set marker_source")))
    }
}
