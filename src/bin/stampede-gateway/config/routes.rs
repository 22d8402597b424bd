//! The file's `[[route]]` tables, each over the general policy.

use std::collections::HashSet;

use clap::{ArgAction, Args, Command, FromArgMatches};
use tower_stampede::internal::limits::MOST_ROUTE_NAMES;

use super::file::RouteTable;
use super::lints;
use super::pattern::{self, Location, Pattern};
use super::policy::Policy;
use super::setting::{Setting, complaint, refuse_repeats, with_valued_switches};

/// Lists multiply, so this counts each combination of a host, a path and an extension.
const MAX_PATTERNS: usize = 200_000;

const LONGEST_NAME: usize = 64;

pub struct Route {
    pub name: Option<String>,
    pub patterns: Vec<Pattern>,
    pub policy: Policy,
}

pub struct RouteReader<'a> {
    /// The policy's flags with no defaults, so that a setting changes only its own field. It is built once.
    policy_flags: Command,
    all_flags: &'a Command,
    general: &'a Policy,
    seen: HashSet<Pattern>,
    names: HashSet<String>,
    pub warnings: Vec<String>,
}

/// What a route covers. An empty list allows any.
#[derive(Default)]
struct Conditions {
    hosts: Vec<String>,
    locations: Vec<Location>,
    extensions: Vec<String>,
}

impl<'a> RouteReader<'a> {
    pub fn new(all_flags: &'a Command, general: &'a Policy) -> Self {
        let policy_flags = with_valued_switches(Policy::augment_args(Command::new("").no_binary_name(true)))
            .mut_args(|flag| {
                // With no value, it empties the general list.
                let flag =
                    if matches!(flag.get_action(), ArgAction::Append) { flag.num_args(0..=1) } else { flag };
                flag.default_value(None)
            });
        Self {
            policy_flags,
            all_flags,
            general,
            seen: HashSet::new(),
            names: HashSet::new(),
            warnings: Vec::new(),
        }
    }

    pub fn read(&mut self, table: &RouteTable) -> Result<Route, String> {
        refuse_repeats(&table.settings)?;
        let mut conditions = Conditions::default();
        let mut policy = self.general.clone();
        let mut name = None;
        for setting in &table.settings {
            match setting.key.as_str() {
                "name" => name = Some(self.name(setting).map_err(|cause| setting.fault(&cause))?),
                "host" => conditions.hosts = each(setting, pattern::host)?,
                "path" => conditions.locations.extend(self.locations(setting, Location::path)?),
                "prefix" => conditions.locations.extend(self.locations(setting, Location::prefix)?),
                "extension" => conditions.extensions = each(setting, pattern::extension)?,
                _ => self.apply(setting, &mut policy)?,
            }
        }
        let patterns = self.patterns(conditions).map_err(|cause| format!("{}: {cause}", table.place))?;
        if let Some((key, cause)) = policy.conflict() {
            return Err(fault(table, key, cause));
        }
        self.add_warnings(table, &policy);
        Ok(Route { name, patterns, policy })
    }

    /// It leaves out those that the route only inherits.
    fn add_warnings(&mut self, table: &RouteTable, policy: &Policy) {
        let idle = [
            (!lints::uses_window(policy), lints::UNUSED_WINDOW),
            (policy.force_stale && !policy.has_stale_window(), lints::NOTHING_TO_FORCE),
            (lints::lacks_error_window(policy), lints::NO_ERROR_WINDOW),
            (policy.bypass && policy.shadow, lints::NOTHING_TO_SHADOW),
            (policy.bypass && policy.verify > 0.0, lints::NOTHING_TO_VERIFY),
        ];
        let is_set = |key| table.settings.iter().any(|setting| setting.key == key);
        let idle = idle.into_iter().filter_map(|(applies, lint)| (applies && is_set(lint.0)).then_some(lint));
        let idle = idle.chain(lints::without_ttl(policy).filter(|(key, _)| is_set(key)));
        let own = lints::of(policy).filter(|lint| !lints::of(self.general).any(|general| general == *lint));
        self.warnings.extend(idle.chain(own).map(|(key, cause)| fault(table, key, cause)));
        self.warnings.extend(table.settings.iter().filter_map(|setting| {
            Some(setting.fault(&lints::bare_size(&setting.key, setting.values.first()?)?))
        }));
    }

