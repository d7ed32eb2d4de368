//! Writes the tables of `docs/reference.md` that come from flags, metrics and drop reasons.

use crate::daemon::metrics;
use crate::protocol::status::KERNEL_DROPS;
use crate::settings::{self, RELOADABLE};
use clap::{Arg, Command};
use reinjector::DropReason;
use std::collections::BTreeMap;

/// A description of up to this many characters is repeated wherever it applies.
const SHORT: usize = 40;

/// A table in Markdown, in whose cells any text stays text.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cell = |text: String| text.replace('|', "\\|").replace('\n', " ");
    let row = |cells: [String; N]| format!("| {} |\n", cells.map(cell).join(" | "));
    let rows = String::from_iter(rows.into_iter().map(row));
    format!("{}{}|\n{rows}\n", row(headings.map(Into::into)), "|---".repeat(N))
}

/// Splits a description into what it says and the value of its `[default: …]`.
pub fn split_default(text: &str) -> (String, Option<&str>) {
    let parts = text.split_once(" [default: ").and_then(|(before, rest)| {
        rest.rsplit_once(']').map(|(default, after)| (format!("{before}{after}"), Some(default)))
    });
    parts.unwrap_or((text.into(), None))
}

/// The node's settings, metrics and drop reasons.
pub fn reference() -> String {
    let metric = |it: &metrics::Metric| {
        [format!("`{}`", it.name), it.kind().to_string(), it.labels().join(", "), it.help.into()]
    };
    let metrics = table(["Name", "Type", "Labels", "Meaning"], metrics::ALL.iter().map(metric));
    let [dropped, by_kernel] = [DropReason::ALL, &KERNEL_DROPS].map(|reasons| {
        let rows = reasons.iter().map(|(name, cause)| [format!("`{name}`"), cause.to_string()]);
        table(["Reason", "Cause"], rows)
    });
    format!(
        "## Settings\n\n\
         These are the flags of `spill-node run`. The file of `--config` can set each one under its\n\
         name with underscores, like `max_hold`. A reload applies the settings that have yes in the\n\
         Reload column, and the others need a restart.\n\n\
         {}\
         ## Metrics\n\n{metrics}\
         ## Drop reasons\n\n\
         An arriving packet never displaces a held one. `spill-node status --json` counts the\n\
         node's own drops in `dropped`, under these reasons:\n\n{dropped}\
         Packets that the kernel or the NIC dropped are counted in each port's `kernel_drops`:\n\n\
         {by_kernel}",
        settings()
    )
}

fn settings() -> String {
    let row = |flag: &Arg| {
        let [usage, default, meaning] = flag_row(flag);
        let reload = if RELOADABLE.contains(&flag.get_id().as_str()) { "yes" } else { "" };
        [usage, default, reload.into(), meaning]
    };
    let section = |flags: &[Arg]| {
        let title = flags[0].get_help_heading().map(|it| format!("### {it}\n\n"));
        title.unwrap_or_default()
            + &table(["Flag", "Default", "Reload", "Meaning"], flags.iter().map(row))
    };
    let flags = settings::keys();
    flags.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading()).map(section).collect()
}

/// A section for each of a program's commands. A flag that an earlier command has in the same words
/// is only named, unless its description is shorter than a link.
pub fn commands(program: &Command) -> String {
    let (mut text, mut earlier) = (String::new(), Vec::<([String; 3], String)>::new());
    let settings = Vec::from_iter(settings::keys().iter().map(flag_row));
    for command in program.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = format!("{} {}", program.get_name(), command.get_name());
        let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
        text += &format!("### {name}\n\n{}\n\n", sentences(&about.to_string()));
        let (mut own, mut shared) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for row in command.get_arguments().filter(|it| !it.is_hide_set()).map(flag_row) {
            match earlier.iter().find(|(known, _)| *known == row && row[2].len() > SHORT) {
                _ if name == "spill-node run" && settings.contains(&row) => {}
                Some((_, other)) => shared.entry(other.clone()).or_default().push(row[0].clone()),
                None => own.push(row),
            }
        }
        earlier.extend(own.iter().map(|row| (row.clone(), name.clone())));
        if !own.is_empty() {
            text += &table(["Flag", "Default", "Meaning"], own);
        }
        for (other, flags) in shared {
            let (anchor, flags) = (other.replace(' ', "-"), flags.join(", "));
            text += &format!("As for [`{other}`](#{anchor}): {flags}.\n\n");
        }
        if name == "spill-node run" {
            text += "Its other flags are the [settings](#settings).\n\n";
        }
    }
    text
}

/// A sentence that lists a flag's or a key's values, each with its description if it has one.
pub fn values(values: &[(String, String)]) -> String {
    let value = |(name, about): &(String, String)| match &about[..] {
        "" => String::new(),
        about => format!(" `{name}`: {}", sentences(about)),
    };
    let names = Vec::from_iter(values.iter().map(|(name, _)| format!("`{name}`"))).join(", ");
    let is_any_bare = values.iter().any(|(_, about)| about.is_empty());
    let list = if is_any_bare { format!(" One of {names}.") } else { String::new() };
    list + &String::from_iter(values.iter().map(value))
}

/// A flag's usage, default and meaning.
fn flag_row(flag: &Arg) -> [String; 3] {
    let help = flag.get_long_help().or(flag.get_help()).cloned().unwrap_or_default().to_string();
    let (meaning, default) = split_default(&help);
    let takes_value = flag.get_action().takes_values();
    let default = match (default, flag.get_default_values()) {
        (Some(default), _) => default.into(),
        (None, [value]) if takes_value => format!("`{}`", value.display()),
        (None, _) => String::new(),
    };
    let value = flag.get_value_names().filter(|_| takes_value).map(|names| names[0].to_string());
    let usage = flag.get_long().map(|it| format!("--{it}")).into_iter().chain(value);
    let choices = flag.get_possible_values().into_iter().filter(|it| !it.is_hide_set());
    let choices = Vec::from_iter(choices.filter(|_| takes_value).map(|choice| {
        (choice.get_name().into(), choice.get_help().cloned().unwrap_or_default().to_string())
    }));
    let meaning = sentences(&meaning) + &values(&choices);
    [format!("`{}`", Vec::from_iter(usage).join(" ")), default, meaning]
}

/// Joins the paragraphs of a help text, each of which then ends in a full stop.
fn sentences(help: &str) -> String {
    let paragraphs = help.split("\n\n").map(|it| format!("{}.", it.trim().trim_end_matches('.')));
    Vec::from_iter(paragraphs).join(" ")
}
