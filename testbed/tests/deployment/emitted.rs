//! Starts exactly the files that `spill-lab advise --out` writes, and then breaks each part.

use crate::fabric::{Fabric, Way, Way::Through};
use crate::machine::{LAB, Machine, REPOSITORY};
use std::path::Path;
use std::process::Command;

const SERVERS: [&str; 3] = ["near-node1", "near-node2", "near-spare"];

/// The way of each receiver, from the number of the switch's port `spillN`, or 0 for none.
fn ways(ports: [usize; 4]) -> [Way<'static>; 4] {
    const PORTS: [&str; 6] = ["spill1", "spill2", "spill3", "spill4", "spill5", "spill6"];
    ports.map(|port| port.checked_sub(1).map_or(Way::Direct, |it| Through(PORTS[it])))
}

fn advise(directory: &Path) {
    let scenario = format!("{REPOSITORY}/testbed/tests/deployment/site.toml");
    let mut advise = Command::new(LAB);
    let advice = spill_lab::output(
        advise.args(["advise", &scenario, "--remedy=nodes", "--nic=ice", "--out"]).arg(directory),
    );
    let configs = directory.read_dir().unwrap().map(|it| it.unwrap().path());
    let configs = configs.filter(|it| it.extension().is_some_and(|it| it == "toml"));
    assert_eq!(configs.count(), SERVERS.len(), "{}", advice.unwrap());
}

/// Namespaces have no NIC for DPDK, so these files cannot be run.
#[test]
fn the_files_for_a_nic_that_needs_dpdk_prepare_it_and_are_well_formed() {
    let (scenario, files) =
        (format!("{REPOSITORY}/testbed/tests/deployment/site.toml"), tempfile::tempdir().unwrap());
    let advise = ["advise", &scenario, "--remedy=nodes", "--nic=bnxt", "--out"];
    spill_lab::output(Command::new(LAB).args(advise).arg(files.path())).unwrap();
    let [script, config] =
        ["sh", "toml"].map(|it| files.path().join(format!("{}.{it}", SERVERS[0])));
    spill_lab::output(Command::new("sh").arg("-n").arg(&script)).unwrap();
    let [script, config] = [script, config].map(|it| std::fs::read_to_string(it).unwrap());
    let steps = ["spillway-dpdk", "--bind vfio-pci", "nr_hugepages", "dpdk_device = ", "restart"];
    assert!(steps.map(|it| script.find(it).expect(it)).is_sorted(), "{script}");
    assert!(config.contains("io = \"dpdk\""), "{config}");
}

#[test]
fn traffic_survives_the_loss_of_a_port_a_daemon_and_a_server_and_a_spare_takes_over() {
    let Some(fabric) = Fabric::new("to-far", 7, &[1, 2, 3, 4]) else { return };
    let files = tempfile::tempdir().unwrap();
    advise(files.path());
    let deploy = |machine: &Machine, name| machine.run_in(files.path(), &format!(". ./{name}.sh"));
    let servers = SERVERS.map(|_| Machine::new());
    for port in 0..6 {
        let (name, iface) = (format!("spill{}", port + 1), format!("eth{}", 2 + port % 2));
        fabric.switch.connect(&name, &servers[port / 2], &iface);
    }
    let [first, second, spare] = &servers;

    fabric.switch.run("systemctl start bird");
    deploy(&fabric.switch, "near");
    fabric.expect(&ways([0; 4]));
    deploy(first, SERVERS[0]);
    deploy(second, SERVERS[1]);
    fabric.expect(&ways([1, 2, 3, 4]));
    let metrics = first.run("spill-node status --from 127.0.0.1:9791");
    assert!(metrics.contains("running"), "{metrics}");

    fabric.switch.run("ip link set dev spill1 down");
    fabric.expect(&ways([2, 2, 3, 4]));
    fabric.switch.run("ip link set dev spill1 up");
    fabric.expect(&ways([1, 2, 3, 4]));

    second.run("signal_unit KILL spill-node");
    fabric.expect(&ways([1, 2, 0, 0]));
    second.run("systemctl restart spill-node@eth2:eth3");
    fabric.expect(&ways([1, 2, 3, 4]));

    // The spare gets nothing while the others work.
    deploy(spare, SERVERS[2]);
    spare.run("ip link set dev eth3 down");
    fabric.switch.run("timeout 60 bash -c 'until birdc show route table all | grep -q spill5; do sleep 0.1; done'");
    fabric.expect(&ways([1, 2, 3, 4]));

    // A server that stops dead keeps its links up and withdraws nothing, so only BFD can notice.
    first.run("signal_unit STOP bird; signal_unit STOP spill-node");
    fabric.expect(&ways([5, 5, 3, 4]));
    second.run("signal_unit KILL bird");
    spare.run("spill-node pause");
    fabric.expect(&ways([0; 4]));
}
