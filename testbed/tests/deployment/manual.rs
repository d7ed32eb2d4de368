//! Runs the commands of `docs/deploying.md` as they are written there.

use crate::fabric::{Fabric, Way};
use crate::machine::{Machine, REPOSITORY};
use std::fs;
use tempfile::TempDir;

const PAGE: &str = include_str!("../../../docs/deploying.md");

struct Operator {
    fabric: Fabric,
    server: Machine,
    /// The working directory on both machines.
    home: TempDir,
}

impl Operator {
    /// `wan` is the name of the switch's long-haul port.
    fn new(wan: &str) -> Option<Self> {
        let fabric = Fabric::new(wan, 1, &[2])?;
        let (server, home) = (Machine::new(), tempfile::tempdir().unwrap());
        fabric.switch.connect("spill", &server, "eth2");
        fs::copy(shipped("bird-switch.conf"), home.path().join("bird-switch.conf")).unwrap();
        Some(Self { fabric, server, home })
    }

    /// Runs a block on the machine that its first line names, and returns what it prints.
    fn run(&self, block: &str) -> String {
        let machine = match block {
            _ if block.starts_with("# On the server") => &self.server,
            _ if block.starts_with("# On the switch") => &self.fabric.switch,
            _ => panic!("this block names no machine:\n{block}"),
        };
        machine.run_in(self.home.path(), &block.replace("/usr/share/spillway/", &shipped("")))
    }

    fn follow(&self, step: u8) -> String {
        blocks(step).into_iter().map(|block| self.run(block)).collect()
    }
}

fn shipped(file: &str) -> String {
    format!("{REPOSITORY}/packaging/routing/{file}")
}

/// The shell blocks of the section whose heading has this number.
fn blocks(step: u8) -> Vec<&'static str> {
    let section = PAGE.split("\n## ").find(|it| it.starts_with(&format!("{step}. "))).unwrap();
    section.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

#[test]
fn the_steps_lead_to_a_protected_fabric_and_back() {
    let Some(operator) = Operator::new("wan") else { return };
    let Operator { fabric, server, home } = &operator;
    fabric.switch.run("systemctl start bird");
    let switch_state =
        || fabric.switch.run("ip rule; ip route show table all proto bird; tc qdisc show dev wan");
    let at_first = switch_state();

    operator.follow(1);
    let findings = operator.follow(2);
    assert!(findings.contains("4200 carries an RDMA MTU of 4096"), "{findings}");
    for block in blocks(3) {
        operator.run(block);
        fabric.expect(&[Way::Direct]);
    }
    let before = fs::read_to_string(home.path().join("before.json")).unwrap();
    assert!(before.contains("198.18.2.0/24"), "{before}");
    operator.follow(4);
    operator.follow(5);
    fabric.expect(&[Way::Direct]);

    operator.follow(6);
    fabric.expect(&[Way::Through("spill")]);
    for machine in [&fabric.switch, server] {
        let log = machine.run("cat /run/log");
        assert!(log.contains("<INFO> Started") && !log.contains("<WARN>"), "{log}");
    }
    let confirmation = operator.follow(7);
    assert!(confirmation.contains("198.18.2.0/24"), "{confirmation}");
    assert!(fs::read_to_string(home.path().join("gain.html")).unwrap().contains("<svg"));
    fabric.expect(&[Way::Through("spill")]);

    for block in blocks(8) {
        operator.run(block);
        fabric.expect(&[Way::Direct]);
    }
    assert_eq!(switch_state(), at_first);
    assert!(!server.run("ip link").contains("xdp"));
}

#[test]
fn a_server_that_stops_before_bfd_has_come_up_loses_its_routes_and_gets_them_back() {
    let Some(operator) = Operator::new("wan") else { return };
    let Operator { fabric, server, .. } = &operator;
    fabric.switch.run("systemctl start bird");
    operator.follow(2);
    operator.follow(5);
    server.run("sed -i '/bfd on/d' /etc/bird/bird.conf; systemctl restart bird");
    operator.run(blocks(6)[0]);
    fabric.expect(&[Way::Through("spill")]);
    assert!(!fabric.switch.run("birdc show bfd sessions").contains(" Up "));

    // Under DPDK, BIRD falls silent with the node, since its packets pass through it.
    server.run("signal_unit STOP bird; signal_unit KILL spill-node");
    fabric.expect(&[Way::Direct]);
    server.run("signal_unit CONT bird; systemctl restart spill-node@eth2");
    fabric.expect(&[Way::Through("spill")]);
}

#[test]
fn the_recipe_for_cumulus_steers_on_frr_only_while_the_steering_address_is_announced() {
    if spill_lab::skip_without(&["vtysh"]) {
        return;
    }
    let Some(operator) = Operator::new("swp1") else { return };
    let Operator { fabric, server, .. } = &operator;
    operator.follow(2);
    // A default route that leads back to the long haul must not resolve the steering address.
    fabric.switch.run("ip route add default via 198.18.1.1; start_frr bfdd bgpd pbrd");
    fabric.switch.run(&format!("vtysh -f {}", shipped("cumulus.conf")));
    fabric.expect(&[Way::Direct]);

    operator.run(blocks(5)[0]);
    let steering = PAGE.lines().find(|it| it.starts_with("protocol static steering")).unwrap();
    server.run(&format!("echo '{steering}' >> /etc/bird/bird.conf; birdc configure"));
    fabric.expect(&[Way::ThroughAny]);
    for (fault, way) in [
        ("spill-node pause", Way::Direct),
        ("spill-node resume", Way::ThroughAny),
        ("signal_unit KILL spill-node", Way::Direct),
    ] {
        server.run(fault);
        fabric.expect(&[way]);
    }
    fabric.switch.run(&format!("vtysh --dryrun -f {}", shipped("sonic.conf")));
}
