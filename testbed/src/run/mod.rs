//! `spill-lab run`: every variant of a scenario, on real namespaces.

mod figures;
mod page;
mod plot;
mod results;
mod series;
mod traffic;
mod trial;

use crate::fabric::Plan;
use crate::privilege;
use crate::scenario::{Feedback, Overrides, ReceiverKind, Scenario, Settings, flag};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use results::{Results, Run};
use spillway::port::Io;
use spillway::units::Span;
use spillway::{Context, Error, Result};
use std::fs;
use std::path::{Path, PathBuf};
use trial::Trial;

#[derive(Args)]
pub(crate) struct Flags {
    /// collision, incast, ecmp, or a scenario file
    scenario: PathBuf,
    #[command(flatten)]
    changes: Changes,
    /// Run only this variant; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    variant: Vec<String>,
    /// Run each variant this many times, and report the median
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    repeat: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write each variant's time series here
    #[arg(long, value_name = "DIR")]
    csv: Option<PathBuf>,
    /// Write a capture of every switch port here, from the first repeat
    #[arg(long, value_name = "DIR")]
    pcap: Option<PathBuf>,
    /// Write a page with the plots; a name that ends in .svg gets the plots alone
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

/// The settings that the command line can override, in every variant.
#[derive(Args)]
#[command(next_help_heading = "Overriding the scenario")]
pub(crate) struct Changes {
    /// What the switch tells the node
    #[arg(long)]
    feedback: Option<Feedback>,
    /// What receivers do about a gap
    #[arg(long)]
    receiver: Option<ReceiverKind>,
    /// How long an out-of-order receiver waits before it asks for a gap
    #[arg(long, value_name = "TIME")]
    gap_delay: Option<Span>,
    /// Let switches and nodes mark with ECN, so that senders run DCQCN
    #[arg(long)]
    ecn: bool,
    /// The I/O of switches and nodes: auto, xdp or packet
    #[arg(long, value_name = "KIND")]
    io: Option<Io>,
}

impl Changes {
    pub fn overrides(&self) -> Overrides {
        let Self { feedback, receiver, gap_delay, ecn, io } = *self;
        Overrides {
            feedback: flag(feedback),
            receiver: flag(receiver),
            gap_delay,
            ecn: flag(ecn.then_some(true)),
            io: flag(io),
            ..Overrides::default()
        }
    }

    fn describe(&self) -> Vec<String> {
        fn choice(flag: &str, value: Option<impl ValueEnum>) -> Option<String> {
            Some(format!("--{flag} {}", value?.to_possible_value()?.get_name()))
        }
        let gap_delay = self.gap_delay.map(|delay| format!("--gap-delay {:?}", delay.0));
        let all = [
            choice("feedback", self.feedback),
            choice("receiver", self.receiver),
            gap_delay,
            self.ecn.then(|| "--ecn".into()),
        ];
        all.into_iter().flatten().collect()
    }
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let scenario = Scenario::load(&flags.scenario)?;
    if scenario.flows.is_empty() {
        return Err(Error::new("the scenario has no flow to measure")
            .fix("add one, or use `spill-lab up` for traffic of your own"));
    }
    let variants = scenario.variants(&flags.changes.overrides(), &flags.variant)?;
    // A bad path must not cost the whole run.
    let report_directory = flags.report.as_deref().and_then(Path::parent);
    for directory in
        [flags.csv.as_deref(), flags.pcap.as_deref(), report_directory].into_iter().flatten()
    {
        fs::create_dir_all(directory)
            .context(format!("cannot make the directory {}", directory.display()))?;
    }
    privilege::leave_host_network()?;

    let results = measure(flags, &scenario, &variants)?;
    spillway::report(&results, flags.json)?;
    save(flags, &results)?;
    match results.runs.iter().find(|run| run.repeats.iter().any(|it| it.corrupt > 0)) {
        Some(run) => Err(Error::new(format!(
            "under `{}`, packets arrived with a wrong ICRC or payload",
            run.variant
        ))),
        None => Ok(()),
    }
}

fn measure(flags: &Flags, scenario: &Scenario, variants: &[Settings]) -> Result<Results> {
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").expect("the template is valid");
    let bar = ProgressBar::new(u64::from(flags.repeat) * variants.len() as u64).with_style(style);
    let mut trials: Vec<Vec<Trial>> = variants.iter().map(|_| Vec::new()).collect();
    // Variants take turns, so that a busy spell on the machine falls on all alike.
    for repeat in 0..flags.repeat {
        for (settings, trials) in variants.iter().zip(&mut trials) {
            bar.set_message(settings.name.clone());
            let plan = Plan {
                captures: flags.pcap.as_deref().filter(|_| repeat == 0),
                ..Plan::new(scenario, settings)
            };
            trials.push(Trial::run(&plan).inspect_err(|_| bar.finish_and_clear())?);
            bar.inc(1);
        }
    }
    bar.finish_and_clear();
    Ok(Results {
        version: 1,
        scenario: flags.scenario.display().to_string(),
        title: scenario.title.clone(),
        flags: flags.changes.describe(),
        io: trials[0][0].io.clone(),
        repeat: flags.repeat,
        runs: variants
            .iter()
            .zip(trials)
            .map(|(settings, trials)| Run::new(&settings.name, trials))
            .collect(),
    })
}

fn save(flags: &Flags, results: &Results) -> Result<()> {
    let write = |path: &Path, text: String| {
        fs::write(path, text).context(format!("cannot write {}", path.display()))
    };
    if let Some(directory) = &flags.csv {
        results.runs.iter().try_for_each(|run| {
            write(&directory.join(format!("{}.csv", run.variant)), run.series.csv())
        })?;
    }
    match &flags.report {
        Some(path) if path.extension().is_some_and(|it| it == "svg") => {
            write(path, plot::Plot(results).to_string())
        }
        Some(path) => write(path, page::Page(results).to_string()),
        None => Ok(()),
    }
}
