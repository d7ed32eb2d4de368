//! Tests reading, checking and editing scenarios.

use super::*;

fn edited(from: &str, to: &str) -> (Result<Scenario>, usize) {
    let text = built_in("collision").unwrap();
    let line = 1 + text[..text.find(from).expect(from)].matches('\n').count();
    (Scenario::read(Document::new("mine.toml", &text.replacen(from, to, 1))), line)
}

#[test]
fn every_built_in_scenario_is_valid_and_has_traffic_and_variants() {
    for (name, text) in BUILT_IN {
        let scenario = Scenario::read(Document::new(name, text)).unwrap();
        assert!(scenario.demands().count() > 0);
        assert!(scenario.variants(&Overrides::default(), &[]).unwrap().len() > 1);
    }
}

#[test]
fn a_mistake_is_reported_with_its_line_and_a_suggestion() {
    for (from, to, fix) in [
        ("delay = ", "dealy = ", "did you mean `delay`?"),
        ("[\"near\", \"receiver\"]", "[\"near\", \"reciever\"]", "did you mean `receiver`?"),
        ("[\"local\", \"near\"]", "[\"local\", \"receiver\"]", "put a switch between them"),
        ("from = \"remote2\"", "from = \"far\"", "use one of remote1, remote2"),
        ("\"10ms\"", "10", "like 250us"),
        ("\"go-back-n\"", "\"go-back-N\"", "did you mean `go-back-n`?"),
        ("name = \"ideal\"", "name = \"drop\"", "choose another"),
        ("name = \"spill\"", "name = \"../spill\"", "letters, digits"),
        ("name = \"spill\"", "name = \"spill\", tunnel = \"ipip\"", "one with a key"),
        ("buffer = \"600KB\"", "buffer = \"6KB\"", "a packet fits"),
        ("feedback = \"credit\"", "max_hold = \"0ms\"", "1ms or more"),
        ("dscp = 40, alpha", "dscp = 64, alpha", "0 to 63"),
        ("[\"node\"]", "[\"node\", \"spare\"]", "exactly one"),
    ] {
        let (scenario, line) = edited(from, to);
        let error = scenario
            .and_then(|it| it.variants(&Overrides::default(), &[]))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("mine.toml, line {line}: ")) && error.contains(fix),
            "{error}"
        );
    }
}

#[test]
fn flags_override_a_variant_and_a_variant_overrides_the_settings() {
    let (scenario, _) =
        edited("name = \"spill\"", "name = \"spill\", buffer = \"20KB\", receiver = \"go-back-n\"");
    let flags =
        Overrides { receiver: flag(Some(ReceiverKind::SelectiveRepeat)), ..Overrides::default() };
    let variants = scenario.unwrap().variants(&flags, &[]).unwrap();
    assert_eq!(
        Vec::from_iter(variants.iter().map(|it| it.settings.port_buffer().0)),
        [600_000, 20_000, 600_000, 600_000]
    );
    assert!(
        variants
            .iter()
            .map(|it| &it.settings)
            .all(|it| it.receiver == ReceiverKind::SelectiveRepeat && it.gap_delay.0.is_zero())
    );
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let examples = include_str!("../../../../docs/lab.md").split("```toml").skip(1).take(2);
    let read =
        |text: &str| Scenario::read(Document::new("example", text.split("```").next().unwrap()));
    assert!(examples.map(|text| read(text).unwrap().devices().count()).eq([4, 24]));
}

#[test]
fn settings_are_checked_after_the_flags_override_them() {
    let scenario = edited("feedback = \"credit\"", "tunnel = \"ipip\"").0.unwrap();
    let runs = |feedback, only: &[String]| {
        scenario
            .variants(&Overrides { feedback: flag(Some(feedback)), ..Overrides::default() }, only)
            .is_ok()
    };
    assert_eq!(
        [
            runs(Feedback::Bounce, &["spill".into()]),
            runs(Feedback::Credit, &[]),
            runs(Feedback::Credit, &["drop".into()])
        ],
        [true, false, true]
    );
}

fn with(name: &str, edits: &[&str]) -> Result<Scenario> {
    Scenario::load(Path::new(name))?
        .edited(&Vec::from_iter(edits.iter().map(|it| it.parse().unwrap())))
}

#[test]
fn an_edit_reaches_any_value_and_a_setting_overrides_every_variant() {
    let edits = ["job.all-to-all.size=8KiB", "job.3.size=2", "topology.leaves=3", "pfc=true"];
    let scenario = with("training", &edits).unwrap();
    assert!(scenario.demands().map(|it| it.size).eq([1024, 1024, 1, 1024, 1024]));
    assert_eq!((scenario.hosts.len(), scenario.nodes.len()), (2 * 3 * 16, 2 * 3 * 8));
    let scenario = with("alternatives", &["use_nodes=true"]).unwrap();
    assert!(
        scenario
            .variants(&Overrides::default(), &[])
            .unwrap()
            .iter()
            .all(|it| it.settings.use_nodes)
    );
}

