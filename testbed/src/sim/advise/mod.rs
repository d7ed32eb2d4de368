//! Implements `spill-lab advise`, which simulates each remedy for a scenario and recommends one.

mod advice;
mod attempt;
mod configs;
mod hardware;
mod losses;
mod remedy;
mod search;
mod sizing;

use crate::model::plan::Plan;
use crate::model::scenario::{self, Changes, Edit, Role, Scenario, Settings};
use crate::report::page::{Page, Section};
use crate::report::results::Results;
use crate::report::{make_directory, write_file};
use advice::Advice;
use clap::Args;
use hardware::{Nic, Prices};
use remedy::RemedyKind;
use search::{Findings, Outcome};
use spillway::port::{Io, Mode, cost};
use spillway::units::Span;
use spillway::{Context, Error, Result};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The number of seeds, if the scenario does not say.
const SEEDS: u16 = 5;

#[derive(Args)]
pub(crate) struct Flags {
    #[arg(help = scenario::source_help())]
    scenario: PathBuf,
    /// Start from this variant's settings [default: only the scenario's own settings]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Consider only this kind of remedy; may be repeated [default: all]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    remedy: Vec<RemedyKind>,
    /// The NIC of the nodes' servers, which decides their I/O path and a core's time for a packet
    #[arg(long, value_name = "DRIVER", default_value_t = Nic::Mlx5)]
    nic: Nic,
    #[command(flatten)]
    prices: Prices,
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
    if scenario.demands().all(|it| it.is_endless) {
        return Err(Error::new("every flow is endless, so there is no time to shorten")
            .fix("give some flows a `size`, or compare `goodput_mbps` with `spill-lab sim`"));
    }
    let scenario = with_long_haul_class(scenario)?;
    let base = base_settings(flags, &scenario)?;
    let directories = [flags.report.as_deref().and_then(Path::parent), flags.out.as_deref()];
    directories.into_iter().flatten().try_for_each(make_directory)?;

    let findings = search::search(&scenario, base, &flags.remedy)?;
    let advice = Advice::new(flags, &findings);
    spillway::report(&advice, flags.json)?;
    if let Some(directory) = &flags.out {
        let files = configs::all(&findings.outcomes[findings.chosen]);
        files.iter().try_for_each(|(name, text)| write_file(&directory.join(name), text))?;
    }
    flags.report.as_deref().map_or(Ok(()), |path| save_page(flags, &advice, findings, path))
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
    let mode = flags.nic.mode(base.frame_len());
    if base.span_of("node_cost").is_none() {
        base.node_cost = Span(cost::packet_time(mode));
    }
    if mode == Mode::Dpdk {
        base.io = Io::Dpdk;
    }
    if base.span_of("seeds").is_none() {
        base.seeds = SEEDS;
    }
    base.vary |= base.span_of("vary").is_none();
    Ok(base)
}

/// The page draws the advised option's fabric. It plots that option, the baseline, the fastest with
/// nodes and the unlimited buffer.
fn save_page(flags: &Flags, advice: &Advice, findings: Findings, path: &Path) -> Result<()> {
    let Findings { outcomes, chosen, .. } = findings;
    let time = |i: &usize| outcomes[*i].run.median.time_ms().unwrap_or(f64::INFINITY);
    let with_nodes = (0..outcomes.len()).filter(|&i| outcomes[i].run.servers > 0);
    let with_nodes = with_nodes.min_by(|a, b| time(a).total_cmp(&time(b)));
    let plotted = [0, chosen, with_nodes.unwrap_or(0), outcomes.len() - 1];
    let (mut runs, mut shown) = (Vec::new(), None);
    for (i, Outcome { run, variant, .. }) in outcomes.into_iter().enumerate() {
        runs.extend(plotted.contains(&i).then_some(run));
        shown = shown.or((i == chosen).then_some(variant));
    }
    let shown = shown.expect("one is chosen");
    let results = Results {
        version: 1,
        scenario: advice.scenario.clone(),
        title: shown.scenario.title.clone(),
        flags: flags.changes.describe(),
        sweep: None,
        io: "sim".into(),
        repeat: shown.settings.seeds.into(),
        verdict: [std::slice::from_ref(&advice.verdict), &advice.summary].concat().join("\n"),
        runs,
    };
    let mut sections = vec![("Options", Section::Table(advice.table()))];
    sections.extend(advice.configs().map(|(heading, text)| (heading, Section::Code(text.into()))));
    let plan = Plan { is_simulated: true, ..Plan::new(&shown) };
    Page { results: &results, plan: &plan, sections }.save(path)
}
