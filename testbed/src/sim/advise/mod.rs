//! Implements `spill-lab advise`, which simulates each remedy for a scenario and recommends one.

mod advice;
mod configs;
mod remedy;
mod search;

use crate::model::plan::Plan;
use crate::model::scenario::{self, Changes, Edit, Role, Scenario, Settings};
use crate::report::page::{Page, Section};
use crate::report::results::Results;
use crate::report::{make_directory, write_file};
use advice::Advice;
use clap::Args;
use search::{Outcome, Search};
use spillway::units::Span;
use spillway::{Context, Result};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A core's time for a packet with a zero-copy driver, as the daemon estimates it. The simulator's
/// own default is for the engine alone.
const COST_WITH_DRIVER: Span = Span(Duration::from_nanos(250));

#[derive(Args)]
pub(crate) struct Flags {
    #[arg(help = scenario::source_help())]
    scenario: PathBuf,
    /// Start from this variant's settings [default: only the scenario's own settings]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write an HTML page with the advice and the plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write the config of every node and switch here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let scenario = flags.changes.load(&flags.scenario)?;
    scenario.check_has_traffic()?;
    let scenario = with_long_haul_class(scenario)?;
    let base = base_settings(flags, &scenario)?;
    let directories = [flags.report.as_deref().and_then(Path::parent), flags.out.as_deref()];
    directories.into_iter().flatten().try_for_each(make_directory)?;

    let outcomes = Search { scenario: &scenario, base }.run()?;
    let chosen = advice::choose(&outcomes);
    let advice = Advice::new(&flags.scenario.display().to_string(), &outcomes, chosen);
    spillway::report(&advice, flags.json)?;
    if let Some(directory) = &flags.out {
        let files = configs::all(&outcomes[chosen]);
        files.iter().try_for_each(|(name, text)| write_file(&directory.join(name), text))?;
    }
    flags.report.as_deref().map_or(Ok(()), |path| save_page(flags, &advice, outcomes, chosen, path))
}

/// If no class that has traffic is marked as long-haul, marks those of its main flows.
fn with_long_haul_class(scenario: Scenario) -> Result<Scenario> {
    if scenario.classes_in_use().iter().any(|class| class.deflect) {
        return Ok(scenario);
    }
    let main = scenario.demands().filter(|it| it.role == Role::Main).map(|it| it.dscp);
    let main = BTreeSet::from_iter(main);
    let classes = scenario.changed_classes(|it| it.deflect = main.contains(it.dscp.get_ref()));
    let classes = toml::Value::try_from(classes).context("cannot write the classes")?;
    scenario.edited(&[Edit::new("class", classes)])
}

fn base_settings(flags: &Flags, scenario: &Scenario) -> Result<Settings> {
    let overrides = flags.changes.overrides();
    let mut base = match &flags.variant {
        Some(name) => scenario.variants(&overrides, std::slice::from_ref(name))?.remove(0).settings,
        None => scenario.settings_under(&[&overrides]),
    };
    if base.span_of("node_cost").is_none() {
        base.node_cost = COST_WITH_DRIVER;
    }
    Ok(base)
}

/// The page plots the baseline, the advised option, the best with nodes and the unlimited buffer.
fn save_page(
    flags: &Flags,
    advice: &Advice,
    outcomes: Vec<Outcome>,
    chosen: usize,
    path: &Path,
) -> Result<()> {
    let plotted = [0, chosen, advice::best_with_nodes(&outcomes).unwrap_or(0), outcomes.len() - 1];
    let (described, mut runs, mut shown) = (advice::described(&outcomes, chosen), Vec::new(), None);
    for (i, Outcome { run, variant, .. }) in outcomes.into_iter().enumerate() {
        runs.extend(plotted.contains(&i).then_some(run));
        shown = shown.or((i == described).then_some(variant));
    }
    let shown = shown.expect("one is described");
    let results = Results {
        version: 1,
        scenario: advice.scenario.clone(),
        title: shown.scenario.title.clone(),
        flags: flags.changes.describe(),
        sweep: None,
        io: "sim".into(),
        repeat: shown.settings.seeds.into(),
        verdict: [advice.verdict.clone()]
            .into_iter()
            .chain(advice.summary())
            .collect::<Vec<_>>()
            .join("\n"),
        runs,
    };
    let mut sections = vec![("Options", Section::Table(advice.table()))];
    sections.extend(advice.configs().map(|(heading, text)| (heading, Section::Code(text.into()))));
    let plan = Plan { is_simulated: true, ..Plan::new(&shown) };
    Page { results: &results, plan: &plan, sections }.save(path)
}
