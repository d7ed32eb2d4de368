//! The steps that bring a node's config file to the current version, and the settings that no
//! longer exist.

use super::echo::{LEAST_WINDOW, parse_window};
use super::sources::{Values, parse_unchecked};
use super::{file, keys};
use spillway::document::{Document, Spanned, Table};
use spillway::{Error, Result};
use std::collections::BTreeMap;
use toml::Value;

const NO_MARKS: (&str, &str) = (
    "a node no longer reads mirrored ECN marks",
    "remove the setting, and the switch's mirror of marked packets; set feedback to auto",
);

/// The key of each setting that no longer exists, with the cause and the fix.
const REMOVED: &[(&str, (&str, &str))] = &[
    ("mark_tunnel", NO_MARKS),
    ("mark_address", NO_MARKS),
    (
        "split_hosts",
        ("every routed packet now stays on the worker that received it", "remove the setting"),
    ),
    (
        "shared_by",
        (
            "each window now sizes itself, whichever ports and nodes share the host",
            "remove the setting",
        ),
    ),
];

/// Parses a config file of any version. `flags` are those that will override it.
pub(super) fn parse(
    document: &mut Document,
    flags: &Values,
) -> Result<BTreeMap<Spanned<String>, Value>> {
    let removed = |file: Table<'_>| {
        drop_removed(file);
        divide_windows(file, flags);
    };
    document.parse(&[&steered_to_echo, &removed, &|file| drop_contradictions(file, flags)])
}

/// The error for a flag such as `--mark-tunnel`, if it is one that no longer exists.
pub(crate) fn removed_flag(flag: &str) -> Option<Error> {
    let typed = flag.strip_prefix("--")?.replace('-', "_");
    let (_, (cause, fix)) = REMOVED.iter().find(|(key, _)| *key == typed)?;
    Some(Error::new(format!("{flag} no longer exists: {cause}")).fix(fix))
}

fn steered_to_echo(file: Table<'_>) {
    let mode = file.get("feedback").or_else(|| file.get("feedback").map(|[it]: [String; 1]| it));
    if mode.is_some_and(|it| it.trim().eq_ignore_ascii_case("steered")) {
        let fix = "write feedback = \"echo\", and let the receivers answer ping";
        let why = Error::new("echo mode has replaced steered mode").fix(fix);
        file.replace("feedback", "feedback = \"echo\"", why);
    }
}

fn drop_removed(file: Table<'_>) {
    for (key, (cause, fix)) in REMOVED {
        file.remove(key, Error::new(cause).fix(fix));
    }
}

/// Each port had one in `shared_by` parts of a window. A window is now the limit for the whole node,
/// so it becomes the sum of this node's parts.
fn divide_windows(file: Table<'_>, flags: &Values) {
    let sharers =
        file.get("shared_by").or_else(|| file.get("shared_by").map(|[it]: [Value; 1]| it));
    let sharers = sharers.and_then(|it| file::text(&it).ok()?.parse::<u64>().ok());
    let settings = parse_unchecked(&values_of(file).into_iter().chain(flags.clone()).collect());
    let (Some(sharers), Ok(settings)) = (sharers, settings) else { return };
    let ports = settings.interfaces().count() as u64;
    if sharers <= ports {
        return;
    }
    let divide = |text: &str| {
        let (network, size) = parse_window(text).ok()?;
        let part = (size.0 / sharers * ports).max(LEAST_WINDOW.0);
        Some(network.map_or(format!("\"{part}B\""), |it| format!("\"{it}={part}B\"")))
    };
    let why = || {
        Error::new(format!("this node had {ports} of the {sharers} parts of `window`"))
            .fix("write that limit, or remove `window`, which is now optional")
    };
    for table in file.tables("window") {
        for (network, size) in file.get::<toml::Table>("window").into_iter().flatten() {
            if let Some(part) = file::text(&size).ok().and_then(|it| divide(&it)) {
                table.replace(&network.to_lowercase(), &format!("{network:?} = {part}"), why());
            }
        }
    }
    if let Some(texts) = values_of(file).get("window") {
        let parts = Vec::from_iter(texts.iter().flat_map(|it| it.split(',')).filter_map(divide));
        file.replace("window", &format!("window = [{}]", parts.join(", ")), why());
    }
}

/// The file's valid values. It need not name an interface.
fn values_of(file: Table<'_>) -> Values {
    let value = |flag: &clap::Arg| {
        let key = flag.get_id().as_str();
        Some((key.into(), file::texts(flag, &file.get(key)?).ok()?))
    };
    let mut values = Values::from_iter(keys().iter().filter_map(value));
    values.entry("iface".into()).or_insert_with(|| vec!["any".into()]);
    values
}

