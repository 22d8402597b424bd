//! Merges flags, variables and the file into one checked configuration.

mod cache;
mod file;
mod flags;
mod lints;
pub mod pattern;
mod policy;
mod repeats;
mod routes;
mod setting;
mod values;
mod written;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches};
use http::Uri;

pub use self::flags::{Command, Flags, LogFormat, LogLevel, ProcessFlags, PurgeFlags, WarmFlags};
pub use self::policy::Policy;
pub use self::routes::Route;
use self::routes::RouteReader;
use self::setting::{Setting, arguments, complaint, refuse_repeats, with_valued_switches};
use crate::upstream::Address;

/// What a reload applies, beside the policy and the routes.
const RELOADED: [&str; 2] = ["purge_from", "trusted_proxy"];

pub struct Config {
    pub flags: Flags,
    pub routes: Vec<Route>,
    /// Settings that have no effect, or probably not the one that was meant.
    pub warnings: Vec<String>,
    /// Each `--admin` that a subcommand has on its command line.
    admins: Vec<SocketAddr>,
    /// What the file and the variables gave, unless a flag overruled it. A later one outranks an earlier.
    settings: Vec<Setting>,
    matches: ArgMatches,
}

impl Config {
    pub fn load() -> Result<Self, String> {
        let plain = with_valued_switches(Flags::command()).mut_args(|flag| {
            if flags::COMMON.contains(&flag.get_id().as_str()) { flag.help_heading(None) } else { flag }
        });
        let given = parse(plain.clone())?;
        let admins = repeats::admins(&plain)?;
        let (variables, unknown): (Vec<_>, Vec<_>) =
            Setting::from_environment().into_iter().partition(|variable| variable.flag(&plain).is_some());

        let named = variables.iter().find(|variable| variable.key == "config");
        let path = given.get_one::<PathBuf>("config").cloned();
        let path = path.or_else(|| named?.values.first().map(PathBuf::from));
        let file = path.as_deref().map(file::read).transpose()?.unwrap_or_default();
        refuse_repeats(&file.settings)?;
        if let Some(nested) = file.settings.iter().find(|setting| setting.key == "config") {
            return Err(nested.fault("one file cannot name another"));
        }

        let mut settings = [file.settings, variables].concat();
        let matches =
            parse(settings.iter().try_fold(plain.clone(), |command, setting| setting.apply(command))?)?;
        settings.retain(|setting| !is_flag(&given, &setting.key));
        let flags = Flags::from_arg_matches(&matches).map_err(|error| complaint(&error))?;

        let mut reader = RouteReader::new(&plain, &flags.policy);
        let routes = file.routes.iter().map(|table| reader.read(table)).collect::<Result<_, _>>()?;

        // Kubernetes sets variables after the names of services, so an unknown one cannot be an error.
        let warnings = unknown.iter().map(|variable| variable.fault("no such setting"));
        let warnings = warnings.chain(reader.warnings).collect();
        let mut config = Self { flags, routes, warnings, admins, settings, matches };
        config.warnings.extend(config.general_warnings(&given));
        Ok(config)
    }

    /// The keys that differ from those of the running settings, and that a reload does not apply.
    pub fn needing_restart(&self, running: &Self) -> Vec<String> {
        let policy = Policy::augment_args(clap::Command::new(""));
        let is_reloaded =
            |id: &str| RELOADED.contains(&id) || policy.get_arguments().any(|flag| flag.get_id() == id);
        let command = Flags::command();
        let fixed = command.get_arguments().map(|flag| flag.get_id().as_str()).filter(|id| !is_reloaded(id));
        fixed
            .filter(|id| !self.as_typed(id).eq(running.as_typed(id)))
            .map(|id| id.replace('_', "-"))
            .collect()
    }

    fn as_typed(&self, id: &str) -> impl Iterator<Item = &str> {
        self.matches.get_raw(id).into_iter().flatten().filter_map(|value| value.to_str())
    }

    /// Checks what only a server needs, and gives its upstream.
    pub fn check_server(&self) -> Result<&Address, String> {
        let flags = &self.flags;
        if let Some((key, cause)) = flags.policy.general_conflict() {
            return Err(self.fault(key, cause));
        }
        let exposed = flags.admin.is_some_and(|admin| !admin.ip().to_canonical().is_loopback());
        if exposed && flags.admin_token.is_none() {
            return Err(
                self.fault("admin", "a port beyond loopback needs --admin-token or STAMPEDE_ADMIN_TOKEN")
            );
        }
        match (&flags.metrics_token, &flags.admin_token) {
            (Some(_), None) => {
                return Err(
                    self.fault("metrics-token", "without --admin-token, whoever has it could still purge")
                );
            }
            (Some(one), Some(other)) if one.0 == other.0 => {
                return Err(self.fault("metrics-token", "it must differ from the admin token"));
            }
            _ => {}
        }
        if flags.admin == Some(flags.listen) && flags.listen.port() != 0 {
            return Err(self.fault("admin", "it needs a port of its own, apart from --listen"));
        }
        let upstream = flags.upstream.as_ref();
        let upstream =
            upstream.ok_or("--upstream is required, as in --upstream http://127.0.0.1:3000; see --help")?;
        if upstream.url().is_some_and(|url| reaches(url, flags.listen)) {
            return Err(self.fault("upstream", "it is the gateway's own --listen address"));
        }
        Ok(upstream)
    }

