//! The steps that bring a node's config file to the current version, and the settings that no
//! longer exist.

use super::sources::{Values, parse_unchecked};
use super::{file, keys};
use spillway::document::{Document, Spanned, Table};
use spillway::{Error, Result};
use std::collections::BTreeMap;
use toml::Value;

const NO_MARKS: (&str, &str) = (
    "a node no longer reads mirrored ECN marks",
    "remove the setting, and the switch's mirror of marked packets; set feedback to echo",
);

/// The key of each setting that no longer exists, with the cause and the fix.
const REMOVED: &[(&str, (&str, &str))] = &[
    ("mark_tunnel", NO_MARKS),
    ("mark_address", NO_MARKS),
    (
        "split_hosts",
        ("every routed packet now stays on the worker that received it", "remove the setting"),
    ),
];

/// Parses a config file of any version. `flags` are those that will override it.
pub(super) fn parse(
    document: &mut Document,
    flags: &Values,
) -> Result<BTreeMap<Spanned<String>, Value>> {
    document.parse(&[&steered_to_echo, &drop_removed, &|file| drop_contradictions(file, flags)])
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
        let fix = "write feedback = \"echo\", let the receivers answer ping, and see that `window` \
            fits the switch's queue";
        let why = Error::new("echo mode has replaced steered mode").fix(fix);
        file.replace("feedback", "feedback = \"echo\"", why);
    }
}

fn drop_removed(file: Table<'_>) {
    for (key, (cause, fix)) in REMOVED {
        file.remove(key, Error::new(cause).fix(fix));
    }
}

/// The flags count too: a file's `window` is no contradiction if `--feedback echo` is given.
fn drop_contradictions(file: Table<'_>, flags: &Values) {
    let value = |flag: &clap::Arg| {
        let key = flag.get_id().as_str();
        Some((key.into(), file::texts(flag, &file.get(key)?).ok()?))
    };
    let mut values = Values::from_iter(keys().iter().filter_map(value));
    values.insert("iface".into(), vec!["any".into()]);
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
        for (text, gone) in
            [(FIRST, &["mark_tunnel"][..]), (LAST, &["mark_tunnel", "mark_address", "split_hosts"])]
        {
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
        let echo = "marker_source = '198.18.3.2'\nshared-by = 2\n[window]\n'198.18.2.0/24' = '1MB'";
        for (text, flags, dropped) in [
            (echo, &[][..], &["window", "shared_by", "marker_source"][..]),
            (echo, &["--feedback=echo"], &[]),
            ("feedback = 'echo'\nwindow = '1MB'", &["--feedback=credit"], &["window"]),
            ("ecn = '1GiB..2GiB'", &[], &["ecn"]),
            ("ecn = '1GiB..2GiB'", &["--pool=4GiB"], &[]),
            ("max_hold = '150us'", &[], &["max_hold"]),
            ("max_hold = '1ms'\nquiet = '1ms'", &[], &["quiet"]),
            ("max_hold = '150us'\nquiet = '2s'\nmax_quiet = '2s'", &[], &["max_hold", "quiet"]),
        ] {
            assert_eq!(ignored(&open(&format!("version = 1\n{text}"), flags)), dropped, "{text}");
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
            ("mark-tunnel = 9", "set feedback to echo"),
            ("mark_address = '198.18.3.9'", "set feedback to echo"),
            ("split_hosts = true", "remove the setting"),
        ] {
            let text = format!("version = 2\n{line}");
            let error = check(&mut Document::new("file", &text)).unwrap_err().to_string();
            assert!(error.starts_with("file, line 2: ") && error.contains(fix), "{error}");
        }
    }
}
