//! Runs the checks on a made-up healthy server, with one fault added at a time.

use super::*;
use rustix::thread::CapabilitySet;
use spillway::host::{Dcb, Driver, Interface, XdpFeatures};
use spillway::units::Rate;
use std::time::Duration;

fn settings(more: &[&str]) -> crate::settings::Settings {
    let flags =
        ["-i", "eth2", "--cores=2,3", "--pool=256MiB"].into_iter().chain(more.iter().copied());
    ConfigSources::from_flags(flags).unwrap().settings().unwrap()
}

fn healthy() -> SystemInfo {
    let (mut interface, mut driver, mut xdp) =
        (Interface::default(), Driver::default(), XdpFeatures::default());
    (interface.name, interface.mtu, interface.rx_queues) = ("eth2".into(), 4400, 2);
    (interface.is_up, interface.has_carrier, interface.speed) =
        (true, true, Some(Rate::from_mbps(100_000)));
    (xdp.native, xdp.multi_buffer, xdp.zero_copy_buffers) = (true, true, 8);
    (driver.name, driver.bus, driver.xdp) = ("mlx5_core".into(), "0000:3b:00.0".into(), Some(xdp));
    (driver.queue_packets, driver.enable_roce, driver.max_queues) =
        (vec![6000, 4000], Some(false), 63);
    let mut dcb = Dcb::default();
    (dcb.pfc, dcb.classes[3], dcb.by_dscp) = (1 << 3, 1, vec![(26, 3)]);
    (driver.dcb, interface.tx_queues) = (Some(dcb), 2);
    SystemInfo {
        settings: settings(&[]),
        dscp: 26,
        interface,
        exists: true,
        driver,
        below: Vec::new(),
        is_served: false,
        node: None,
        kernel: "6.12.38+deb13-amd64".into(),
        lacks_af_xdp: false,
        capabilities: CapabilitySet::all() - CapabilitySet::IPC_LOCK - CapabilitySet::SYS_ADMIN,
        is_in_user_namespace: false,
        memory_lock: None,
        free_memory: Some(ByteCount(8 << 30)),
        free_huge_pages: ByteCount(0),
        huge_pages_by_node: Default::default(),
        has_transparent_huge_pages: true,
        numa_nodes: vec![(0, "0-7".into()), (1, "8-15".into())],
        nic_node: Some(0),
        tunnels: Vec::new(),
        obstacles: Vec::new(),
    }
}

#[test]
fn each_fault_gets_one_finding_with_its_fix() {
    type Fault = fn(&mut SystemInfo);
    let faults: [(Fault, &str, Grade, &str); 29] = [
        (|it| it.interface.tx_queues = 1, "queues", Grade::Warning, "ethtool -L eth2 combined 2"),
        (|it| it.interface.rx_queues = 63, "queues", Grade::Warning, "ethtool -X eth2 equal 2 &&"),
        (
            |it| it.interface.lower_devices = vec!["a".into(), "b".into()],
            "stacking",
            Grade::Warning,
            "--iface a --iface b",
        ),
        (
            |it| it.driver.name = "i40e".into(),
            "pfc",
            Grade::Warning,
            "dcb ets set dev eth2 prio-tc 3:0",
        ),
        (|it| it.driver.rx_moderation.1 = true, "moderation", Grade::Warning, "adaptive-rx off"),
        (
            |it| it.driver.rx_moderation.0 = Duration::from_micros(50),
            "moderation",
            Grade::Warning,
            "-C eth2 rx-usecs 8",
        ),
        (
            |it| {
                (it.settings, it.interface.forwarding) =
                    (settings(&["--io=packet", "--rate=10G"]), vec!["key".into()])
            },
            "forwarding",
            Grade::Problem,
            "sysctl -w key=0",
        ),
        (|it| it.dscp = 24, "pfc", Grade::Warning, "dscp-prio 24:3"),
        (
            |it| {
                (it.driver.name, it.driver.dcb, it.interface.mtu) = ("ice".into(), None, 4400);
                (it.driver.xdp, it.node) =
                    (None, Some(crate::protocol::Status { workers: 2, ..Default::default() }));
            },
            "driver_limits",
            Grade::Warning,
            "mtu 3046",
        ),
        (
            |it| {
                (it.driver.name, it.driver.dcb, it.driver.enable_roce) =
                    ("ice".into(), None, Some(true))
            },
            "roce_engine",
            Grade::Problem,
            "false cmode runtime",
        ),
        (
            |it| it.settings = settings(&["--serve=198.18.2.0/24", "--allow-to=198.18.2.0/25"]),
            "settings",
            Grade::Warning,
            "to allow_to",
        ),
        (
            |it| {
                (it.settings, it.driver.enable_roce) =
                    (settings(&["--feedback=bounce"]), Some(true))
            },
            "roce_engine",
            Grade::Warning,
            "deflect in a tunnel",
        ),
        (|it| it.kernel = "6.1.0-40".into(), "kernel", Grade::Warning, "Linux 6.6"),
        (|it| it.interface.is_up = false, "link", Grade::Problem, "ip link set eth2 up"),
        (
            |it| it.driver.xdp.as_mut().unwrap().zero_copy_buffers = 1,
            "io_path",
            Grade::Warning,
            "pass --io dpdk; or, for 67 Gbit/s on AF_XDP, give the hosts an RDMA MTU of 2048",
        ),
        (|it| it.interface.mtu = 1500, "mtu", Grade::Warning, "mtu 4400"),
        (
            |it| (it.interface.mtu, it.settings.feedback) = (4200, reinjector::Feedback::Bounce),
            "mtu",
            Grade::Warning,
            "mtu 4400",
        ),
        (|it| it.interface.rx_queues = 1, "queues", Grade::Warning, "ethtool -L eth2 combined 2"),
        (|it| it.driver.rx_ring = (512, 8192), "queues", Grade::Warning, "ethtool -G eth2 rx 4096"),
        (
            |it| it.driver.offloads = vec!["rx-gro".into(), "rx-lro".into()],
            "offloads",
            Grade::Warning,
            "rx-lro off",
        ),
        (|it| it.capabilities -= CapabilitySet::BPF, "capabilities", Grade::Warning, "as root"),
        (|it| it.capabilities = CapabilitySet::empty(), "capabilities", Grade::Problem, "as root"),
        (
            |it| it.memory_lock = Some(ByteCount(8 << 20)),
            "locked_memory",
            Grade::Warning,
            "ulimit -l",
        ),
        (
            |it| it.free_memory = Some(ByteCount(1 << 20)),
            "locked_memory",
            Grade::Problem,
            "smaller --pool",
        ),
        (
            |it| it.has_transparent_huge_pages = false,
            "huge_pages",
            Grade::Warning,
            "nr_hugepages=128",
        ),
        (|it| it.nic_node = Some(1), "numa", Grade::Warning, "some of 8-15"),
        (
            |it| it.interface.xdp_program = Some(7),
            "xdp_program",
            Grade::Problem,
            "ip link show eth2",
        ),
        (|it| it.driver.queue_packets = vec![10, 9000], "rx_skew", Grade::Warning, "rx-flow-hash"),
        (
            |it| it.driver.enable_roce = Some(true),
            "roce_engine",
            Grade::Problem,
            "pci/0000:3b:00.0 name enable_roce value false",
        ),
    ];
    assert_eq!(Diagnosis::of(&healthy()).count(Grade::Ok), CHECKS.len());
    for (fault, check, grade, fix) in faults {
        let mut system = healthy();
        fault(&mut system);
        let diagnosis = Diagnosis::of(&system);
        let found =
            Vec::from_iter(diagnosis.findings.iter().filter(|it| it.verdict.status != Grade::Ok));
        let [Finding { check: found, verdict }] = found[..] else {
            panic!("{check}:\n{diagnosis}")
        };
        assert_eq!((*found, verdict.status), (check, grade));
        assert!(verdict.fix.as_ref().unwrap().contains(fix), "{verdict:?}");
    }
}

