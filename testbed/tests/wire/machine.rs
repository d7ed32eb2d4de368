//! Tests the flags that fit a node to its server: cores, NUMA node, rings and queues.

use crate::rig::*;
use spill_node::Command;
use spillway::wire::{Roce, ether_type};
use std::fs;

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
    let threads = fs::read_dir(format!("/proc/{}/task", node.id())).unwrap();
    let mut threads =
        threads.map(|it| fs::read_to_string(it.unwrap().path().join("status")).unwrap());
    assert!(
        threads
            .find(|it| it.contains("worker-0"))
            .unwrap()
            .contains(&format!("Cpus_allowed_list:\t{core}\n"))
    );
    assert!(
        fs::read_to_string(format!("/proc/{}/numa_maps", node.id())).unwrap().contains("prefer:0")
    );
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