#[test]
fn a_mistake_in_a_topology_a_job_a_fault_or_an_edit_has_its_fix() {
    for (name, edit, fix) in [
        ("training", "topolgy.leaves=2", "did you mean `topology`?"),
        ("training", "job.gradient.size=1MB", "did you mean `gradients`?"),
        ("training", "job.size=1MB", "as in job.1.size"),
        ("training", "shared_bufer=1MB", "did you mean `shared_buffer`?"),
        ("training", "topology.leaves=0", "from 1 to 120"),
        ("training", "topology.kind=dragonfly", "give `groups`"),
        ("training", "topology.kind=leaf-spine", "two-datacenters"),
        ("training", "job.dispatch.group=7", "divides their number"),
        ("training", "job.combine.after=[\"gradients\"]", "dispatch"),
        ("training", "job.compute.size=1MB", "every job but a `compute`"),
        ("training", "job.gradients.rounds=10000", "to 256GiB"),
        ("training", "job.gradients.size=33GiB", "to 16GiB"),
        ("training", "job.gradients.compression=0.5", "divided by the size after"),
        ("training", "job.gradients.queue_pairs=0", "1 to 128"),
        ("training", "topology.long_haul_delay=1,200km", "like 1200km"),
        ("training", "topology.long_haul_links=0", "from 1 to 120"),
        ("training", "long_haul_loss=5", "from 0 to 0.5"),
        ("collision", "flow.1.endless=true", "give one of them"),
        ("training", "topology.rails=3", "multiple of `rails`"),
        ("training", "topology.borders=2", "three-tier"),
        ("training", "long_haul_weight=100", "1 to 99"),
        ("training", "node_place=bordres", "did you mean `border"),
        ("training", "node_place=[\"spine9\"]", "did you mean `spine"),
        ("training", "node_ports=0", "1 to 16"),
        ("training", "profile=cumulus-dcl", "did you mean `cumulus-dci`?"),
        ("collision", "flow.1.after=[\"nothing\"]", "define one first"),
        ("collision", "flow.1.wait_for=1", "lower `wait_for`"),
        ("fan-in", "long_haul_threshold=3ms", "lower `long_haul_threshold`"),
        ("ecmp", "node_place=leaves", "deflect = true"),
        ("incast-4096", "job.1.kind=all-to-all", "200000 flows"),
        ("balance", "job.1.hosts=[\"h1..h5\", \"h2\"]", "name each once"),
        ("failover", "cut.1.ends=[\"leaf1\", \"leaf2\"]", "two switches that a link joins"),
    ] {
        let error = with(name, &[edit]).unwrap_err().to_string();
        assert!(error.contains(edit) && error.contains(fix), "{error}");
    }
}

#[test]
fn a_dragonfly_links_each_two_groups_once() {
    let text = "version = 2\n[topology]\nkind = \"dragonfly\"\ngroups = 5\nleaves = 2\n\
        hosts_per_leaf = 1\nrate = \"1Gbit\"";
    let topology =
        crate::model::scenario::Topology::new(&Scenario::read(Document::new("d", text)).unwrap());
    // Each leaf has its host, its group's other leaf, and two of the four other groups.
    assert!(topology.devices[10..].iter().map(|leaf| leaf.ports.len()).eq([4; 10]));
}

#[test]
fn a_scenario_too_large_for_a_live_run_is_refused_with_a_pointer_to_sim() {
    for name in ["training", "incast-4096"] {
        let error = with(name, &[]).unwrap().check_fits_the_lab().unwrap_err().to_string();
        assert!(error.contains("spill-lab sim"), "{error}");
    }
}

/// The names of the devices that `device` is linked to.
fn neighbours(topology: &Topology, device: &str) -> String {
    let device = topology.devices.iter().find(|it| it.name == device).unwrap();
    Vec::from_iter(device.ports.iter().map(|it| &topology.devices[it.peer].name[..])).join(" ")
}

#[test]
fn three_tiers_on_rails_put_each_nic_of_a_server_on_its_own_leaf_and_pair_the_borders() {
    let text = r#"version = 2
        node_place = "border"
        class = [{ dscp = 26, deflect = true }]
        settings = { node_ports = 2, node_rate = "7Gbit" }
        [topology]
        kind = "three-tier"
        datacenters = 3
        leaves = 4
        rails = 2
        spines = 2
        borders = 2
        hosts_per_leaf = 3
        rate = "1Gbit"
        long_haul_delay = "1ms""#;
    let scenario = Scenario::read(Document::new("d", text)).unwrap();
    let topology = Topology::new(&scenario);
    assert_eq!(neighbours(&topology, "leaf2"), "h2 h4 h6 spine1 spine2");
    assert_eq!(neighbours(&topology, "leaf7"), "h19 h21 h23 spine3 spine4");
    assert_eq!(
        neighbours(&topology, "border4"),
        "spine3 spine4 border2 border6 border4-node1-1 border4-node1-2"
    );
    let border = topology.devices.iter().find(|it| it.name == "border4").unwrap();
    let gbits = border.ports.iter().map(|it| scenario.links[it.link].rate.bps() / 1_000_000_000);
    assert!(gbits.eq([2, 2, 2, 2, 7, 7]));
}

#[test]
fn a_profile_sets_the_classes_and_yields_to_the_files_own_settings() {
    let scenario = with("training", &["profile=cumulus-dci", "dcqcn_period=1ms"]).unwrap();
    let queued = |dscp| scenario.class(dscp).map(|it| (it.queue(), it.weight, it.lossless));
    assert_eq!([26, 40].map(queued), [Some((4, Some(33), false)), Some((3, Some(33), true))]);
    let settings = scenario.settings_under(&[]);
    assert!(settings.pfc && settings.ecn && !settings.long_haul_pfc);
    assert_eq!(settings.dcqcn_period.0.as_millis(), 1);
}

#[test]
fn flows_that_wait_for_each_other_are_refused() {
    let named = ["flow.1.name=a", "flow.2.name=b", "flow.1.after=[\"b.sent\"]"];
    assert!(with("collision", &named).is_ok());
    let error = with("collision", &[&named[..], &["flow.2.after=[\"a\"]"]].concat()).unwrap_err();
    assert!(error.cause().contains("forms a circle"), "{error}");
}
