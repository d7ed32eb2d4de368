//! Generates the three programs' help, man pages and shell completions, and parts of
//! `docs/reference.md`.

mod help;
mod tables;

pub use help::{Group, parse, with_short_help};
pub use tables::{commands, reference, split_default, table, values};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use spillway::{Context, Result};
use std::fs;
use std::path::Path;

/// The commands of `spill-node` that its help lists apart.
pub const GROUPS: &[Group] = &[("For the lab", &["forward", "plan"])];

/// The command line of `spill-node`.
pub fn command() -> Command {
    super::Cli::command()
}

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
