//! Divides a report into sections, and formats them as text.

use crate::protocol::status::text::{counted, seconds};
use crate::protocol::{Episode, NetworkTraffic, Report, Sizing};
use spillway::markup::Table;
use spillway::units::{ByteCount, Rate};
use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

const ROWS_AS_TEXT: usize = 12;
const WIDTH: usize = 100;

/// A part of a report, with what the text and the page both show of it.
pub(super) struct Section {
    pub heading: String,
    pub sentences: Vec<String>,
    pub table: Option<Table>,
}

impl Report {
    /// Says whose report this is, and of which time.
    pub(super) fn title(&self) -> String {
        let mode = if self.mirror.is_some() { "observing" } else { "in service" };
        let time = humantime::format_duration(Duration::from_secs(self.duration_s as u64));
        format!(
            "{}, {mode} for {time} since {}",
            self.ifaces.join(", "),
            to_the_second(&self.start)
        )
    }

    /// The sections that follow the verdict. Their tables list up to `most` networks or bursts.
    pub(super) fn sections(&self, most: usize) -> Vec<Section> {
        let section =
            |heading: &str, sentences, table| Section { heading: heading.into(), sentences, table };
        let sizing = self.sizing.map(|it| {
            let heading = if self.mirror.is_some() {
                "What nodes would need"
            } else {
                "What this traffic needs"
            };
            section(heading, vec![it.to_string()], None)
        });
        let comparison = self.comparison.as_ref().map(|it| {
            let heading = format!("Beside the report from {}", to_the_second(&it.earlier_start));
            section(
                &heading,
                vec![it.summary.clone()],
                Some(it.table(most)).filter(|it| !it.is_empty()),
            )
        });
        let networks = (!self.networks.is_empty()).then(|| {
            let total = Some(&self.total).filter(|_| self.networks.len() > 1);
            let table = NetworkTraffic::table(self.networks.iter().take(most).chain(total));
            section("Networks", shown(most, self.networks.len() as u64, "costliest"), Some(table))
        });
        let bursts = (!self.episodes.is_empty()).then(|| {
            let listed = most.min(self.episodes.len());
            section(
                "Bursts",
                shown(listed, self.bursts.count, "largest"),
                Some(bursts(&self.episodes, most)),
            )
        });
        let mirror = self.mirror.iter().map(|it| format!("The mirror has shown {it}."));
        let notes = Vec::from_iter(mirror.chain(self.notes.iter().cloned()));
        let notes = (!notes.is_empty()).then(|| section("Notes", notes, None));
        [comparison, sizing, networks, bursts, notes].into_iter().flatten().collect()
    }
}

fn shown(most: usize, all: u64, which: &str) -> Vec<String> {
    Vec::from_iter((all > most as u64).then(|| format!("These are the {most} {which} of {all}.")))
}

fn to_the_second(date: &str) -> String {
    let utc = date.split_once('.').filter(|_| date.ends_with('Z'));
    utc.map_or(date.into(), |(whole, _)| whole.replace('T', " ") + " UTC")
}

/// A table of the `most` largest of `episodes`, in the order of their starts.
fn bursts(episodes: &[Episode], most: usize) -> Table {
    let mut largest = Vec::from_iter(episodes);
    largest.sort_by_key(|it| Reverse(it.peak_bytes));
    largest.truncate(most);
    largest.sort_by_key(|it| &it.start);
    let mut table =
        Table::new(2, ["start", "destination", "length", "peak", "longest hold", "dropped"]);
    for it in largest {
        table.add([
            it.start.clone(),
            it.destination.clone(),
            seconds(it.length_ms / 1e3),
            ByteCount(it.peak_bytes).to_string(),
            seconds(it.longest_hold_ms / 1e3),
            it.dropped.values().copied().fold(0, u64::saturating_add).to_string(),
        ]);
    }
    table
}

impl fmt::Display for Sizing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "A peak of {} takes {} of {}, {} for workers ({} if the kernel copies packets), and {} of memory. That includes no spare.",
            Rate::from_bps(self.peak_bps),
            counted(self.ports, "port"),
            Rate::from_bps(self.port_bps),
            counted(self.cores, "core"),
            self.cores_copying,
            ByteCount(self.memory_bytes),
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}", self.title(), textwrap::fill(&self.verdict.summary, WIDTH))?;
        for Section { heading, sentences, table } in self.sections(ROWS_AS_TEXT) {
            let sentences = sentences.iter().map(|it| textwrap::fill(it, WIDTH - 2) + "\n");
            let body = String::from_iter(sentences.chain(table.map(|it| it.to_string())));
            write!(f, "\n{heading}\n{}", textwrap::indent(&body, "  "))?;
        }
        Ok(())
    }
}
