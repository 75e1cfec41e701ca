//! Makes docs/reference/commands.md from the texts that `--help` prints.

use clap::{Arg, Args, Command, CommandFactory};
use expect_test::expect_file;

use super::Arguments;
use super::keys::WalletFlags;
use super::network::ChainFlags;

const HEAD: &str = "\
# Commands

<!-- `make reference` writes this page from the flags in node/src/cli/ and the texts in its help/. -->

";

/// The groups of flags that many commands take. The page lists each once.
fn shared_groups() -> [Command; 2] {
    let mut groups = [
        ChainFlags::augment_args(Command::new("Chain")),
        WalletFlags::augment_args(Command::new("Wallet")),
    ];
    groups.iter_mut().for_each(Command::build);
    groups
}

fn is_in(group: &Command, flag: &Arg) -> bool {
    // `init` has a `--network` of its own, which is under no heading.
    let has_the_heading = flag.get_help_heading() == Some(group.get_name());
    has_the_heading && flags_of(group).any(|it| it.get_id() == flag.get_id())
}

/// The visible ones, but for those that clap adds.
fn flags_of(command: &Command) -> impl Iterator<Item = &Arg> {
    let visible = command.get_arguments().filter(|it| !it.is_hide_set());
    visible.filter(|it| !matches!(it.get_id().as_str(), "help" | "version"))
}

/// Every visible command under this one, each before its own.
fn commands_under(parent: &Command) -> Vec<&Command> {
    let mut commands = Vec::new();
    for command in parent.get_subcommands() {
        if !command.is_hide_set() && command.get_name() != "help" {
            commands.push(command);
            commands.extend(commands_under(command));
        }
    }
    commands
}

/// Such as `scrutineer campaign init`.
fn full_name(command: &Command) -> &str {
    command.get_bin_name().expect("the commands are built")
}

fn summary_of(command: &Command) -> String {
    let about = command.get_about();
    format!("{}.", about.expect("a command has a doc comment"))
}

/// Such as `--wallet <NAME>`, and then its other spellings.
fn spellings(flag: &Arg) -> String {
    let mut spellings = vec![flag.to_string()];
    spellings.extend(flag.get_short().map(|letter| format!("-{letter}")));
    let aliases = flag.get_visible_aliases().unwrap_or_default();
    spellings.extend(aliases.iter().map(|alias| format!("--{alias}")));
    format!("`{}`", spellings.join("`, `"))
}

/// Its help in whole sentences, with its default and its variable.
fn sentences(flag: &Arg) -> Vec<String> {
    let Some(help) = flag.get_long_help().or(flag.get_help()) else {
        panic!("{flag} needs a doc comment");
    };
    let help = help.to_string();
    let mut paragraphs = help.split("\n\n");
    let first = paragraphs.next().unwrap_or_default();

    // A default that is no plain value is written at the end of the first paragraph.
    let (summary, default) = match first.split_once(" [default: ") {
        Some((summary, rest)) => (summary, Some(rest.trim_end_matches(']').to_owned())),
        None => (first, plain_default(flag)),
    };
    let mut sentences = vec![format!("{}.", summary.trim_end_matches('.'))];
    sentences.extend(paragraphs.map(str::to_owned));
    sentences.extend(default.map(|default| format!("Default: {default}.")));
    if let Some(variable) = flag.get_env() {
        sentences.push(format!("Variable: `{}`.", variable.display()));
    }
    sentences
}

fn plain_default(flag: &Arg) -> Option<String> {
    let value = flag.get_default_values().first()?;
    let takes_a_value = flag.get_action().takes_values();
    takes_a_value.then(|| format!("`{}`", value.to_string_lossy()))
}

fn entry(flag: &Arg) -> String {
    let mut text = format!("- {}: {}\n", spellings(flag), sentences(flag).join(" "));
    for value in flag.get_possible_values() {
        let name = value.get_name();
        text += &match value.get_help() {
            Some(help) => format!("  - `{name}`: {help}.\n"),
            None => format!("  - `{name}`\n"),
        };
    }
    text
}

fn section(command: &Command, groups: &[Command]) -> String {
    let about = match command.get_long_about() {
        Some(about) => about.to_string(),
        None => summary_of(command),
    };
    let usage = command.clone().render_usage();
    let mut text = format!("\n## `{}`\n\n", full_name(command));
    text += &format!("{}\n\n```text\n{usage}\n```\n", about.trim_end());

    let mut list = String::new();
    for flag in flags_of(command) {
        let is_shared = flag.is_global_set() || groups.iter().any(|group| is_in(group, flag));
        if !is_shared {
            list += &entry(flag);
        }
    }
    for group in groups {
        if flags_of(command).any(|flag| is_in(group, flag)) {
            let name = group.get_name().to_lowercase();
            list += &format!("- It also takes [the {name} flags](#{name}-flags).\n");
        }
    }

    if list.is_empty() {
        return text;
    }
    format!("{text}\n{list}")
}

fn line_of_contents(command: &Command) -> String {
    let name = full_name(command);
    let anchor = name.replace(' ', "-");
    let indent = "  ".repeat(name.matches(' ').count() - 1);
    format!("{indent}- [`{name}`](#{anchor}): {}\n", summary_of(command))
}

#[test]
fn the_page_of_commands_is_up_to_date() {
    let mut program = Arguments::command();
    program.build();
    let commands = commands_under(&program);
    let groups = shared_groups();

    let about = program.get_long_about().expect("the program has a text");
    let mut page = format!("{HEAD}{about}\n## All commands\n\n");
    page.extend(commands.iter().copied().map(line_of_contents));

    page += "\n## Flags of every command\n\n";
    page.extend(flags_of(&program).map(entry));
    for group in &groups {
        page += &format!("\n## {} flags\n\n", group.get_name());
        page.extend(flags_of(group).map(entry));
    }

    for command in commands {
        page += &section(command, &groups);
    }
    expect_file!["../../../docs/reference/commands.md"].assert_eq(&page);
}
