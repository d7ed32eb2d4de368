//! Generates `docs/reference.md`, and checks the manual's links and the programs' help. These tests
//! are here because only this package sees all three programs.

mod keys;
mod links;
mod source;

use clap::{Command, CommandFactory};
use keys::Keys;
use source::Types;
use spill_node::manual;
use std::path::Path;

const REGENERATE: &str = "UPDATE_REFERENCE=1 cargo test --bin spill-bench reference";
/// The lines of a screen.
const SCREEN: usize = 48;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn programs() -> [(Command, &'static [manual::Group]); 3] {
    [
        (manual::command(), manual::GROUPS),
        (spill_lab::command(), spill_lab::GROUPS),
        (crate::Cli::command(), crate::GROUPS),
    ]
}

/// The page, and what its sources fail to describe.
fn page() -> (String, Vec<String>) {
    let types = Types::read(root());
    let mut keys = Keys::new(&types);
    let commands = String::from_iter(programs().iter().map(|(it, _)| manual::commands(it)));
    let (scenario, json) = (keys.of_scenarios(), keys.of_json());
    let text = format!(
        "# Reference\n\n\
         [Settings](#settings) · [Metrics](#metrics) · [Drop reasons](#drop-reasons) ·\n\
         [Commands](#commands) · [Scenario keys](#scenario-keys) · [JSON](#json)\n\n\
         This page is generated from the code, by `{REGENERATE}`.\n\n\
         {}## Commands\n\n{commands}\
         ## Scenario keys\n\n`link[].rate` is the key `rate` of each table in the list `link`.\n\n\
         {scenario}\
         ## JSON\n\n`ports[].name` is the key `name` of each object in the list `ports`, and `*` \
         stands for any key.\nA figure that does not apply is `null`, or is left out.\n\n{json}",
        manual::reference()
    );
    (format!("{}\n", text.trim_end()), keys.undescribed)
}

/// The page as it should be, which is also written if that has been asked for.
fn current() -> &'static (String, Vec<String>) {
    static PAGE: std::sync::LazyLock<(String, Vec<String>)> = std::sync::LazyLock::new(|| {
        let page = page();
        if std::env::var_os("UPDATE_REFERENCE").is_some() {
            std::fs::write(root().join("docs/reference.md"), &page.0).unwrap();
        }
        page
    });
    &PAGE
}

#[test]
fn the_page_is_current() {
    let (text, _) = current();
    let stored = std::fs::read_to_string(root().join("docs/reference.md")).unwrap();
    assert!(stored == *text, "run: {REGENERATE}");
}

#[test]
fn every_key_is_described() {
    let (_, undescribed) = current();
    assert!(undescribed.is_empty(), "give each a doc comment:\n{}", undescribed.join("\n"));
}

#[test]
fn every_command_that_prints_json_has_its_keys_listed() {
    let mut missing = Vec::new();
    for (program, _) in programs() {
        for command in program.get_subcommands().filter(|it| !it.is_hide_set()) {
            let name = format!("`{} {} --json`", program.get_name(), command.get_name());
            let prints_json = command.get_arguments().any(|it| it.get_long() == Some("json"));
            let (_, json) = current().0.split_once("\n## JSON").unwrap();
            missing.extend((prints_json && !json.contains(&name)).then_some(name));
        }
    }
    assert!(missing.is_empty(), "name each in the comment of the type it prints: {missing:?}");
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    current();
    let broken = links::broken(root());
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn every_help_fits_a_screen_and_lists_each_command_once() {
    for (program, groups) in programs() {
        let mut program = manual::with_short_help(program, groups).term_width(100);
        let mut help = |words: &[&str]| {
            let arguments = ["program"].iter().chain(words).chain(&["--help"]);
            let text = program.try_get_matches_from_mut(arguments).unwrap_err().to_string();
            assert!(text.lines().count() <= SCREEN, "{text}");
            (text, program.clone())
        };
        let (list, built) = help(&[]);
        let shown = built.get_subcommands().filter(|it| !it.is_hide_set());
        for name in shown.map(Command::get_name).filter(|name| *name != "help") {
            assert_eq!(list.matches(&format!("\n  {name} ")).count(), 1, "{name} in {list}");
            help(&[name]);
        }
        for (heading, names) in groups {
            let (_, after) = list.split_once(&format!("\n{heading}:")).unwrap();
            assert!(names.iter().all(|name| after.contains(&format!("\n  {name} "))), "{list}");
        }
    }
}