#[test]
fn only_a_node_that_would_carry_routed_packets_is_refused_beside_a_roce_engine() {
    let refusal = |flags: &[&str]| {
        let mut system = SystemInfo { settings: settings(flags), ..healthy() };
        (system.driver.enable_roce, system.driver.rdma_device) = (None, Some("bnxt_re0".into()));
        system.nic().refuse_unfit(&[]).err().map(|it| it.to_string())
    };
    assert!(refusal(&[]).unwrap().contains("eth2: the NIC is also the RDMA device bnxt_re0"));
    assert_eq!([refusal(&["--feedback=bounce"]), refusal(&["--observe"])], [None, None]);
}

#[test]
fn a_bond_is_judged_by_the_nics_below_it() {
    let SystemInfo { interface, mut driver, .. } = healthy();
    driver.enable_roce = Some(true);
    let system =
        SystemInfo { driver: Driver::default(), below: vec![(interface, driver)], ..healthy() };
    let verdicts = system.nic().of_hardware(&system.below, nic::Nic::roce_engine);
    assert!(
        verdicts[0].finding.starts_with("on eth2, enable_roce is on"),
        "{}",
        verdicts[0].finding
    );
}

#[test]
fn each_nic_is_told_its_path_its_rate_and_what_would_be_faster() {
    let said = |driver: &str, zero_copy_buffers, mtu, flags: &[&str]| {
        let mut system = SystemInfo { settings: settings(flags), ..healthy() };
        (system.driver.name, system.interface.mtu) = (driver.into(), mtu);
        system.driver.xdp.as_mut().unwrap().zero_copy_buffers = zero_copy_buffers;
        let Verdict { finding, fix, .. } = io_path::io_path(&system).remove(0);
        format!("{finding}. {}", fix.unwrap_or_default())
    };
    let copying = said("bnxt_en", 0, 4400, &[]);
    assert!(copying.starts_with("xdp-native-copy at MTU 4400;"), "{copying}");
    assert!(copying.contains("17 Gbit/s, and 100 Gbit/s takes 7 workers. for about 133 Gbit/s"));
    assert!(copying.ends_with("--dpdk-device 0000:3b:00.0"), "{copying}");
    assert!(
        said("mlx5_core", 1, 2400, &[]).ends_with("67 Gbit/s, and 100 Gbit/s takes 2 workers. ")
    );
    assert!(said("ice", 8, 4400, &[]).starts_with("xdp-native-zero-copy"));
    assert!(said("mlx5_core", 1, 4400, &["--io=dpdk"]).ends_with("an estimated 133 Gbit/s. "));
}

#[test]
fn under_dpdk_a_nic_needs_huge_pages_and_no_xdp() {
    let mut system = SystemInfo { settings: settings(&["--io=dpdk"]), ..healthy() };
    (system.kernel, system.lacks_af_xdp) = ("5.4.0".into(), true);
    let findings = Diagnosis::of(&system).findings.into_iter();
    let faults = Vec::from_iter(findings.filter(|it| it.verdict.status != Grade::Ok));
    let [Finding { check: "huge_pages", verdict }] = &faults[..] else { panic!("not one fault") };
    assert!(verdict.fix.as_ref().unwrap().contains("vm.nr_hugepages by 160 pages"));
}
