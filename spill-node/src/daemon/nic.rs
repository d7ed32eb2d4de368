//! Checks for NIC settings that cause trouble which no counter would show. A node logs the findings
//! at start-up, and `doctor` reports them too.

use crate::protocol::finding::{Grade, Verdict, ok, problem, warning};
use crate::settings::Settings;
use spillway::host::{Dcb, Driver, Interface};
use spillway::port::Io;
use spillway::{Error, Result};
use std::time::Duration;

/// The DSCP that RoCE data has by convention.
pub(crate) const USUAL_DSCP: u8 = 26;
/// These drivers send all XDP traffic in traffic class 0.
const INTEL: [&str; 2] = ["ice", "i40e"];
/// The longest frame, in bytes, that those drivers receive into one buffer.
const INTEL_BUFFER: usize = 3072;
/// Interrupts that are delayed for longer than this outweigh a round trip through a switch.
const SHORT_MODERATION: Duration = Duration::from_micros(16);

pub(crate) struct Nic<'a> {
    pub settings: &'a Settings,
    pub interface: &'a Interface,
    pub driver: &'a Driver,
    /// The DSCP of the traffic that the node will send.
    pub dscp: u8,
}

/// The NICs below `interface`, if it is a stacked device such as a bond or a VLAN.
pub(crate) fn below(interface: &Interface) -> Vec<(Interface, Driver)> {
    let nics = |lower: Interface| match lower.is_stacked() {
        true => below(&lower),
        false => vec![(lower.clone(), Driver::of(&lower))],
    };
    interface.lower_devices.iter().flat_map(|name| Interface::find(name)).flat_map(nics).collect()
}

/// Fails if a NIC would take the node's packets for itself, or if the server would forward them too.
/// No counter of the node would show either.
pub(crate) fn refuse_unfit(settings: &Settings, interface: &Interface) -> Result<()> {
    let (driver, below) = (Driver::of(interface), below(interface));
    // Under DPDK, a NIC that keeps its kernel driver shows the kernel whatever is not RoCE.
    if settings.io() == Io::Dpdk && driver.name != "tun" {
        settings.duplication(interface).map_or(Ok(()), Err)?;
    }
    Nic { settings, interface, driver: &driver, dscp: USUAL_DSCP }.refuse_unfit(&below)
}

/// The findings about `interface` that belong in the start-up log.
pub(crate) fn notes(settings: &Settings, interface: &Interface) -> Vec<String> {
    let (driver, below) = (Driver::of(interface), below(interface));
    let remarked = settings.steering.remark.iter().find(|it| it.0 == USUAL_DSCP);
    let nic =
        Nic { settings, interface, driver: &driver, dscp: remarked.map_or(USUAL_DSCP, |it| it.1) };
    let has_dcb = driver.dcb.is_some() || below.iter().any(|it| it.1.dcb.is_some());
    let pfc = nic
        .of_hardware(&below, Nic::pfc)
        .into_iter()
        .filter(|it| it.status != Grade::Ok || has_dcb);
    let others = [nic.stacking(), nic.driver_limits(), nic.spare_queues()].into_iter();
    let others = others.filter(|_| settings.io() != spillway::port::Io::Dpdk);
    let others = others.chain(nic.of_hardware(&below, Nic::roce_engine));
    let note = |Verdict { finding, fix, .. }| {
        let fix = fix.map(|fix| format!("; fix: {fix}")).unwrap_or_default();
        format!("{}: {finding}{fix}", interface.name)
    };
    pfc.chain(others.filter(|it| it.status != Grade::Ok)).map(note).collect()
}

