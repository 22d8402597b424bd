//! Finds the flags that were given more than once. clap keeps only the last, and says nothing.

use std::net::SocketAddr;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::setting::arguments;

#[derive(Default)]
pub struct Repeats {
    /// Each `--admin` on the command line, in order. A subcommand calls them all.
    pub admins: Vec<SocketAddr>,
    /// They name the flag and never its value, which may be a secret.
    pub warnings: Vec<String>,
}

impl Repeats {
    pub fn find(command: &Command) -> Result<Self, clap::Error> {
        let matches = keeping_every_value(command).try_get_matches_from(arguments(command))?;
        let subcommand = matches.subcommand();
        let levels = || std::iter::once(&matches).chain(subcommand.map(|(_, matches)| matches));
        let own = subcommand.and_then(|(name, _)| command.find_subcommand(name));

        let mut repeats = Self::default();
        let flags = command.get_arguments().chain(own.into_iter().flat_map(Command::get_arguments));
        for flag in flags.filter(|flag| has_one_value(flag)) {
            let (id, name) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            let times: usize = levels().map(|level| occurrences(level, id)).sum();
            if id == "admin" && subcommand.is_some() {
                repeats.admins.extend(levels().flat_map(|level| level.get_many::<SocketAddr>(id)).flatten());
            } else if times > 1 {
                repeats.warnings.push(format!("--{name}: given {times} times, and only the last counts"));
            }
        }
        Ok(repeats)
    }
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
