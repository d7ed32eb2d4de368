//! Tests the flags that fit a node to its server: cores, NUMA node, rings and queues.

use crate::rig::*;
use spill_lab::NodeProcess;
use spill_node::Command;
use spillway::wire::{Roce, ether_type};
use std::fs;

/// What `/proc` says of the node's first worker.
fn worker_thread_status(node: &NodeProcess) -> String {
    let threads = fs::read_dir(format!("/proc/{}/task", node.id())).unwrap();
    let mut statuses = threads.flat_map(|it| fs::read_to_string(it?.path().join("status")));
    statuses.find(|it| it.contains("worker-0")).unwrap()
}

#[test]
fn workers_are_pinned_and_account_for_their_time_and_the_pool_is_on_its_node() {
    needs_root!();
    let cable = Cable::new(4400, 1);
    let core = *spillway::host::allowed_cores().last().unwrap();
    let flags = [
        "--busy-poll",
        "--numa-node=0",
        "--huge-pages=off",
        "--batch=7",
        "--rx-ring=256",
        "--tx-ring=32",
    ];
    let node = cable.start(&[&flags[..], &["--cores", &core.to_string()]].concat());
    let packets = flow(1, 2000, 4096);
    cable.deflect(&node, &packets, 100);
    assert!(cable.expect(2000) == packets);

    let status = settle(&node);
    let [worker] = &status.per_worker[..] else { panic!("{status}") };
    assert!(worker.core == Some(core) && worker.busy_s > 0.0 && worker.idle_s > 0.0, "{status}");
    assert_eq!(status.frames["receiving"], 256);
    assert!(worker_thread_status(&node).contains(&format!("Cpus_allowed_list:\t{core}\n")));
    assert!(
        fs::read_to_string(format!("/proc/{}/numa_maps", node.id())).unwrap().contains("prefer:0")
    );
}

/// The kernel counts a voluntary context switch each time that a thread goes to sleep. A stall of
/// the machine causes none.
#[test]
fn a_worker_sleeps_between_packets_unless_they_come_within_poll_after() {
    const PACKETS: u64 = 50;
    needs_root!();
    let sleeps_with = |flag| {
        let cable = Cable::new(1500, 1);
        let node = cable.start(&[flag, "--feedback=none"]);
        let sleeps = || {
            let status = worker_thread_status(&node);
            let count = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
            count.unwrap().trim().parse::<u64>().unwrap()
        };
        let counts = flow(1, PACKETS as usize, 64).into_iter().map(|packet| {
            cable.send(&cable.plain(&packet));
            cable.expect(1);
            sleeps()
        });
        let counts = Vec::from_iter(counts);
        counts[counts.len() - 1] - counts[0]
    };
    let sleeps = ["--poll-after=0", "--poll-after=10min"].map(sleeps_with);
    assert!(sleeps[0] > PACKETS / 5 && sleeps[1] < PACKETS / 5, "{sleeps:?}");
}

#[test]
fn queues_beyond_the_direct_ones_carry_packets_too_even_when_the_pool_is_full() {
    needs_root!();
    let cable = Cable::new(4400, 8);
    let node =
        cable.start(&["--direct-queues=1", "--workers=2", "--pool", "32MiB", "--max-hold=60s"]);
    assert!(node.banner().contains("7 queues copy"), "{}", node.banner());
    let packets =
        Vec::from_iter((0..8000).map(|i| packet(host(false, i as u8 % 16), i % 64, i / 64, 4096)));
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &packets, 128);
    let full = status(&node);
    assert!(full.received == 8000 && full.dropped_total() > 0, "{full}");
    assert!(full.ports[0].rx_queues.iter().all(|queue| queue.packets > 0), "{full}");

    node.ask(Command::Resume).unwrap();
    let mut last = [None; 64];
    for packet in cable.expect(full.held as usize) {
        let Roce { qp, psn, .. } = Roce::parse(ether_type::IPV4, &packet, packet.len()).unwrap();
        assert!(packet == packets[(psn.get() * 64 + qp) as usize]);
        assert!(last[qp as usize].replace(psn.get()) < Some(psn.get()));
    }
    settle(&node);
}

#[test]
fn what_the_machine_does_not_have_is_refused_with_a_fix() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    for (flags, wanted) in [
        (&["--cores=1000"][..], "cannot run on core 1000"),
        (&["--cores=3-1"], "like 2-5,8"),
        (&["--cores=0,0"], "listed twice"),
        (&["--cores=0", "--workers=2"], "a core for each"),
        (&["--numa-node=999"], "--numa-node any"),
        (&["--rx-ring=32768"], "smaller --rx-ring"),
    ] {
        let error = cable.try_start(flags).err().expect(flags[0]).to_string();
        assert!(error.contains(wanted), "{error}");
    }
}
