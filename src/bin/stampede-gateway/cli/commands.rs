//! The subcommands, which call a running gateway's admin port.

use std::time::Duration;

use serde_json::{Map, Value};

use super::admin_port::AdminPort;
use super::warm::warm;
use crate::admin::orders::{EntryOrder, HeaderLines, PurgeOrder, Purged};
use crate::config::{Command, Config, PurgeFlags};
use crate::text::{self, conclude};

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn run(config: &Config, command: &Command) -> Result<(), String> {
    if config.flags.check {
        return Err("--check is for the server's settings, and cannot go with a subcommand".into());
    }
    let token = config.flags.admin_token.as_ref().map(|token| token.0.as_str());
    let admins: Vec<_> = config.admins()?.into_iter().map(|address| AdminPort::new(address, token)).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| format!("cannot start: {error}"))?.block_on(async {
        match command {
            Command::Purge(flags) => purge(&admins, flags).await,
            Command::Warm(flags) => warm(&admins, flags).await,
            Command::Show { url, header } => show(&admins, url, header).await,
        }
    })
}

async fn show(admins: &[AdminPort<'_>], url: &str, headers: &[String]) -> Result<(), String> {
    let order = EntryOrder { url: url.into(), headers: HeaderLines::parse(headers)? };
    let fields = [
        ("state", ""),
        ("route", ""),
        ("bypassed", ""),
        ("reason", ""),
        ("status", ""),
        ("age", " s"),
        ("lifetime", " s"),
        ("size", " bytes"),
        ("variants", ""),
        ("vary", ""),
        ("purged", ""),
        ("warmed", ""),
        ("tags", ""),
        ("filled_by", ""),
        ("node", ""),
    ];
    let mut failures = Vec::new();
    for admin in admins {
        if admins.len() > 1 {
            text::say(&format!("at {}", admin.address));
        }
        let entry: Map<_, _> = admin.post("/entry", &order, TIMEOUT).await.unwrap_or_else(|cause| {
            failures.push(cause);
            Map::new()
        });
        for (name, unit) in fields {
            if let Some(value) = entry.get(name).and_then(written) {
                text::say(&format!("{name:9} {}{unit}", text::printable(&value)));
            }
        }
        let stored = entry.get("headers").and_then(Value::as_array);
        for line in stored.into_iter().flatten().filter_map(Value::as_str) {
            text::say(&format!("header    {}", text::printable(line)));
        }
    }
    conclude(failures, admins.len(), "calls")
}

fn written(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Bool(is_so) => Some(if *is_so { "yes" } else { "no" }.into()),
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => items.iter().filter_map(written).reduce(|all, item| format!("{all}, {item}")),
        other => Some(other.to_string()),
    }
}

async fn purge(admins: &[AdminPort<'_>], flags: &PurgeFlags) -> Result<(), String> {
    let order = PurgeOrder {
        paths: flags.path.clone(),
        prefixes: flags.prefix.clone(),
        tags: flags.tag.clone(),
        urls: flags.url.clone(),
        hosts: flags.host.clone(),
        all: flags.all.then_some(true),
        soft: flags.soft,
        ..PurgeOrder::default()
    };
    let done = if flags.soft { "marked stale" } else { "purged" };
    let mut failures = Vec::new();
    for admin in admins {
        match admin.post::<Purged>("/purge", &order, TIMEOUT).await {
            Ok(_) if admins.len() == 1 => text::say(done),
            Ok(_) => text::say(&format!("{done} at {}", admin.address)),
            Err(cause) => failures.push(cause),
        }
    }
    conclude(failures, admins.len(), "purges")
}
