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
        (format!("{deflect}detuor = false"), "did you mean `detour`?"),
    ] {
        let text = config("", &tables);
        let error = Config::read(&Document::new("a.toml", &text)).unwrap_err().to_string();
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
        let error = Config::read(&Document::new("a.toml", &config(top, tables))).unwrap_err();
        assert!(error.to_string().contains(fix), "{error}");
    }
}

#[test]
fn the_example_in_the_manual_is_valid() {
    let example = include_str!("../../../../docs/forwarder.md").split("```toml").nth(1).unwrap();
    let config =
        Config::read(&Document::new("example", example.split("```").next().unwrap())).unwrap();
    assert_eq!(config.ports.len(), 3);
}

#[test]
fn a_released_config_is_still_valid() {
    let text = include_str!("../../../../tests/released/forwarder.toml");
    assert_eq!(Config::read(&Document::new("released", text)).unwrap().ports.len(), 3);
}
