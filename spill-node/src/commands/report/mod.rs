//! `spill-node report`: says whether nodes would help, or whether this one has.

mod compare;
mod page;
mod plot;
mod text;

use crate::commands::remote::NodeAddress;
use crate::protocol::{Command, Comparison, Reply};
use clap::Args;
use page::Page;
use spillway::{Context, Error, Result};
use std::path::PathBuf;

#[derive(Args)]
pub(crate) struct Flags {
    /// Set the figures beside those of an earlier report, which was saved with --json
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Also write the report as a page, with a plot over time
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(flags: &Flags, nodes: &[NodeAddress]) -> Result<()> {
    let [node] = nodes else {
        return Err(Error::new("a report is of one node").fix("name one node at a time"));
    };
    let earlier = flags.compare.as_deref().map(compare::read).transpose()?;
    let Reply::Report(mut report) = node.request(Command::Report)? else {
        return Err(Error::new(format!("{node} is not a node")));
    };
    report.comparison = earlier.map(|earlier| Comparison::new(&earlier, &report));
    if let Some(path) = &flags.html {
        std::fs::write(path, Page(&report).to_string())
            .context(format!("cannot write {}", path.display()))?;
    }
    spillway::report(&report, flags.json)
}