    fn name(&mut self, setting: &Setting) -> Result<String, String> {
        let [name] = &*setting.values else { return Err("expected one value, not a list".into()) };
        let name = name.trim();
        if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(char::is_control) {
            return Err(format!("a name is one line of 1 to {LONGEST_NAME} bytes"));
        }
        self.names.insert(name.into());
        if self.names.len() > MOST_ROUTE_NAMES {
            return Err(format!("the routes have over {MOST_ROUTE_NAMES} names; routes may share one"));
        }
        Ok(name.into())
    }

    fn locations(
        &mut self,
        setting: &Setting,
        parse: fn(&str) -> Result<Location, String>,
    ) -> Result<Vec<Location>, String> {
        let warning =
            |text: &String| Some(setting.fault(&format!("{text:?} {}", pattern::likely_mistake(text)?)));
        self.warnings.extend(setting.values.iter().filter_map(warning));
        each(setting, parse)
    }

    fn apply(&mut self, setting: &Setting, policy: &mut Policy) -> Result<(), String> {
        if setting.flag(&self.policy_flags).is_none() && setting.flag(self.all_flags).is_some() {
            return Err(setting.fault("it cannot differ by route; move it above the first [[route]]"));
        }
        let mut matches = setting.parse(&mut self.policy_flags)?;
        policy.update_from_arg_matches_mut(&mut matches).map_err(|error| setting.fault(&complaint(&error)))
    }

    fn patterns(
        &mut self,
        Conditions { hosts, mut locations, extensions }: Conditions,
    ) -> Result<Vec<Pattern>, String> {
        if hosts.is_empty() && locations.is_empty() && extensions.is_empty() {
            return Err("it needs a path, a prefix, a host or an extension".into());
        }
        if !extensions.is_empty() && locations.iter().any(Location::is_exact) {
            return Err("an extension goes with a prefix, and not with a path".into());
        }
        if locations.is_empty() {
            locations.push(Location::prefix("/")?);
        }
        let or_any = |list: Vec<String>| {
            if list.is_empty() { vec![None] } else { list.into_iter().map(Some).collect() }
        };
        let hosts = or_any(hosts);
        let extensions = or_any(extensions);
        if hosts.len().saturating_mul(locations.len()).saturating_mul(extensions.len())
            > MAX_PATTERNS - self.seen.len()
        {
            return Err(format!(
                "the routes have over {MAX_PATTERNS} combinations of a host, a path and an extension"
            ));
        }
        let mut patterns = Vec::new();
        let mut own = HashSet::new();
        for (host, location) in
            hosts.iter().flat_map(|host| locations.iter().map(move |location| (host, location)))
        {
            let all = extensions.iter().map(|extension| Pattern {
                host: host.clone(),
                location: location.clone(),
                extension: extension.clone(),
            });
            patterns.extend(all.filter(|pattern| own.insert(pattern.clone())));
        }
        match patterns.iter().find(|pattern| !self.seen.insert((*pattern).clone())) {
            Some(pattern) => Err(format!("an earlier route has the same {pattern}")),
            None => Ok(patterns),
        }
    }
}

/// Names the line that set `key`, or else the route.
fn fault(table: &RouteTable, key: &str, cause: &str) -> String {
    match table.settings.iter().find(|setting| setting.key == key) {
        Some(setting) => setting.fault(cause),
        None => format!("{}: {key}: {cause}", table.place),
    }
}

fn each<T>(setting: &Setting, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    if setting.values.is_empty() {
        return Err(setting.fault("the list is empty, so the route would cover nothing"));
    }
    setting.values.iter().map(|text| parse(text).map_err(|cause| setting.fault(&cause))).collect()
}
