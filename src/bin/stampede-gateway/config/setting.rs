//! A value from a variable or the file. It becomes its flag's default, so the flag outranks it.

use std::collections::HashSet;
use std::error::Error;
use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::values;

pub const VARIABLE_PREFIX: &str = "STAMPEDE_";

#[derive(Clone)]
pub struct Setting {
    /// The flag's name, without its dashes.
    pub key: String,
    pub values: Vec<String>,
    /// Where it was written: the variable, or the file, line and key.
    pub place: String,
}

impl Setting {
    pub fn new(key: &str, values: Vec<String>, place: String) -> Self {
        Self { key: key.to_lowercase().replace('_', "-"), values, place }
    }

    /// The `STAMPEDE_*` variables. An empty one counts as unset.
    pub fn from_environment() -> Vec<Self> {
        let setting = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            let name = name.to_str()?;
            let value = value.to_string_lossy();
            let key = name.strip_prefix(VARIABLE_PREFIX).filter(|_| !value.trim().is_empty())?;
            Some(Self::new(key, vec![value.trim().into()], name.into()))
        };
        std::env::vars_os().filter_map(setting).collect()
    }

    pub fn flag<'a>(&self, command: &'a Command) -> Option<&'a Arg> {
        command.get_arguments().find(|flag| flag.get_long() == Some(&self.key) && self.key != "check")
    }

    pub fn fault(&self, cause: &str) -> String {
        format!("{}: {cause}", self.place)
    }

    /// Checks the values with the flag's own parser, and makes them its default.
    pub fn apply(&self, command: Command) -> Result<Command, String> {
        let flag = self.known_flag(&command)?;
        let alone = Command::new("").no_binary_name(true).arg(flag.clone());
        alone.try_get_matches_from(self.words()).map_err(|error| self.fault(&cause(&error)))?;
        let id = flag.get_id().clone();
        Ok(command.mut_arg(id, |flag| flag.default_values(self.values.clone())))
    }

    /// Reads it as the only flag of a command line. An empty list is the flag with no value.
    pub fn parse(&self, command: &mut Command) -> Result<ArgMatches, String> {
        self.known_flag(command)?;
        let bare = self.values.is_empty().then(|| format!("--{}", self.key));
        command.try_get_matches_from_mut(self.words().chain(bare)).map_err(|error| self.fault(&cause(&error)))
    }

    fn known_flag<'a>(&self, command: &'a Command) -> Result<&'a Arg, String> {
        let flag = self.flag(command).ok_or_else(|| self.unknown(command))?;
        if self.values.len() != 1 && !matches!(flag.get_action(), ArgAction::Append) {
            return Err(self.fault("expected one value, not a list"));
        }
        Ok(flag)
    }

    fn words(&self) -> impl Iterator<Item = String> {
        self.values.iter().map(|value| format!("--{}={value}", self.key))
    }

    fn unknown(&self, command: &Command) -> String {
        let error =
            command.clone().no_binary_name(true).try_get_matches_from([format!("--{}", self.key)]).err();
        match error.as_ref().and_then(|error| error.get(ContextKind::SuggestedArg)) {
            Some(flag) => {
                self.fault(&format!("unknown key; is it {}?", flag.to_string().trim_start_matches('-')))
            }
            None => self.fault("unknown key"),
        }
    }
}

/// Lets each switch take a value, as in `--ignore-host=false`, so that it can overrule a variable or the file.
pub fn with_valued_switches(command: Command) -> Command {
    command.mut_args(|flag| {
        if !matches!(flag.get_action(), ArgAction::SetTrue) || flag.get_id() == "check" {
            return flag;
        }
        let flag = if flag.get_default_values().is_empty() { flag.default_value("false") } else { flag };
        flag.action(ArgAction::Set)
            .value_parser(values::switch)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .hide_default_value(true)
    })
}

/// The command line, with `--switch false` read as `--switch=false`. No subcommand has such a name.
pub fn arguments(command: &Command) -> Vec<OsString> {
    let is_switch = |word: &OsString| {
        let name = word.to_str().and_then(|word| word.strip_prefix("--"));
        name.is_some()
            && command.get_arguments().any(|flag| flag.get_long() == name && flag.is_require_equals_set())
    };
    let mut words: Vec<OsString> = Vec::new();
    for word in std::env::args_os() {
        match words.last_mut() {
            Some(last)
                if is_switch(last) && word.to_str().is_some_and(|word| values::on_write(word).is_ok()) =>
            {
                last.extend(["=".into(), word])
            }
            _ => words.push(word),
        }
    }
    words
}

/// TOML itself misses `max-body` beside `max_body`.
pub fn refuse_repeats(settings: &[Setting]) -> Result<(), String> {
    let mut seen = HashSet::new();
    let repeat = settings.iter().find(|setting| !seen.insert(&setting.key));
    repeat.map_or(Ok(()), |setting| Err(setting.fault("it is set twice")))
}

/// clap's complaint on one line, naming the flag.
pub fn complaint(error: &clap::Error) -> String {
    match error.get(ContextKind::InvalidArg) {
        Some(flag) if error.kind() == ErrorKind::ValueValidation => {
            format!("{}: {}", flag.to_string().split([' ', '[']).next().unwrap_or_default(), cause(error))
        }
        _ => cause(error),
    }
}

/// A parser's own message if there is one: clap's would repeat the value, which may be a secret.
fn cause(error: &clap::Error) -> String {
    if let Some(cause) = error.source() {
        return cause.to_string();
    }
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let kept = paragraphs.take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"));
    kept.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>().join("; ")
}
