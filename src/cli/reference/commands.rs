//! Every command, with its arguments.

use clap::{Arg, Command};

use super::{code_list, table};

pub fn text(mut root: Command) -> String {
    root.build();
    let mut text = format!("{}\n\nEvery command takes these:\n\n", about(&root));
    text += &table(["Option", "Meaning"], root.get_arguments().filter(|it| it.is_global_set()).map(row));
    for command in root.get_subcommands() {
        describe(command, &mut text);
    }
    text
}

fn about(command: &Command) -> String {
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let after = command.get_after_long_help().or(command.get_after_help());
    let example = after.map(|after| format!("\n\n```text\n{}\n```", after.to_string().trim()));
    about + &example.unwrap_or_default()
}

fn describe(command: &Command, text: &mut String) {
    if command.get_name() == "help" {
        return;
    }
    if !command.has_subcommands() {
        *text += &format!("## {}\n\n{}\n\n", command.get_bin_name().unwrap_or_default(), about(command));
        let own =
            command.get_arguments().filter(|it| !it.is_global_set() && !it.is_hide_set() && it.get_id() != "help");
        *text += &table(["Argument", "Meaning"], own.map(row));
    }
    for subcommand in command.get_subcommands() {
        describe(subcommand, text);
    }
}

fn row(argument: &Arg) -> [String; 2] {
    let mut help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    help = help.replace("\n\n", "<br>");
    if argument.get_action().takes_values() {
        let values = code_list(argument.get_possible_values().iter().map(|value| value.get_name()));
        let defaults = argument.get_default_values().iter().filter(|value| !value.is_empty());
        let defaults = code_list(defaults.map(|value| value.display()));
        let variable = code_list(argument.get_env().map(|name| name.display()));
        for (label, words) in [("one of", values), ("default:", defaults), ("variable:", variable)] {
            if !words.is_empty() {
                help += &format!(" [{label} {words}]");
            }
        }
    }
    [format!("`{argument}`"), help]
}
