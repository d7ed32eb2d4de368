//! Checks the server: its kernel, its memory, and this user's privileges.

use super::{Grade, SystemInfo, Verdict, ok, or_else, problem, warning};
use crate::settings::Cores;
use rustix::thread::CapabilitySet as Caps;
use spillway::pool::HugePages;
use spillway::port::{Io, max_single_buffer};

const AS_SERVICE: &str = "run it as root or as the packaged service";

/// Grades a finding that rules out AF_XDP. It is a problem only if `--io` forbids falling back to
/// packet sockets.
pub(super) fn no_xdp(system: &SystemInfo, why: String, fix: &str) -> Verdict {
    match system.settings.io() {
        Io::Xdp => problem(format!("{why}, and --io is xdp"), fix),
        io @ (Io::Packet | Io::Dpdk) => ok(format!("{why}, but --io is {io}")),
        Io::Auto => {
            warning(format!("{why}, so a node would use packet sockets, which are slower"), fix)
        }
    }
}

/// Whether something rules out AF_XDP.
pub(super) fn lacks_xdp(system: &SystemInfo) -> bool {
    let checks = [kernel, capabilities, locked_memory];
    checks.iter().flat_map(|check| check(system)).any(|it| it.status != Grade::Ok)
}

pub(super) fn kernel(system: &SystemInfo) -> Vec<Verdict> {
    let linux = format!("Linux {}", system.kernel);
    vec![match system.release() {
        _ if system.lacks_af_xdp => {
            no_xdp(system, format!("{linux} has no AF_XDP"), "use a kernel with CONFIG_XDP_SOCKETS")
        }
        release if release < (5, 9) => no_xdp(
            system,
            format!("{linux} is too old for the XDP program"),
            "use Linux 6.6 or later",
        ),
        release if release < (6, 6) && system.is_multi_buffer() => no_xdp(
            system,
            format!("AF_XDP in {linux} takes no frame over {} bytes", max_single_buffer()),
            "use Linux 6.6 or later",
        ),
        _ => ok(format!("{linux} has AF_XDP for frames of this size")),
    }]
}

pub(super) fn capabilities(system: &SystemInfo) -> Vec<Verdict> {
    let has = |needed| system.capabilities.contains(needed);
    let for_bpf = |own| has(own) || has(Caps::SYS_ADMIN);
    let lacking = [
        ("CAP_NET_RAW", has(Caps::NET_RAW)),
        ("CAP_NET_ADMIN", has(Caps::NET_ADMIN)),
        ("CAP_BPF", for_bpf(Caps::BPF)),
        ("CAP_PERFMON", for_bpf(Caps::PERFMON)),
    ];
    let lacking = Vec::from_iter(lacking.into_iter().filter(|it| !it.1).map(|it| it.0)).join(", ");
    let (finding, fix) =
        (format!("this user lacks {lacking}"), format!("{AS_SERVICE}, or grant them"));
    vec![match () {
        () if !lacking.is_empty() && system.is_served => {
            ok(format!("{finding}, but a node is running"))
        }
        () if !has(Caps::NET_RAW) || system.has_tap() && !has(Caps::NET_ADMIN) => {
            problem(finding, fix)
        }
        () if system.settings.io() == Io::Dpdk => ok("this user may use DPDK"),
        () if !lacking.is_empty() => no_xdp(system, finding, &fix),
        () if system.is_in_user_namespace => {
            no_xdp(system, "a user namespace may not use BPF".into(), AS_SERVICE)
        }
        () => ok("this user may use AF_XDP"),
    }]
}

pub(super) fn locked_memory(system: &SystemInfo) -> Vec<Verdict> {
    let pool = system.settings.pool();
    let is_exempt = system.capabilities.contains(Caps::IPC_LOCK) && !system.is_in_user_namespace;
    let free = system.free_memory.map(|free| free.max(system.free_huge_pages));
    vec![match (free, system.memory_lock) {
        _ if system
            .node
            .as_ref()
            .is_some_and(|it| it.pool.bytes >= pool.0 && it.io != "packet") =>
        {
            ok(format!("the running node has locked a pool of {pool} or more"))
        }
        _ if system.is_served && system.node.is_none() => {
            ok("not judged: a node is running, which this user may not ask")
        }
        (Some(free), _) if free < pool && !system.is_served => problem(
            format!("a pool of {pool} is more than the {free} that is free"),
            "pass a smaller --pool",
        ),
        (_, Some(limit)) if limit < pool && !is_exempt => no_xdp(
            system,
            format!("this user may lock {limit}, and the pool is {pool}"),
            &format!("{AS_SERVICE}, or raise `ulimit -l`"),
        ),
        _ => ok(format!("a pool of {pool} can be locked")),
    }]
}

