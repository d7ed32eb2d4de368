//! The command-line flags that override a scenario's values.

use super::edit::plain_key;
use super::{Edit, Feedback, Overrides, ReceiverKind, Scenario, flag};
use clap::{Args, ValueEnum};
use spillway::port::Io;
use spillway::units::Span;
use spillway::{Error, Result};
use std::path::Path;

/// The settings that the command line can override, in every variant.
#[derive(Args)]
#[command(next_help_heading = "Overriding the scenario")]
pub(crate) struct Changes {
    /// The mode: how nodes learn when they may send
    #[arg(long)]
    feedback: Option<Feedback>,
    /// How receivers handle a gap in the packet sequence
    #[arg(long)]
    receiver: Option<ReceiverKind>,
    /// How long a selective-repeat receiver waits before it asks for missing packets
    #[arg(long, value_name = "TIME")]
    gap_delay: Option<Span>,
    /// Let switches and nodes mark with ECN, so that senders run DCQCN
    #[arg(long)]
    ecn: bool,
    /// The packet I/O of real switches and nodes: auto, xdp or packet
    #[arg(long, value_name = "KIND")]
    io: Option<Io>,
    /// The seed of the first run's hashes and random draws
    #[arg(long, value_name = "N")]
    seed: Option<u16>,
    /// Change any value, like buffer=2MB or topology.leaves=8; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Edit>,
}

impl Changes {
    /// Reads a built-in scenario or a file, and applies each `--set` to it.
    pub fn load(&self, source: &Path) -> Result<Scenario> {
        Scenario::load(source)?.edited(&self.set)
    }

    pub fn overrides(&self) -> Overrides {
        let Self { feedback, receiver, gap_delay, ecn, io, seed, .. } = *self;
        Overrides {
            feedback: flag(feedback),
            receiver: flag(receiver),
            gap_delay: flag(gap_delay),
            ecn: flag(ecn.then_some(true)),
            io: flag(io),
            seed: flag(seed),
            ..Overrides::default()
        }
    }

    /// Refuses a sweep over `key` if another flag also sets that key.
    pub fn check_sweep_key(&self, key: &str) -> Result<()> {
        let key = plain_key(key);
        if let Some(edit) = self.set.iter().find(|edit| plain_key(&edit.key) == key) {
            return Err(Error::new(format!("the sweep would override --set {edit}"))
                .fix("leave one of them out"));
        }
        let flag = key.replace('_', "-");
        match self.has_flag(&flag) {
            true => Err(Error::new(format!("--{flag} would override every value of the sweep"))
                .fix("leave one of them out")),
            false => Ok(()),
        }
    }

    /// Whether the flag `--name` was given, for the flags that override one setting.
    fn has_flag(&self, name: &str) -> bool {
        let Self { feedback, receiver, gap_delay, ecn, io, seed, set: _ } = self;
        match name {
            "feedback" => feedback.is_some(),
            "receiver" => receiver.is_some(),
            "gap-delay" => gap_delay.is_some(),
            "ecn" => *ecn,
            "io" => io.is_some(),
            "seed" => seed.is_some(),
            _ => false,
        }
    }

    /// The changes as command-line flags, for the report. `--io` is left out.
    pub fn describe(&self) -> Vec<String> {
        fn choice(flag: &str, value: Option<impl ValueEnum>) -> Option<String> {
            Some(format!("--{flag} {}", value?.to_possible_value()?.get_name()))
        }
        let all = [
            choice("feedback", self.feedback),
            choice("receiver", self.receiver),
            self.gap_delay.map(|delay| format!("--gap-delay {:?}", delay.0)),
            self.ecn.then(|| "--ecn".into()),
            self.seed.map(|seed| format!("--seed {seed}")),
        ];
        all.into_iter()
            .flatten()
            .chain(self.set.iter().map(|edit| format!("--set {edit}")))
            .collect()
    }
}
