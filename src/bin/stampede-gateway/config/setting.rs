//! A value from a variable or the file. It becomes its flag's default, so the flag outranks it.

use std::error::Error;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Command};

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
            let (name, value) = (name.to_str()?, value.to_string_lossy());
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
        let flag = self.flag(&command).ok_or_else(|| self.unknown(&command))?;
        if self.values.len() != 1 && !matches!(flag.get_action(), ArgAction::Append) {
            return Err(self.fault("expected one value, not a list"));
        }
        let words = self.values.iter().map(|value| format!("--{}={value}", self.key));
        let alone = Command::new("").no_binary_name(true).arg(flag.clone());
        alone.try_get_matches_from(words).map_err(|error| self.fault(&cause(&error)))?;
        let id = flag.get_id().clone();
        Ok(command.mut_arg(id, |flag| flag.default_values(self.values.clone())))
    }

    fn unknown(&self, command: &Command) -> String {
        let error = command.clone().try_get_matches_from([String::new(), format!("--{}", self.key)]).err();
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
