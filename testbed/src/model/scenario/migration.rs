//! The steps that bring a scenario file to the current version.

use super::Settings;
use spillway::Error;
use spillway::document::{Step, Table};
use std::time::Duration;

pub(super) const STEPS: &[Step<'_>] = &[&steered_to_echo, &drop_mark_above, &drop_overridden];

/// In version 1, `max_hold` was 200 ms by default. A variant that deflects keeps that, because there
/// it decides which packets are dropped, and whether that is before their senders time out.
pub(super) fn keep_max_hold(mut settings: Settings) -> Settings {
    if !settings.steers() && settings.span_of("max_hold").is_none() {
        settings.max_hold.0 = Duration::from_millis(200);
    }
    settings
}

/// In version 1, `steer = true` chose steered mode whatever `feedback` said, unless that was echo.
/// A variant inherited each of the two keys on its own.
fn steered_to_echo(file: Table<'_>) {
    let settings = file.tables("settings").next();
    let mode = |table: Option<Table<'_>>| {
        let mut layers = table.into_iter().chain(settings);
        let steers = layers.clone().find_map(|it| it.get("steer")) == Some(true);
        match layers.find_map(|it| it.get::<String>("feedback")) {
            feedback if steers || feedback.as_deref() == Some("steered") => "echo".into(),
            feedback => feedback.unwrap_or("credit".into()),
        }
    };
    let variants = file.tables("variant").map(|it| (it, mode(settings)));
    for (table, inherited) in settings.map(|it| (it, "credit".into())).into_iter().chain(variants) {
        let (mode, written) = (mode(Some(table)), table.get::<String>("feedback"));
        let setting = format!("feedback = \"{mode}\"");
        let why = |fix: &str| Error::new("echo mode has replaced steered mode").fix(fix);
        let replaced = why(&format!("write {setting}"));
        if written.is_none() && mode != inherited {
            table.replace("steer", &setting, replaced);
            continue;
        }
        if written.is_some_and(|it| it != mode) {
            table.replace("feedback", &setting, replaced);
        }
        table.remove("steer", why("remove `steer`; feedback = \"echo\" makes the switches steer"));
    }
}

fn drop_mark_above(file: Table<'_>) {
    for table in file.tables("settings").chain(file.tables("variant")) {
        let why = Error::new("switches no longer mirror ECN marks");
        table.remove("mark_above", why.fix("remove `mark_above`"));
    }
}

fn drop_overridden(file: Table<'_>) {
    for key in ["nodes_per_switch", "node_place"] {
        if file.tables("settings").any(|settings| settings.has(key)) {
            let why = Error::new(format!("[settings] has its own `{key}`"));
            file.remove(key, why.fix("keep one of the two"));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::model::scenario::{Feedback, Overrides, Scenario};
    use Feedback::{Bounce, Credit, Echo};
    use spillway::Result;
    use spillway::document::Document;

    const FABRIC: &str = "topology = { kind = 'leaf-spine', leaves = 1, spines = 1, \
        hosts_per_leaf = 2, rate = '1G' }\nclass = [{ dscp = 26, deflect = true }]";

    fn read(version: u32, text: &str) -> Result<Scenario> {
        Scenario::read(Document::new("s", &format!("version = {version}\n{FABRIC}\n{text}")))
    }

    fn modes(scenario: &Scenario) -> Vec<Feedback> {
        let variants = scenario.variants(&Overrides::default(), &[]).unwrap();
        variants.iter().map(|it| it.settings.feedback).collect()
    }

    #[test]
    fn every_released_scenario_opens_with_all_its_variants() {
        for (commit, count) in [("0650b78", 13), ("f3f333a", 16)] {
            let folder =
                format!("{}/../tests/released/{commit}/scenarios", env!("CARGO_MANIFEST_DIR"));
            let files = Vec::from_iter(std::fs::read_dir(folder).unwrap());
            assert_eq!(files.len(), count);
            for path in files.into_iter().map(|it| it.unwrap().path()) {
                let document = Document::open(&path).unwrap();
                let old: toml::Table = document.text().parse().unwrap();
                let steers = document.text().contains("steer = true");
                let scenario = Scenario::read(document).unwrap();
                let modes = modes(&scenario);
                assert_eq!(modes.len(), old["variant"].as_array().unwrap().len(), "{path:?}");
                assert_eq!(!scenario.document.notes().is_empty(), steers, "{path:?}");
                assert!(!steers || modes.contains(&Echo), "{path:?}");
            }
        }
    }

    #[test]
    fn each_variant_that_ran_in_steered_mode_runs_in_echo_mode_and_the_rest_keep_theirs() {
        let variants = "variant = [{ name = 'a' }, { name = 'b', steer = false }, \
            { name = 'c', steer = true, mark_above = 9 }, { name = 'd', feedback = 'bounce' }, \
            { feedback = 'steered', name = 'e' }, { steer = false, feedback = 'credit', name = 'f' }]";
        for (settings, expected) in [
            ("", [Credit, Credit, Echo, Bounce, Echo, Credit]),
            ("steer = true", [Echo, Credit, Echo, Echo, Echo, Credit]),
            ("steer = true\nfeedback = 'bounce'", [Echo, Bounce, Echo, Echo, Echo, Credit]),
            ("feedback = 'steered'", [Echo, Echo, Echo, Bounce, Echo, Credit]),
        ] {
            let scenario = read(1, &format!("{variants}\n[settings]\n{settings}")).unwrap();
            assert_eq!(modes(&scenario), expected, "{settings}");
        }
    }

    #[test]
    fn only_a_deflecting_variant_of_version_1_keeps_the_old_default_of_max_hold() {
        let text = "variant = [{ name = 'a' }, { name = 'b', feedback = 'auto' }, \
            { name = 'c', max_hold = '7ms' }]";
        for (version, expected) in [(1, [200, 1000, 7]), (2, [1000, 1000, 7])] {
            let scenario = read(version, text).unwrap().edited(&["seed=1".parse().unwrap()]);
            let variants = scenario.unwrap().variants(&Overrides::default(), &[]).unwrap();
            let holds = variants.iter().map(|it| it.settings.max_hold.0.as_millis());
            assert_eq!(Vec::from_iter(holds), expected);
        }
    }

    #[test]
    fn an_edit_applies_to_the_migrated_file() {
        let scenario = read(1, "settings.steer = true").unwrap();
        let edited = |edit: &str| scenario.edited(&[edit.parse().unwrap()]);
        assert_eq!(modes(&edited("feedback=bounce").unwrap()), [Bounce]);
        assert!(edited("steer=true").is_err());
    }

    #[test]
    fn what_version_1_opens_with_a_note_is_an_error_in_version_2() {
        for (text, fix) in [
            ("settings.steer = true", "write feedback = \"echo\""),
            ("settings.feedback = 'steered'", "write feedback = \"echo\""),
            ("settings.mark_above = 9", "remove `mark_above`"),
            ("nodes_per_switch = 1\nsettings.nodes_per_switch = 2", "keep one"),
            ("node_place = 'spines'\nsettings.node_place = 'leaves'", "keep one"),
        ] {
            let note = read(1, text).unwrap().document.notes()[0].clone();
            for said in [note, read(2, text).unwrap_err()].map(|it| it.to_string()) {
                assert!(said.starts_with("s, line 4: ") && said.contains(fix), "{said}");
            }
        }
    }
}