    /// The admin ports that a subcommand calls.
    pub fn admins(&self) -> Result<Vec<SocketAddr>, String> {
        let last = self.flags.admin.ok_or("--admin is required, as in --admin 127.0.0.1:9090")?;
        Ok(if self.admins.len() > 1 { self.admins.clone() } else { vec![last] })
    }

    /// The contents of the file that `key` names.
    pub fn read(&self, key: &str, path: &Path) -> Result<Vec<u8>, String> {
        std::fs::read(path)
            .map_err(|error| self.fault(key, &format!("cannot read {}: {error}", path.display())))
    }

    /// An error that names the flag, variable or line that set `key`.
    pub fn fault(&self, key: &str, cause: &str) -> String {
        let setting = self.settings.iter().rfind(|setting| setting.key == key);
        setting.map_or_else(|| format!("--{key}: {cause}"), |setting| setting.fault(cause))
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.routes.iter().map(|route| &route.policy).chain([&self.flags.policy])
    }

    /// Those of the general settings. A route's are found as it is read.
    fn general_warnings(&self, given: &ArgMatches) -> Vec<String> {
        let flags = &self.flags;
        let is_set = |key| is_flag(given, key) || self.settings.iter().any(|setting| setting.key == key);
        let forces_a_window = |policy: &Policy| policy.force_stale && policy.has_stale_window();
        let mut with_general_soft_timeout =
            self.policies().filter(|policy| policy.soft_timeout == flags.policy.soft_timeout);
        let cached = || self.policies().filter(|policy| !policy.bypass);
        let idle = [
            (is_set("stale") && !self.policies().any(lints::uses_window), lints::UNUSED_WINDOW),
            (flags.policy.force_stale && !self.policies().any(forces_a_window), lints::NOTHING_TO_FORCE),
            (with_general_soft_timeout.all(lints::lacks_error_window), lints::NO_ERROR_WINDOW),
            (flags.policy.shadow && !cached().any(|policy| policy.shadow), lints::NOTHING_TO_SHADOW),
            (
                flags.policy.verify > 0.0 && !cached().any(|policy| policy.verify > 0.0),
                lints::NOTHING_TO_VERIFY,
            ),
            (
                flags.proxy.upstream_probe.is_some() && flags.admin.is_none() && flags.redis.is_none(),
                ("upstream-probe", "no effect without --admin, which has /readyz, or --redis"),
            ),
            (
                is_set("trust-without-redis") && (flags.redis.is_none() || flags.cache.near_cache == 0),
                ("trust-without-redis", "no effect without --redis and a near cache"),
            ),
        ];
        let idle = idle.into_iter().filter_map(|(applies, lint)| applies.then_some(lint));
        let is_ttl_missed = flags.proxy.grpc_method.is_empty() && self.policies().all(Policy::lacks_ttl);
        let idle =
            idle.chain(lints::without_ttl(&flags.policy).filter(|(key, _)| is_ttl_missed && is_set(key)));
        let sizes = ["near-cache", "memory-store", "body-memory", "max-body"].into_iter().filter_map(|key| {
            let cause = self.as_typed(&key.replace('-', "_")).find_map(|text| lints::bare_size(key, text))?;
            Some(self.fault(key, &cause))
        });
        idle.chain(lints::of(&flags.policy)).map(|(key, cause)| self.fault(key, cause)).chain(sizes).collect()
    }
}

fn parse(command: clap::Command) -> Result<ArgMatches, String> {
    let words = arguments(&command);
    // clap would make `-h` as long as `--help`. A subcommand keeps its own help.
    let is_brief = words.iter().any(|word| word == "-h");
    let command = if is_brief { command.override_help(flags::SHORT_HELP) } else { command };
    command
        .try_get_matches_from(words)
        .map_err(|error| if error.use_stderr() { complaint(&error) } else { error.exit() })
}

/// Whether a URL plainly leads to a listener on this machine.
fn reaches(url: &Uri, listener: SocketAddr) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let address = if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse::<IpAddr>() };
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let own = listener.ip();
    let is_covered = |ip: IpAddr| own.is_unspecified() && ip.is_loopback() && ip.is_ipv4() == own.is_ipv4();
    port == listener.port() && address.is_ok_and(|ip| ip == own || is_covered(ip))
}

fn is_flag(given: &ArgMatches, key: &str) -> bool {
    given.value_source(&key.replace('-', "_")) == Some(ValueSource::CommandLine)
}
