//! Tests of config files, alone and combined with flags.

use super::*;
use spillway::document::Document;
use tempfile::NamedTempFile;

const PACKAGED: &str = include_str!("../../../systemd/spill-node.toml");

pub(super) fn sources(text: &str, flags: &[&str]) -> (ConfigSources, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let config = ["--config", file.path().to_str().unwrap()];
    (ConfigSources::from_flags(config.iter().chain(flags).copied()).unwrap(), file)
}

#[test]
fn the_default_flags_give_the_engine_that_the_benchmarks_and_the_simulator_start_from() {
    let (sources, _file) = sources("version = 2", &["--iface=eth2"]);
    let mut engine = sources.settings().unwrap().worker_config().engine;
    assert_eq!(std::mem::take(&mut engine.gateways), [None]);
    engine.seed = 0;
    assert_eq!(format!("{engine:?}"), format!("{:?}", reinjector::Config::default()));
}

#[test]
fn a_file_accepts_loose_spelling_and_flags_override_it() {
    let text = "\u{feff}version = 2\r\niface = 'eth2'\r\npool = \"4 GB\"\r\nrate = \"100Gbps\"\r\n\
        max-hold = \"250us\"\r\ncores = [2, 3]\r\nno_shed = true\r\nbusy_poll = false\r\nmetrics = 9791\r\n\
        allow_from = [\"198.18.3.0/24\", \"2001:db8::1\"]\r\n[prefix_rate]\r\n\"198.18.2.0/24\" = \"10G\"\r\n";
    let (sources, _file) = sources(text, &["--rate=1G", "--allow-from=198.18.9.9"]);
    let settings = sources.settings().unwrap();
    assert_eq!((&*settings.iface[0], settings.pool()), ("eth2", ByteCount(4_000_000_000)));
    assert_eq!((settings.rate, settings.max_hold.as_micros()), (Some(Rate::from_mbps(1000)), 250));
    assert_eq!(
        (settings.machine.core(1), settings.no_shed, settings.machine.busy_poll),
        (Some(3), true, false)
    );
    assert_eq!(settings.telemetry.metrics, "127.0.0.1:9791".parse().ok());
    assert_eq!(settings.allow_from, ["198.18.9.9/32".parse().unwrap()]);
    assert_eq!(settings.steering.prefix_rate[0].1, Rate::from_mbps(10_000));
}

#[test]
fn an_error_gives_the_line_the_cause_and_a_fix() {
    for (line, expected) in [
        ("max_hlod = '1s'", "line 3: there is no key `max_hlod`\n  fix: did you mean `max_hold`?"),
        ("max_hold = 5", "line 3: max_hold: \"5\" is not a time: it has no unit\n  fix: write"),
        ("workers = 0", "line 3: workers: 0 is not in 1..=256"),
        ("no_shed = 'yes'", "line 3: no_shed: it is either on or off"),
        ("pool = 4GiB", "line 3: "),
        ("[tuning]\nquiet = '1ms'", "line 3: there is no key `tuning`\n  fix: remove this line"),
        ("max_hold = '1s'\nmax-hold = '2s'", "line 4: `max_hold` is set twice"),
        ("config = 'other.toml'", "line 3: there is no key `config`"),
        ("remark = ['26=10', '10=3']", "clashes"),
        ("window = 48", "a window of 48 B holds no packet"),
        ("window = ['1MB', '2MB']", "gives all hosts two sizes"),
        ("window = ['198.18.2.0/24=1MB', '198.18.2.7/24=2MB']", "gives 198.18.2.0/24 two sizes"),
        ("marker_source = 'fe80::1'", "no receiver could answer"),
        ("marker_source = ['198.18.3.1', '198.18.3.2']", "second address of its IP version"),
        (
            "marker_source = '198.18.3.1'\nanycast = '198.18.3.1'",
            "other nodes would get its replies",
        ),
        ("feedback = 'bounce'\nserve = '198.18.2.0/24'", "leave out --feedback"),
        ("serve = ['198.18.2.0/24=1G', '198.18.0.0/16']", "overlap"),
        ("serve = '198.18.2.0/24=fast'", "line 3: serve: "),
        ("serve_table = 255", "no table for routes"),
        ("serve_timeout = '1ms'", "give from 20ms to 60s"),
        ("allow_to = []", "would allow everything"),
        ("iface = ['eth2', 'eth3:eth2']", "eth2 is named twice"),
        ("anycast = '224.0.0.1'", "cannot be routed to"),
        ("pool = 256", "a pool of 256 B is too small"),
    ] {
        let error = check(&mut Document::new("file", &format!("version = 2\n\n{line}")))
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected) && error.contains("fix: "), "{error}");
    }
}

