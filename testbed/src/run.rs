//! Implements `spill-lab run` and `spill-lab sim`, which measure and compare the variants of a
//! scenario.

use crate::live::privilege;
use crate::model::plan::Plan;
use crate::model::scenario::{self, Changes, Edit, Role, Scenario, Sweep, Variant};
use crate::model::trial::Trial;
use crate::report::page::Page;
use crate::report::results::{Results, Run};
use crate::report::{ParallelProgress, make_directory};
use crate::{live, sim};
use clap::Args;
use spillway::{Context, Error, Result};
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub(crate) struct Flags {
    #[arg(help = scenario::source_help())]
    scenario: PathBuf,
    /// Run only this variant; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    variant: Vec<String>,
    /// Run each variant this many times, and report the median [default: once for each of its seeds,
    /// and on real interfaces at least 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    repeat: Option<u32>,
    /// Run everything once for each of these values of a key, applying each as --set would
    #[arg(long, value_name = "KEY=A,B,C", conflicts_with = "pcap")]
    sweep: Option<Sweep>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write each variant's time series here
    #[arg(long, value_name = "DIR")]
    csv: Option<PathBuf>,
    /// Write a capture of every switch port here, from the first repeat
    #[arg(long, value_name = "DIR")]
    pcap: Option<PathBuf>,
    /// Write an HTML page with the plots, or only the plots if the name ends in .svg
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backend {
    Live,
    Simulated,
}

/// One variant, at one value of the sweep.
struct Case<'a> {
    value: Option<&'a str>,
    variant: Variant,
}

pub(crate) fn run(flags: &Flags, backend: Backend) -> Result<()> {
    let scenarios = load(flags)?;
    let mut cases = Vec::new();
    for (value, scenario) in &scenarios {
        scenario.check_has_traffic()?;
        for variant in scenario.variants(&flags.changes.overrides(), &flags.variant)? {
            if backend == Backend::Live {
                variant.check_fits_the_lab()?;
            }
            cases.push(Case { value: *value, variant });
        }
    }
    // Create the directories first, so that a bad path fails before the run and not after it.
    let report_directory = flags.report.as_deref().and_then(Path::parent);
    for directory in
        [flags.csv.as_deref(), flags.pcap.as_deref(), report_directory].into_iter().flatten()
    {
        make_directory(directory)?;
    }
    if backend == Backend::Live {
        privilege::leave_host_network()?;
    }

    let results = measure(flags, backend, &cases)?;
    spillway::report(&results, flags.json)?;
    let featured = Plan::new(&cases[results.featured()].variant);
    save(flags, &results, &Plan { is_simulated: backend == Backend::Simulated, ..featured })?;
    match results.runs.iter().find(|run| run.repeats.iter().any(|it| it.corrupt > 0)) {
        Some(run) => Err(Error::new(format!(
            "under `{}`, packets arrived with a wrong ICRC or payload",
            run.variant
        ))),
        None => Ok(()),
    }
}

/// The scenario, or one for each value of the sweep.
fn load(flags: &Flags) -> Result<Vec<(Option<&str>, Scenario)>> {
    let scenario = flags.changes.load(&flags.scenario)?;
    let Some(Sweep { key, values }) = &flags.sweep else { return Ok(vec![(None, scenario)]) };
    flags.changes.check_sweep_key(key)?;
    values
        .iter()
        .map(|value| Ok((Some(value.as_str()), scenario.edited(&[Edit::new(key, value)])?)))
        .collect()
}

fn measure(flags: &Flags, backend: Backend, cases: &[Case<'_>]) -> Result<Results> {
    let least = if backend == Backend::Live { 3 } else { 1 };
    let repeat = flags
        .repeat
        .unwrap_or(cases.iter().map(|it| it.variant.settings.seeds.into()).fold(least, u32::max));
    // The variants are interleaved, so that a busy period on the machine affects all alike.
    let mut schedule = Vec::new();
    for repeat in 0..repeat {
        for (i, case) in cases.iter().enumerate() {
            schedule.push((i, repeat, false));
            let has_bystanders =
                case.variant.scenario.demands().any(|it| it.role == Role::Bystander);
            schedule.extend((has_bystanders && repeat == 0).then_some((i, repeat, true)));
        }
    }
    let bar = ParallelProgress::new(schedule.len());
    let run_trial = |&(i, repeat, is_for_bystanders): &(usize, u32, bool)| {
        let plan = Plan {
            captures: flags.pcap.as_deref().filter(|_| repeat == 0 && !is_for_bystanders),
            is_simulated: backend == Backend::Simulated,
            is_for_bystanders,
            repeat,
            ..Plan::new(&cases[i].variant)
        };
        bar.run_job(&plan.settings.name, |progress| match backend {
            Backend::Live => live::run(&plan),
            Backend::Simulated => sim::run(&plan, progress),
        })
    };
    let trials: Vec<Trial> = match backend {
        Backend::Live => schedule.iter().map(run_trial).collect::<Result<_>>()?,
        Backend::Simulated => {
            sim::in_parallel(cases.iter().map(|it| &it.variant), &schedule, run_trial)?
        }
    };

    let io = trials[0].io.clone();
    let mut by_case = Vec::from_iter(cases.iter().map(|_| (Vec::new(), None)));
    for (&(i, _, is_for_bystanders), trial) in schedule.iter().zip(trials) {
        match is_for_bystanders {
            true => by_case[i].1 = trial.figures.bystander_fct_ms,
            false => by_case[i].0.push(trial),
        }
    }
    let run = |(case, (trials, bystander_alone_ms)): (&Case<'_>, _)| Run {
        value: case.value.map(str::to_owned),
        bystander_alone_ms,
        ..Run::new(&Plan::new(&case.variant), trials)
    };
    let results = Results {
        version: 1,
        scenario: flags.scenario.display().to_string(),
        title: cases[0].variant.scenario.title.clone(),
        flags: flags.changes.describe(),
        sweep: flags.sweep.as_ref().map(|it| it.key.clone()),
        io,
        repeat,
        verdict: String::new(),
        runs: cases.iter().zip(by_case).map(run).collect(),
    };
    Ok(results.compared())
}

fn save(flags: &Flags, results: &Results, featured: &Plan<'_>) -> Result<()> {
    if let Some(directory) = &flags.csv {
        for run in &results.runs {
            let name =
                run.label().replace(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c), "-");
            let path = directory.join(name + ".csv");
            let written =
                File::create(&path).and_then(|it| run.series.write_csv(BufWriter::new(it)));
            written.context(format!("cannot write {}", path.display()))?;
        }
    }
    let page = Page { results, plan: featured, sections: Vec::new() };
    flags.report.as_deref().map_or(Ok(()), |path| page.save(path))
}
