//! The checks on the server: its kernel, its memory, and what this user may do.

use super::{Survey, Verdict, ok, or_else, problem, warning};
use crate::settings::Cores;
use rustix::thread::CapabilitySet as Caps;
use spillway::pool::HugePages;
use spillway::port::{Io, MAX_SINGLE_BUFFER};

const AS_SERVICE: &str = "run it as root or as the packaged service";

/// What rules out AF_XDP is a problem only where packet sockets may not stand in.
pub(super) fn no_xdp(survey: &Survey, why: String, fix: &str) -> Verdict {
    match survey.settings.io {
        Io::Xdp => problem(format!("{why}, and --io is xdp"), fix),
        Io::Packet => ok(format!("{why}, but --io is packet")),
        _ => warning(format!("{why}, so a node would use packet sockets, which are slower"), fix),
    }
}

pub(super) fn kernel(survey: &Survey) -> Vec<Verdict> {
    let linux = format!("Linux {}", survey.kernel);
    vec![match survey.release() {
        _ if survey.lacks_af_xdp => {
            no_xdp(survey, format!("{linux} has no AF_XDP"), "use a kernel with CONFIG_XDP_SOCKETS")
        }
        release if release < (5, 9) => no_xdp(
            survey,
            format!("{linux} is too old for the XDP program"),
            "use Linux 6.6 or later",
        ),
        release if release < (6, 6) && survey.is_multi_buffer() => no_xdp(
            survey,
            format!("AF_XDP in {linux} takes no frame over {MAX_SINGLE_BUFFER} bytes"),
            "use Linux 6.6 or later",
        ),
        _ => ok(format!("{linux} has AF_XDP for frames of this size")),
    }]
}

pub(super) fn capabilities(survey: &Survey) -> Vec<Verdict> {
    let has = |needed| survey.capabilities.contains(needed);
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
        () if !lacking.is_empty() && survey.is_served => {
            ok(format!("{finding}, but a node is running"))
        }
        () if !has(Caps::NET_RAW) => problem(finding, fix),
        () if !lacking.is_empty() => no_xdp(survey, finding, &fix),
        () if survey.is_in_user_namespace => {
            no_xdp(survey, "a user namespace may not use BPF".into(), AS_SERVICE)
        }
        () => ok("this user may use AF_XDP"),
    }]
}

pub(super) fn locked_memory(survey: &Survey) -> Vec<Verdict> {
    let pool = survey.settings.pool;
    let is_exempt = survey.capabilities.contains(Caps::IPC_LOCK) && !survey.is_in_user_namespace;
    let free = survey.free_memory.map(|free| free.max(survey.free_huge_pages));
    vec![match (free, survey.memory_lock) {
        _ if survey
            .node
            .as_ref()
            .is_some_and(|it| it.pool.bytes >= pool.0 && it.io != "packet") =>
        {
            ok(format!("the running node has locked a pool of {pool} or more"))
        }
        _ if survey.is_served && survey.node.is_none() => {
            ok("not judged: a node is running, which this user may not ask")
        }
        (Some(free), _) if free < pool && !survey.is_served => problem(
            format!("a pool of {pool} is more than the {free} that is free"),
            "pass a smaller --pool",
        ),
        (_, Some(limit)) if limit < pool && !is_exempt => no_xdp(
            survey,
            format!("this user may lock {limit}, and the pool is {pool}"),
            &format!("{AS_SERVICE}, or raise `ulimit -l`"),
        ),
        _ => ok(format!("a pool of {pool} can be locked")),
    }]
}

pub(super) fn huge_pages(survey: &Survey) -> Vec<Verdict> {
    let (pool, free) = (survey.settings.pool, survey.free_huge_pages);
    let fix = format!("sysctl vm.nr_hugepages={}", pool.0.div_ceil(2 << 20));
    vec![match survey.settings.machine.huge_pages {
        HugePages::Off => ok("--huge-pages is off"),
        _ if free >= pool => ok(format!("{free} are reserved and free")),
        HugePages::On if survey.is_served => ok("the running node has taken those that it needs"),
        HugePages::On => {
            problem(format!("--huge-pages is on, but only {free} are free for {pool}"), fix)
        }
        _ if survey.has_transparent_huge_pages => {
            ok("too few reserved ones are free, and transparent ones stand in")
        }
        _ => warning(
            "too few are reserved, and transparent ones are off, so a full pool is slow",
            fix,
        ),
    }]
}

pub(super) fn numa(survey: &Survey) -> Vec<Verdict> {
    let machine = &survey.settings.machine;
    if let Some(node) =
        machine.pool_node(None).filter(|node| survey.numa_nodes.iter().all(|it| it.0 != *node))
    {
        return vec![problem(
            format!("the server has no node {node} with cores"),
            "set --numa-node nic",
        )];
    }
    let Some((node, near)) = survey
        .numa_nodes
        .iter()
        .find(|it| Some(it.0) == survey.nic_node)
        .filter(|_| survey.numa_nodes.len() > 1)
    else {
        return vec![ok(match survey.numa_nodes.len() {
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
    let pool = machine.pool_node(survey.nic_node).filter(|pool| pool != node);
    let pool = pool.map(|pool| {
        warning(format!("the pool is on node {pool}, away from the NIC"), "set --numa-node nic")
    });
    [cores].into_iter().chain(pool).collect()
}

pub(super) fn settings(survey: &Survey) -> Vec<Verdict> {
    let verdicts =
        survey.obstacles.iter().map(|it| problem(it.cause(), it.remedy().unwrap_or_default()));
    let cautions = survey.settings.cautions().into_iter();
    let cautions = cautions.map(|it| warning(it.cause(), it.remedy().unwrap_or_default()));
    or_else(verdicts.chain(cautions).collect(), "this server can meet them")
}