#[test]
fn the_engine_gets_each_limit_whole_however_many_ports_there_are() {
    let windows = |more: &[&str]| {
        let flags = [more, &["--iface=eth2:eth3", "--window=198.18.2.7/24=1MB"]].concat();
        let config = ConfigSources::from_flags(flags).unwrap().settings().unwrap().engine_config();
        (config.window, config.prefix_windows.find([198, 18, 2, 1].into()).unwrap().1.0)
    };
    assert_eq!(windows(&[]), (None, 1_000_000));
    assert_eq!(windows(&["--window=80KB"]), (Some(ByteCount(80_000)), 1_000_000));
}

#[test]
fn the_default_pool_is_for_all_links_together_and_outlasts_a_reload() {
    let (mut fast, unknown) = (Interface::default(), Interface::default());
    fast.speed = Some(Rate::from_mbps(400_000));
    let (links, free) = ([fast.clone(), fast, unknown], Some(ByteCount(64 << 30)));
    let (sources, _file) = sources("version = 2\necn = '32GiB'", &["--iface=eth2:eth3:eth4"]);
    let mut settings = sources.settings().unwrap();
    assert_eq!(settings.cautions(), []);
    settings.size_pool(&links, free);
    assert_eq!(settings.pool(), default_pool(Rate::from_mbps(810_000), free));
    assert!(settings.cautions()[0].cause().contains("no queue reaches"));
    let reloaded = sources.reload(&settings).unwrap();
    assert_eq!((reloaded.settings.pool, reloaded.deferred.len()), (settings.pool, 0));

    let mut given = sources.with("pool", Some("64GiB")).settings().unwrap();
    given.size_pool(&links, free);
    assert_eq!(given.pool(), ByteCount(64 << 30));
}

#[test]
fn a_reload_applies_reloadable_keys_and_lists_the_others() {
    let (sources, file) =
        sources("version = 2\nrate = '1G'\necn = '1KB'", &["-i", "eth2", "--quiet=1ms"]);
    let running = sources.settings().unwrap();
    let text = "version = 2\nrate = '2G'\npool = '1GiB'\nquiet = '9ms'\nfeedback = 'auto'";
    std::fs::write(&file, text).unwrap();
    let reloaded = sources.reload(&running).unwrap();
    assert_eq!(reloaded.changed, ["ecn", "rate"]);
    assert_eq!([reloaded.deferred, reloaded.overridden], [["pool"], ["quiet"]]);
    let Settings { rate, pool, ecn, quiet, .. } = reloaded.settings;
    assert_eq!(
        (rate, pool, ecn, quiet),
        (Some(Rate::from_mbps(2000)), running.pool, None, running.quiet)
    );
}

#[test]
fn the_packaged_file_shows_every_key_with_a_value_that_works() {
    let is_setting =
        |line: &&str| line.starts_with('#') && line[1..].starts_with(char::is_lowercase);
    let settings = Vec::from_iter(PACKAGED.lines().filter(is_setting).map(|line| &line[1..]));
    let (as_packaged, _file) = sources(PACKAGED, &[]);
    let text = format!("version = 2\n{}", settings.join("\n"));
    let (uncommented, _file) = sources(&text, &[]);
    assert_eq!(
        [PACKAGED, &text].map(|it| check(&mut Document::new("file", it)).map(|it| it.0)),
        [Ok(0), Ok(keys().len())]
    );
    assert!(RELOADABLE.iter().all(|key| keys().iter().any(|flag| flag.get_id() == key)));

    // If a key has a default, the packaged file must show that value.
    let shown = uncommented.settings().unwrap().values;
    let defaults = as_packaged.with("iface", Some(&shown["iface"][0])).settings().unwrap().values;
    assert!(defaults.iter().all(|(key, value)| shown[key] == *value), "{defaults:?}");
}