pub(super) fn huge_pages(system: &SystemInfo) -> Vec<Verdict> {
    if system.settings.io() == Io::Dpdk && system.settings.machine.huge_pages != HugePages::Off {
        return vec![huge_pages_for_dpdk(system)];
    }
    let (pool, free) = (system.settings.pool(), system.free_huge_pages);
    let fix = format!("sysctl vm.nr_hugepages={}", pool.0.div_ceil(2 << 20));
    vec![match system.settings.machine.huge_pages {
        HugePages::Off => ok("--huge-pages is off"),
        _ if free >= pool => ok(format!("{free} are reserved and free")),
        HugePages::On if system.is_served => ok("the running node has taken those that it needs"),
        HugePages::On => {
            problem(format!("--huge-pages is on, but only {free} are free for {pool}"), fix)
        }
        _ if system.has_transparent_huge_pages => {
            ok("too few reserved ones are free, and transparent ones stand in")
        }
        _ => warning(
            "too few are reserved, and transparent ones are off, so a full pool is slow",
            fix,
        ),
    }]
}

fn huge_pages_for_dpdk(system: &SystemInfo) -> Verdict {
    let SystemInfo { settings, huge_pages_by_node, nic_node, .. } = system;
    let is_virtual = settings.dpdk_device.first().is_some_and(|it| !it.is_pci());
    match huge_pages_by_node.check(settings.pool(), settings.machine.pool_node(*nic_node)) {
        Ok(()) => ok("enough are reserved and free"),
        Err(_) if system.is_served => ok("the running node has taken those that it needs"),
        Err(_) if is_virtual && settings.machine.huge_pages == HugePages::Auto => {
            ok("a virtual device needs none")
        }
        Err(error) => problem(error.cause(), error.remedy().unwrap_or_default()),
    }
}

pub(super) fn numa(system: &SystemInfo) -> Vec<Verdict> {
    let machine = &system.settings.machine;
    if let Some(node) =
        machine.pool_node(None).filter(|node| system.numa_nodes.iter().all(|it| it.0 != *node))
    {
        return vec![problem(
            format!("the server has no node {node} with cores"),
            "set --numa-node nic",
        )];
    }
    let Some((node, near)) = system
        .numa_nodes
        .iter()
        .find(|it| Some(it.0) == system.nic_node)
        .filter(|_| system.numa_nodes.len() > 1)
    else {
        return vec![ok(match system.numa_nodes.len() {
            ..=1 => "the server has one node",
            _ => "the interface belongs to no node",
        })];
    };
    let local = near.parse().map(|Cores(cores)| cores).unwrap_or_default();
    let fix = format!("set --cores to some of {near}");
    let cores =
        match machine.cores.as_ref().map(|it| it.0.iter().find(|core| !local.contains(core))) {
            None => warning(format!("the NIC is on node {node}, and workers may run on any"), fix),
            Some(Some(core)) => {
                warning(format!("the NIC is on node {node}, and core {core} is not"), fix)
            }
            Some(None) => ok(format!("the NIC and the workers are on node {node}")),
        };
    let pool = machine.pool_node(system.nic_node).filter(|pool| pool != node);
    let pool = pool.map(|pool| {
        warning(format!("the pool is on node {pool}, away from the NIC"), "set --numa-node nic")
    });
    [cores].into_iter().chain(pool).collect()
}

pub(super) fn settings(system: &SystemInfo) -> Vec<Verdict> {
    let verdicts =
        system.obstacles.iter().map(|it| problem(it.cause(), it.remedy().unwrap_or_default()));
    let cautions = system.settings.cautions().into_iter();
    let cautions = cautions.map(|it| warning(it.cause(), it.remedy().unwrap_or_default()));
    or_else(verdicts.chain(cautions).collect(), "this server can meet them")
}
