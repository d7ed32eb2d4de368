//! Lays out `--help` so that it fits a screen. `--help-all` has the rest.

use clap::{Arg, ArgAction, Command, Parser};
use std::ffi::OsString;

/// The flags of `spill-node run` that its `--help` shows. Most nodes need no other.
const COMMON: [&str; 8] =
    ["config", "iface", "observe", "serve", "allow_from", "metrics", "pool", "io"];

/// A heading, and the commands that `--help` lists under it, apart from the everyday ones.
pub type Group = (&'static str, &'static [&'static str]);

/// Parses a program's arguments, the first of which is its name.
pub fn parse<P: Parser>(
    arguments: impl IntoIterator<Item = OsString>,
    groups: &[Group],
) -> Result<P, clap::Error> {
    let mut program = with_short_help(P::command(), groups);
    let matches = program.try_get_matches_from_mut(arguments)?;
    P::from_arg_matches(&matches).map_err(|error| error.format(&mut program))
}

/// The program as its users see it.
pub fn with_short_help(mut program: Command, groups: &[Group]) -> Command {
    if program.get_name() == "spill-node" {
        program = program.mut_subcommand("run", |run| {
            run.mut_args(|flag| match COMMON.contains(&flag.get_id().as_str()) {
                true => flag.help_heading(None),
                false => flag.hide_short_help(true),
            })
        });
    }
    if let Some(more) = program.get_after_long_help().map(ToString::to_string) {
        program = program.after_help(more.split("\n\n").next().unwrap_or_default().to_owned());
    }
    let template = template(&program, groups);
    let shorten_shown = |it: Command| if it.is_hide_set() { it } else { shorten(it) };
    shorten(program.help_template(template).mut_subcommands(shorten_shown))
}

fn shorten(command: Command) -> Command {
    let help = Arg::new("help").short('h').long("help").action(ArgAction::HelpShort);
    let all = Arg::new("help-all").long("help-all").action(ArgAction::HelpLong);
    let has_more = command.clone().render_long_help().to_string().contains("with '-h'");
    command
        .disable_help_flag(true)
        .arg(help.help("Print help").help_heading(None))
        .arg(all.help("Print help on every flag, in full").help_heading(None).hide(!has_more))
}

fn template(program: &Command, groups: &[Group]) -> String {
    let heading_of = |command: &Command| {
        groups.iter().find(|it| it.1.contains(&command.get_name())).map_or("Commands", |it| it.0)
    };
    let style = program.get_styles().get_header();
    let section = |heading: &str| {
        let commands = program.get_subcommands().filter(|it| heading_of(it) == heading);
        let list = Command::new("list").max_term_width(100).help_template("{subcommands}");
        let list = list.disable_help_subcommand(true).subcommands(commands).render_help();
        format!("{style}{heading}:{style:#}\n{}\n", list.ansi())
    };
    let headings = ["Commands"].into_iter().chain(groups.iter().map(|it| it.0));
    let sections = String::from_iter(headings.map(section));
    format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{sections}{style}Options:{style:#}\n{{options}}{{after-help}}"
    )
}