impl<'a> Nic<'a> {
    /// Runs `check` on each NIC in `below`, or on this interface if `below` is empty.
    pub fn of_hardware(
        &self,
        below: &'a [(Interface, Driver)],
        check: fn(&Self) -> Verdict,
    ) -> Vec<Verdict> {
        let of_lower = |(interface, driver): &'a (Interface, Driver)| {
            let verdict = check(&Self { interface, driver, ..*self });
            Verdict { finding: format!("on {}, {}", interface.name, verdict.finding), ..verdict }
        };
        if below.is_empty() { vec![check(self)] } else { below.iter().map(of_lower).collect() }
    }

    pub fn refuse_unfit(&self, below: &'a [(Interface, Driver)]) -> Result<()> {
        let mut verdicts = self.of_hardware(below, Self::roce_engine).into_iter();
        verdicts.find(|it| it.status == Grade::Problem).map_or(Ok(()), |it| {
            Err(Error::new(it.finding).within(&self.interface.name).fix(it.fix.unwrap_or_default()))
        })
    }

    /// Checks whether a PFC pause from the switch stops what the node sends. Most NICs handle pause
    /// frames themselves and do not pass them on, so this depends on the NIC's settings.
    pub fn pfc(&self) -> Verdict {
        let (name, driver, dscp) = (&self.interface.name, &*self.driver.name, self.dscp);
        let Some(Dcb { pfc, classes, by_dscp, .. }) = &self.driver.dcb else {
            return ok(
                "the driver has no DCB settings; the node obeys any PFC frames that reach it",
            );
        };
        let mapped = by_dscp.iter().find(|it| it.0 == dscp).map(|it| it.1 & 7);
        let priority = mapped.unwrap_or(dscp >> 3);
        let has_pfc = |priority: u8| pfc >> priority & 1 != 0;
        let (class, of_class) =
            (classes[usize::from(priority)], format!("priority {priority} (DSCP {dscp})"));
        let pauses_class_0 = (0..8).any(|it| has_pfc(it) && classes[usize::from(it)] == 0);
        match has_pfc(priority) {
            false => ok(format!(
                "PFC is off for {of_class}, so a pause from the switch does not stop the node"
            )),
            true if INTEL.contains(&driver) && class != 0 && !pauses_class_0 => warning(
                format!(
                    "{driver} sends XDP traffic in traffic class 0, so PFC for {of_class}, which is in class {class}, does not stop the node"
                ),
                format!("dcb ets set dev {name} prio-tc {priority}:0"),
            ),
            true if mapped.is_none() => warning(
                format!(
                    "PFC is on for priority {priority}, but the NIC gives DSCP {dscp} no priority, so untagged packets are not paused"
                ),
                format!(
                    "unless the packets have VLAN tags: dcb app add dev {name} dscp-prio {dscp}:{priority}"
                ),
            ),
            true => ok(format!("PFC is on for {of_class}")),
        }
    }

    pub fn stacking(&self) -> Verdict {
        let lower = &self.interface.lower_devices;
        if !self.interface.is_stacked() {
            return ok("it is no layer on top of another device");
        }
        if lower.is_empty() {
            return warning(
                "it is a layer with no device below it here, so XDP runs in generic mode, and no NIC can be checked",
                "give it its members, and run doctor again",
            );
        }
        let flags = Vec::from_iter(lower.iter().map(|name| format!("--iface {name}"))).join(" ");
        warning(
            format!(
                "it is a layer on top of {}, so XDP runs in generic mode, which is slower",
                lower.join(" and ")
            ),
            format!("serve the NICs themselves with {flags}"),
        )
    }

    pub fn driver_limits(&self) -> Verdict {
        let (Interface { name, mtu, .. }, xdp) = (self.interface, self.driver.xdp);
        let is_long = self.interface.max_frame_len() + 4 > INTEL_BUFFER;
        match &*self.driver.name {
            driver
                if INTEL.contains(&driver) && is_long && xdp.is_none_or(|it| !it.multi_buffer) =>
            {
                warning(
                    format!(
                        "this kernel's {driver} has native XDP only for frames of up to {INTEL_BUFFER} bytes, and the MTU is {mtu}"
                    ),
                    format!(
                        "use Linux 6.6 or later, or: ip link set {name} mtu {}",
                        INTEL_BUFFER - 26
                    ),
                )
            }
            _ => ok("the settings are within the driver's known limits"),
        }
    }

    /// A NIC's RoCE engine may take any RoCEv2 that is sent to its MAC, as routed packets are.
    pub fn roce_engine(&self) -> Verdict {
        let Driver { name, bus, enable_roce, rdma_device, .. } = self.driver;
        let when = match &**name {
            "ice" => "runtime".into(),
            _ => format!("driverinit && devlink dev reload pci/{bus}"),
        };
        let (cause, fix) = match (enable_roce, rdma_device) {
            (Some(false), _) => return ok("enable_roce is off"),
            (None, None) => return ok("the NIC shows none"),
            (Some(true), _) => (
                "enable_roce is on, so the NIC".into(),
                format!(
                    "devlink dev param set pci/{bus} name enable_roce value false cmode {when}"
                ),
            ),
            (None, Some(device)) => (
                format!("the NIC is also the RDMA device {device}, and"),
                "turn RDMA off in the NIC's firmware, or unload its RDMA driver".into(),
            ),
        };
        match self.settings.feedback.routes() && !self.settings.observe {
            true => problem(
                format!("{cause} can take routed RoCEv2 before the node sees it"),
                format!(
                    "if the switch only deflects, in a tunnel, set feedback to bounce or credit; or: {fix}"
                ),
            ),
            false => warning(
                format!("{cause} can take untunnelled RoCEv2 before the node sees it"),
                format!("mirror or deflect in a tunnel, or: {fix}"),
            ),
        }
    }

    /// A delayed interrupt delays the replies to markers, and so enlarges every window. A NIC that
    /// adapts the delay raises it only under load, so an idle ping does not show it.
    pub fn moderation(&self) -> Verdict {
        let (name, (delay, is_adaptive)) = (&self.interface.name, self.driver.rx_moderation);
        let how = match is_adaptive {
            _ if self.settings.machine.busy_poll => return ok("the workers poll the driver"),
            true => "for longer as the load rises".into(),
            false if delay > SHORT_MODERATION => format!("for up to {delay:?}"),
            false => return ok(format!("the NIC delays an interrupt for at most {delay:?}")),
        };
        let adaptive = if is_adaptive { " adaptive-rx off" } else { "" };
        warning(
            format!(
                "the NIC delays interrupts {how}, which lengthens the round trips that size the windows"
            ),
            format!("ethtool -C {name}{adaptive} rx-usecs 8, and the same on the receivers"),
        )
    }

    /// Warns of many more RX queues than workers. By default a NIC has a queue for each core, but
    /// one switch's tunnel arrives on only one of them.
    pub fn spare_queues(&self) -> Verdict {
        let (name, queues) = (&self.interface.name, self.interface.rx_queues as usize);
        let workers = self.settings.workers(self.interface);
        if queues <= 2 * workers || queues <= 4 || self.interface.is_stacked() {
            return ok(format!("RX queues: {queues}, workers: {workers}"));
        }
        warning(
            format!(
                "{queues} RX queues for {workers} workers: each costs the kernel memory, or a copy"
            ),
            // Shrink the RSS table first: the kernel will not remove a queue that a manually set
            // table still uses.
            format!("ethtool -X {name} equal {workers} && ethtool -L {name} combined {workers}"),
        )
    }
}
