//! Writes the tables of `docs/reference.md` that come from flags, metrics and drop reasons.

use crate::daemon::metrics;
use crate::protocol::status::KERNEL_DROPS;
use crate::settings::{self, RELOADABLE};
use clap::{Arg, Command};
use reinjector::DropReason;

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

/// A section for each of a program's commands. Flags that an earlier command has in the same words
/// are only named.
pub fn commands(program: &Command) -> String {
    let mut text = String::new();
    let mut earlier =
        Vec::from_iter(settings::keys().iter().map(|it| (flag_row(it), "settings".to_owned())));
    for command in program.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = format!("{} {}", program.get_name(), command.get_name());
        let about = command.get_long_about().or(command.get_about());
        text += &format!(
            "### {name}\n\n{}\n\n",
            sentences(&about.cloned().unwrap_or_default().to_string())
        );
        let (mut own, mut shared) = (Vec::new(), Vec::new());
        for row in command.get_arguments().filter(|it| !it.is_hide_set()).map(flag_row) {
            match earlier.iter().find(|(known, _)| *known == row) {
                Some((_, anchor)) if anchor == "settings" && name == "spill-node run" => {}
                Some((_, anchor)) => shared.push(format!("[{}](#{anchor})", row[0])),
                None => own.push(row),
            }
        }
        if name == "spill-node run" {
            shared.push("the [settings](#settings)".into());
        }
        earlier.extend(own.iter().map(|row| (row.clone(), name.replace(' ', "-"))));
        if !own.is_empty() {
            text += &table(["Flag", "Default", "Meaning"], own);
        }
        if !shared.is_empty() {
            text += &format!("It takes {}.\n\n", shared.join(", "));
        }
    }
    text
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
    let choices = choices.filter(|_| takes_value).map(|choice| match choice.get_help() {
        Some(help) => format!(" `{}`: {}", choice.get_name(), sentences(&help.to_string())),
        None => format!(" `{}`", choice.get_name()),
    });
    let choices = Some(String::from_iter(choices)).filter(|it| !it.is_empty());
    let meaning =
        sentences(&meaning) + &choices.map(|it| format!(" Values:{it}")).unwrap_or_default();
    [format!("`{}`", Vec::from_iter(usage).join(" ")), default, meaning]
}

/// Joins the paragraphs of a help text, each of which then ends in a full stop.
fn sentences(help: &str) -> String {
    let paragraphs = help.split("\n\n").map(|it| format!("{}.", it.trim().trim_end_matches('.')));
    Vec::from_iter(paragraphs).join(" ")
}