/// The flags count too: a file's `window` is no contradiction if `--feedback auto` is given.
fn drop_contradictions(file: Table<'_>, flags: &Values) {
    let mut values = values_of(file);
    while let Ok(settings) =
        parse_unchecked(&values.clone().into_iter().chain(flags.clone()).collect())
        && let Some((key, why)) = settings.contradiction()
        && !flags.contains_key(key)
        && values.remove(key).is_some()
    {
        file.remove(key, why);
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::sources;
    use super::super::{Settings, check};
    use reinjector::Feedback;
    use spillway::document::Document;

    const FIRST: &str = include_str!("../../../tests/released/0650b78/node.toml");
    const LAST: &str = include_str!("../../../tests/released/f3f333a/node.toml");

    fn open(text: &str, flags: &[&str]) -> Settings {
        sources(text, &[flags, &["--iface=eth2"]].concat()).0.settings().unwrap()
    }

    /// The keys that the notes say are ignored.
    fn ignored(settings: &Settings) -> Vec<&str> {
        let notes = settings.notes.iter().filter_map(|it| it.cause().strip_suffix("` is ignored"));
        notes.filter_map(|it| it.rsplit('`').next()).collect()
    }

    #[test]
    fn a_released_file_keeps_every_key_that_still_exists() {
        for (text, gone) in [
            (FIRST, &["mark_tunnel"][..]),
            (LAST, &["mark_tunnel", "mark_address", "split_hosts", "shared_by"]),
        ] {
            assert_eq!(ignored(&open(text, &[])), gone);
            let (kept, _) = check(&mut Document::new("file", text)).unwrap();
            assert_eq!(kept, text.lines().count() - 1 - gone.len());
        }
    }

    #[test]
    fn steered_mode_opens_as_echo_mode_with_a_note() {
        for mode in ["feedback = 'steered'", "Feedback = ' Steered'", "feedback = ['steered']"] {
            let settings = open(&LAST.replace("feedback = \"echo\"", mode), &[]);
            assert_eq!((settings.feedback, settings.routes.serve.len()), (Feedback::Echo, 2));
            let note = settings.cautions()[0].to_string();
            assert!(
                note.contains("steered mode, so this is read as `feedback = \"echo\"`"),
                "{note}"
            );
        }
    }

    #[test]
    fn a_contradiction_is_dropped_unless_a_flag_resolves_it() {
        let echo =
            "feedback = 'bounce'\nmarker_source = '198.18.3.2'\n[window]\n'198.18.2.0/24' = '1MB'";
        for (text, flags, dropped) in [
            (echo, &[][..], &["window", "marker_source"][..]),
            (echo, &["--feedback=auto"], &[]),
            ("feedback = 'echo'\nwindow = '1MB'", &["--feedback=credit"], &["window"]),
            ("pool = '1GiB'\necn = '1GiB..2GiB'", &[], &["ecn"]),
            ("pool = '1GiB'\necn = '1GiB..2GiB'", &["--pool=4GiB"], &[]),
            ("max_hold = '150us'", &[], &["max_hold"]),
            ("max_hold = '1ms'\nquiet = '1ms'", &[], &["quiet"]),
            ("max_hold = '150us'\nquiet = '2s'\nmax_quiet = '2s'", &[], &["max_hold", "quiet"]),
        ] {
            assert_eq!(ignored(&open(&format!("version = 1\n{text}"), flags)), dropped, "{text}");
        }
    }

    #[test]
    fn a_shared_window_becomes_this_nodes_part_of_it() {
        let both = "window = ['800KB', '2001:DB8:2::/64=2MB']";
        for (text, iface, expected) in [
            (format!("shared_by = 4\n{both}"), "eth2", [Some(200_000), Some(500_000)]),
            (format!("shared-by = '4'\n{both}"), "eth2:eth3", [Some(400_000), Some(1_000_000)]),
            (format!("shared_by = 1\n{both}"), "eth2:eth3", [Some(800_000), Some(2_000_000)]),
            (
                "shared_by = 4\n[window]\n'2001:DB8:2::/64' = '2MB'".into(),
                "eth2",
                [None, Some(500_000)],
            ),
            ("shared_by = 8\nwindow = '8KB'".into(), "eth2", [Some(1500), None]),
            ("shared_by = 4".into(), "eth2", [None, None]),
        ] {
            let (sources, _file) = sources(&format!("version = 1\n{text}"), &["-i", iface]);
            let settings = sources.settings().unwrap();
            let config = settings.engine_config();
            let of_network = config.prefix_windows.find("2001:db8:2::1".parse().unwrap());
            assert_eq!(
                [config.window.map(|it| it.0), of_network.map(|it| it.1.0)],
                expected,
                "{text}"
            );
            assert_eq!(ignored(&settings), ["shared_by"]);
        }
    }

    #[test]
    fn an_error_in_a_migrated_file_has_its_own_line() {
        let text = "version = 1\nwindow = [\n'1MB',\n]\nmark_tunnel = 9\npool = 'big'";
        let error = check(&mut Document::new("file", text)).unwrap_err();
        assert!(error.cause().starts_with("file, line 6: pool"), "{error}");
    }

    #[test]
    fn a_current_file_that_names_what_is_gone_is_refused_with_the_fix() {
        for (line, fix) in [
            ("feedback = 'steered'", "write feedback = \"echo\""),
            ("mark-tunnel = 9", "set feedback to auto"),
            ("mark_address = '198.18.3.9'", "set feedback to auto"),
            ("split_hosts = true", "remove the setting"),
            ("shared_by = 2\nwindow = '1MB'", "remove the setting"),
        ] {
            let text = format!("version = 2\n{line}");
            let error = check(&mut Document::new("file", &text)).unwrap_err().to_string();
            assert!(error.starts_with("file, line 2: ") && error.contains(fix), "{error}");
        }
    }
}
