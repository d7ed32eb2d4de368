//! Tests the errors for a bad config, and the example in the manual.

use crate::rig::config;
use forwarder::Config;
use spillway::document::Document;

#[test]
fn a_mistake_is_reported_with_its_line_and_its_fix() {
    let deflect = "[[class]]\ndscp = 26\ndeflect = true\n[deflect]\nnodes = [\"198.18.2.2\"]\n";
    for (tables, fix) in [
        (
            "[[route]]\nprefix = \"0.0.0.0/0\"\nvia = [\"198.19.0.1\"]".into(),
            "give a port an address",
        ),
        ("[[route]]\nvia = [\"198.18.0.2\"]\nprefix = \"198.19.0.0\"".into(), "like 198.18.3.1/24"),
        ("[[port]]\naddresses = []\niface = \"p1\"".into(), "one [[port]]"),
        ("[deflect]\nnodes = [\"198.18.2.2\"]".into(), "deflect = true"),
        (format!("{deflect}tunnel = \"ipip\""), "credit = \"off\""),
        (
            "[steer]\nnodes = [\"198.18.2.2\"]\nrule = [{ to = \"198.18.1.0/24\", node = \"198.18.3.2\" }]".into(),
            "or add it there",
        ),
        ("[steer]\nnodes = [\"198.18.2.2\"]\nmirror = true".into(), "run the nodes in echo mode"),
        (format!("{deflect}detuor = false"), "did you mean `detour`?"),
    ] {
        let text = config("", &tables);
        let error = Config::read(&mut Document::new("a.toml", &text)).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("a.toml, line {}: ", text.lines().count()))
                && error.contains(fix),
            "{error}"
        );
    }
}

#[test]
fn a_mechanism_that_could_never_act_is_refused() {
    for (top, tables, fix) in [
        ("tune_ecn = \"1ms\"", "", "add `ecn = "),
        ("cnp_interval = \"1ms\"", "", "add `ecn = "),
        ("deflect_to_neighbours = true", "", "deflect = true"),
        ("", "[[class]]\ndscp = 26\nlossless = true\n[pfc]", "give it a `rate`"),
        ("", "[failover]\ntimeout = \"10ms\"", "half the timeout"),
    ] {
        let error = Config::read(&mut Document::new("a.toml", &config(top, tables))).unwrap_err();
        assert!(error.to_string().contains(fix), "{error}");
    }
}

#[test]
fn the_example_in_the_manual_is_valid() {
    let example = include_str!("../../../../docs/lab.md").split("```toml").nth(3).unwrap();
    let config =
        Config::read(&mut Document::new("example", example.split("```").next().unwrap())).unwrap();
    assert_eq!(config.ports.len(), 3);
}

#[test]
fn the_released_configs_open_unchanged() {
    for text in [
        include_str!("../../../../tests/released/0650b78/forwarder.toml"),
        include_str!("../../../../tests/released/f3f333a/forwarder.toml"),
    ] {
        let mut document = Document::new("released", text);
        assert_eq!(Config::read(&mut document).unwrap().ports.len(), 3);
        assert_eq!(document.text(), text.replace("version = 1", "version = 2"));
    }
}

#[test]
fn a_version_1_config_that_mirrored_marks_still_steers_and_gets_notes() {
    let steer = "[[class]]\ndscp = 26\ndeflect = true\n[steer]\nnodes = [\"198.18.2.2\"]\n";
    for (keys, notes) in
        [("", 1), ("mirror = false", 1), ("mirror = true\nmark_above = 2500\ntunnel = 'vxlan'", 4)]
    {
        let text = config("", &format!("{steer}{keys}")).replace("version = 2", "version = 1");
        let mut document = Document::new("a.toml", &text);
        assert_eq!(Config::read(&mut document).unwrap().steer.unwrap().nodes.get_ref().len(), 1);
        assert_eq!(document.notes().len(), notes, "{keys}");
        assert!(document.notes().iter().all(|it| it.to_string().contains("in echo mode")));
    }
}
