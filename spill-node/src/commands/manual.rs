//! Generates the man pages, the shell completions and `docs/reference.md` from the code.

use crate::daemon::metrics;
use crate::protocol::status::KERNEL_DROPS;
use crate::settings::{self, RELOADABLE};
use clap::{Arg, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use reinjector::DropReason;
use spillway::{Context, Result};
use std::fs;
use std::path::Path;

/// Writes a program's man pages and completions where Debian has them under `/usr/share`.
pub fn write_manual(mut command: Command, share: &Path) -> Result<()> {
    let name = command.get_name().to_string();
    let shown = Vec::from_iter(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    // Rebuild the command without its hidden subcommands, which completions would otherwise offer.
    command = Command::new(name.clone())
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .after_long_help(command.get_after_long_help().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .subcommand_required(true)
        .subcommands(shown);
    let mut write = || {
        fs::create_dir_all(share.join("man/man1"))?;
        command.build();
        for page in command.get_subcommands().chain([&command]) {
            let source = concat!("Spillway ", env!("CARGO_PKG_VERSION"));
            Man::new(page.clone()).source(source).generate_to(share.join("man/man1"))?;
        }
        for (shell, directory, file) in [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            fs::create_dir_all(share.join(directory))?;
            fs::write(share.join(directory).join(file), script)?;
        }
        std::io::Result::Ok(())
    };
    write().context(format!("cannot write under {}", share.display()))
}

pub(crate) fn reference() -> String {
    let flags = settings::keys();
    let mut headings = Vec::from_iter(flags.iter().map(Arg::get_help_heading));
    headings.dedup();
    let section = |heading: Option<&str>| {
        let rows: String =
            flags.iter().filter(|it| it.get_help_heading() == heading).map(flag_row).collect();
        let title = heading.map(|title| format!("### {title}\n\n")).unwrap_or_default();
        format!("{title}| Flag | Default | Reload | Meaning |\n|---|---|---|---|\n{rows}\n")
    };
    let flags: String = headings.into_iter().map(section).collect();
    let metrics: String = metrics::ALL.iter().map(metric_row).collect();
    let [dropped, by_kernel] = [DropReason::ALL, &KERNEL_DROPS].map(|reasons| {
        String::from_iter(
            reasons.iter().map(|(name, meaning)| format!("| `{name}` | {meaning} |\n")),
        )
    });
    format!(
        "# Reference\n\n\
         This page is the output of `spill-node reference`.\n\n\
         ## Settings\n\n\
         These are the flags of `spill-node run`. A [config file](operations.md#configure) can set each\n\
         one under its name with underscores, like `max_hold`. A reload applies the settings that\n\
         have yes in the Reload column, and the others need a restart.\n\n\
         {flags}\
         ## Metrics\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n{metrics}\n\
         ## Drop reasons\n\n\
         An arriving packet never displaces a held one. `spill-node status --json` counts the\n\
         node's own drops in `dropped`, under these reasons:\n\n\
         | Reason | Cause |\n|---|---|\n{dropped}\n\
         Packets that the kernel or the NIC dropped are counted in each port's `kernel_drops`:\n\n\
         | Reason | Cause |\n|---|---|\n{by_kernel}"
    )
}

fn flag_row(flag: &Arg) -> String {
    let help =
        flag.get_long_help().or(flag.get_help()).map(ToString::to_string).unwrap_or_default();
    let (summary, more) = help.split_once("\n\n").unwrap_or((&help, ""));
    let (summary, default) = match (summary.split_once(" [default: "), flag.get_default_values()) {
        (Some((summary, default)), _) => (summary, default.trim_end_matches(']').into()),
        (None, [value]) if flag.get_action().takes_values() => {
            (summary, format!("`{}`", value.display()))
        }
        (None, _) => (summary, String::new()),
    };
    let value = flag.get_value_names().filter(|_| flag.get_action().takes_values());
    let usage =
        format!("--{} {}", flag.get_long().unwrap_or_default(), value.map_or("", |it| &it[0]));
    let reload = if RELOADABLE.contains(&flag.get_id().as_str()) { "yes" } else { "" };
    format!(
        "| `{}` | {default} | {reload} | {} |\n",
        usage.trim(),
        format!("{summary}. {more}").trim()
    )
}

fn metric_row(metric: &metrics::Metric) -> String {
    let kind = metric.kind();
    format!("| `{}` | {kind} | {} | {} |\n", metric.name, metric.labels().join(", "), metric.help)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_is_current() {
        let is_current = include_str!("../../../docs/reference.md") == super::reference();
        assert!(is_current, "run: cargo run --bin spill-node -- reference > docs/reference.md");
    }
}
