//! Finds the flags that were given more than once, on either side of a subcommand's name.

use std::net::SocketAddr;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::setting::{arguments, complaint};

/// Each `--admin` of a subcommand, which calls them all. Any other flag that takes one value may not be repeated.
pub fn admins(command: &Command) -> Result<Vec<SocketAddr>, String> {
    let matches = keeping_every_value(command).try_get_matches_from(arguments(command));
    let matches = matches.map_err(|error| complaint(&error))?;
    let subcommand = matches.subcommand();
    let levels = || std::iter::once(&matches).chain(subcommand.map(|(_, matches)| matches));
    let own = subcommand.and_then(|(name, _)| command.find_subcommand(name));

    let mut admins = Vec::new();
    let flags = command.get_arguments().chain(own.into_iter().flat_map(Command::get_arguments));
    for flag in flags.filter(|flag| has_one_value(flag)) {
        let id = flag.get_id().as_str();
        let times: usize = levels().map(|level| occurrences(level, id)).sum();
        if id == "admin" && subcommand.is_some() {
            admins.extend(levels().flat_map(|level| level.get_many::<SocketAddr>(id)).flatten());
        } else if times > 1 {
            // The values are left out, since they may be secrets.
            let name = flag.get_long().unwrap_or_default();
            return Err(format!("--{name}: it takes one value, and is given {times} times"));
        }
    }
    Ok(admins)
}

fn has_one_value(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Set) && !flag.is_positional()
}

/// A global flag's values after a subcommand's name would replace those before it, so each level
/// gets a flag of its own.
fn keeping_every_value(command: &Command) -> Command {
    let keep =
        |flag: Arg| if has_one_value(&flag) { flag.action(ArgAction::Append).global(false) } else { flag };
    let globals = || command.get_arguments().filter(|flag| flag.is_global_set()).cloned();
    command.clone().mut_args(keep).mut_subcommands(|subcommand| subcommand.args(globals()).mut_args(keep))
}

fn occurrences(matches: &ArgMatches, id: &str) -> usize {
    let found = matches.try_get_raw_occurrences(id).ok().flatten();
    found.filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine)).map_or(0, Iterator::count)
}
