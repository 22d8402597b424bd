//! The command line. Variables and the file's keys take their names and parsers from these flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use http::uri::PathAndQuery;
use ipnet::IpNet;
use tower_stampede::internal::defaults;
use tower_stampede::internal::limits::MOST_PERMITS;

use super::policy::Policy;
use super::values::{self, Secret};
use super::written;
use crate::upstream::Address;

const MOST_CONNECTIONS: usize = 10_000_000;

/// `--help` lists these first, with the general flags.
pub const COMMON: [&str; 8] = [
    "strategy",
    "ttl",
    "stale_if_error",
    "identity_cookie",
    "keep_cookie",
    "trust_without_redis",
    "trusted_proxy",
    "purge_from",
];

/// What `-h` prints. It fits a terminal of 80 columns and 24 lines, with the next prompt.
pub const SHORT_HELP: &str = "\
A caching reverse proxy whose nodes share one upstream call for each page.

Usage: stampede-gateway --upstream URL [OPTIONS]
       stampede-gateway purge|warm|show --admin ADDR ...

  --upstream URL             The app, such as http://127.0.0.1:3000
  --listen ADDR              The address that clients call [127.0.0.1:8080]
  --redis URL                The Redis that all nodes share [in memory]
  --admin ADDR               The address for the status page and purges [off]
  --ttl DURATION             How long to keep a page that states no lifetime [0]
  --strategy NAME            stale-while-revalidate lets nobody wait at expiry
  --stale-if-error DURATION  How long an old page covers for a failing app
  --keep-cookie NAME         A cookie that the app reads; the rest are removed
  --trusted-proxy RANGE      The addresses of your load balancers
  --release NAME             The version of the app, to keep deploys apart
  --shadow                   Serve nothing cached, and report what would hit
  --verify SHARE             Compare this share of hits with the app, such as 1%
  --config FILE              A TOML file of settings and routes
  --check                    Check the settings and exit

Use --help for every setting, and purge --help for a subcommand's.";

const GUIDE: &str = "\
Examples:
  One node, in memory, which stores what the app marks with a lifetime:
    stampede-gateway --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000

  One node of a fleet, which keeps other pages for 60 s and lets nobody wait for a refresh:
    stampede-gateway --listen 0.0.0.0:8080 --upstream http://127.0.0.1:3000 --ttl 60s \\
      --redis redis://127.0.0.1:6379 --strategy stale-while-revalidate --admin 127.0.0.1:9090

  Purge a page on every node:
    stampede-gateway purge --admin 127.0.0.1:9090 --path /shops/1

Each flag is also a variable (--max-body is STAMPEDE_MAX_BODY) and a key in the --config file
(max-body = \"1MiB\"). A flag outranks a variable, which outranks the file. A [[route]] in the
file outranks them all for its paths. Turn a switch off with =false.

Durations read like 250ms and 5m, and sizes like 1MiB. Each response's Cache-Status header says
whether it was cached, and if not, why.";

/// A caching reverse proxy. Requests for a page that may be shared wait for one call to the
/// upstream, on all nodes together. Most people need only the flags under Options.
#[derive(Debug, Parser)]
#[command(name = "stampede-gateway", version, after_help = GUIDE, max_term_width = 110)]
// `repeats` refuses a repeated flag. clap could not let a subcommand have several `--admin`.
#[command(args_override_self = true, allow_negative_numbers = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// The address that clients call, with HTTP/1 or HTTP/2 without TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = values::address)]
    pub listen: SocketAddr,
    /// The app to cache, as http://host:port, https://host:port or unix:/path (required)
    #[arg(long, value_name = "URL", value_parser = values::upstream)]
    pub upstream: Option<Address>,
    /// The Redis that the fleet shares, such as redis://host:6379. Without it the cache is in memory
    #[arg(long, value_name = "URL", value_parser = values::redis)]
    pub redis: Option<Secret>,
    /// The address of the status page, /purge, /warm, /metrics, /readyz and the like. Off without it.
    /// A subcommand calls each one that it is given
    #[arg(long, global = true, value_name = "ADDR", value_parser = values::address)]
    pub admin: Option<SocketAddr>,
    /// The admin port's bearer token, required unless that port is on loopback. Other users of the
    /// machine can read flags, so prefer STAMPEDE_ADMIN_TOKEN
    #[arg(long, global = true, value_name = "TOKEN", allow_hyphen_values = true, value_parser = values::token)]
    pub admin_token: Option<Secret>,
    /// A second bearer token, which opens only /metrics. Prefer STAMPEDE_METRICS_TOKEN
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true, value_parser = values::token)]
    pub metrics_token: Option<Secret>,
    /// A TOML file of settings, and of policies for routes
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the settings and exit, without listening or connecting
    #[arg(long)]
    pub check: bool,

    #[command(flatten, next_help_heading = "Policy (each also a key of a [[route]])")]
    pub policy: Policy,
    #[command(flatten, next_help_heading = "Cache")]
    pub cache: CacheFlags,
    #[command(flatten, next_help_heading = "Proxy")]
    pub proxy: ProxyFlags,
    #[command(flatten, next_help_heading = "Process")]
    pub process: ProcessFlags,
}

#[derive(Debug, Args)]
pub struct CacheFlags {
    /// The prefix of every Redis key. Nodes with the same one share entries and purges
    #[arg(long, value_name = "NAME", default_value = "stampede-gateway", value_parser = values::namespace)]
    pub namespace: String,
    /// Memory for hot entries, which are served without asking Redis; 0 turns it off
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    #[arg(default_value = written::size(defaults::NEAR_CACHE))]
    pub near_cache: usize,
    /// How long entries serve while Redis is away or has lost its purge log; a purge may take that long to hold
    #[arg(long, value_name = "DURATION", value_parser = values::trust)]
    #[arg(default_value = written::duration(defaults::TRUST_WITHOUT_REDIS))]
    pub trust_without_redis: Duration,
    /// How far the app's database replica may be behind; what is fetched that soon after a purge expires when the time is up
    #[arg(long, value_name = "DURATION", value_parser = values::replica_lag, default_value = "0s")]
    pub replica_lag: Duration,
    /// Memory for large and slow bodies in transit, beside the near cache
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    #[arg(default_value = written::size(defaults::BODY_MEMORY))]
    pub body_memory: usize,
    /// Memory for all entries when there is no Redis
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    #[arg(default_value = written::size(defaults::MEMORY_STORE))]
    pub memory_store: usize,
    /// How long a dead node's fill holds up the others
    #[arg(long, value_name = "DURATION", value_parser = values::lease)]
    #[arg(default_value = written::duration(defaults::LEASE))]
    pub lease: Duration,
    /// How long Redis may be silent before a request goes on without it
    #[arg(long, value_name = "DURATION", value_parser = values::redis_timeout)]
    #[arg(default_value = written::duration(defaults::REDIS_TIMEOUT))]
    pub redis_timeout: Duration,
    /// A PEM file of the authorities that sign a rediss:// server's certificate, or of its self-signed one
    #[arg(long, value_name = "FILE")]
    pub redis_ca: Option<PathBuf>,
    /// A PEM file of the client certificate to show to a rediss:// server
    #[arg(long, value_name = "FILE")]
    pub redis_cert: Option<PathBuf>,
    /// A PEM file of that certificate's key, unless --redis-cert holds it too
    #[arg(long, value_name = "FILE")]
    pub redis_key: Option<PathBuf>,
    /// A file of the Redis password, with any user name on a line before it. It is read again every 5s
    #[arg(long, value_name = "FILE")]
    pub redis_login: Option<PathBuf>,
    /// Uncached calls that await the upstream's head at once, writes too; the rest queue [default: no limit]
    #[arg(long, value_name = "N", value_parser = values::count::<1, MOST_PERMITS>)]
    pub max_passes: Option<usize>,
    /// Background refreshes at once; the rest stay stale
    #[arg(long, value_name = "N", value_parser = values::count::<1, MOST_PERMITS>)]
    #[arg(default_value = defaults::MAX_REFRESHES.to_string())]
    pub max_refreshes: usize,
    /// Requests that may wait at once; the rest get 503
    #[arg(long, value_name = "N", value_parser = values::count::<0, MOST_PERMITS>)]
    #[arg(default_value = defaults::MAX_WAITING.to_string())]
    pub max_waiting: usize,
}

#[derive(Debug, Args)]
pub struct ProxyFlags {
    /// A unary gRPC method that is safe to cache, as /pkg.Service/Method (repeatable)
    #[arg(long, value_name = "METHOD", value_delimiter = ',', value_parser = values::grpc_method)]
    pub grpc_method: Vec<String>,
    /// An address or range of load balancers, whose X-Forwarded-* and other forwarding headers
    /// reach the app (repeatable)
    #[arg(long, value_name = "RANGE", value_delimiter = ',', value_parser = values::network)]
    pub trusted_proxy: Vec<IpNet>,
    /// An address or range that may send PURGE, BAN and PURGEKEYS to the public port, as applications' purge
    /// plugins do (repeatable)
    #[arg(long, value_name = "RANGE", value_delimiter = ',', value_parser = values::network)]
    pub purge_from: Vec<IpNet>,
    /// A path of the upstream that must answer 2xx or 3xx. It is asked once a second. While it fails, /readyz is
    /// 503 and no other node waits for this one's fills
    #[arg(long, value_name = "PATH", value_parser = values::probe_path)]
    pub upstream_probe: Option<PathAndQuery>,
    /// Speak HTTP/2 to the upstream for all requests, not only for gRPC
    #[arg(long)]
    pub upstream_http2: bool,
    /// A PEM file of the authorities that sign an https upstream's certificate, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub upstream_ca: Option<PathBuf>,
    /// How long an unused connection to the upstream stays open. Keep it below the app's keep-alive time
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration)]
    pub upstream_idle_timeout: Duration,
    /// How long a client may take to send its headers, stall in an upload, or leave a response unread
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::timeout)]
    pub client_timeout: Duration,
    /// How long an unused client connection stays open. Keep it above the load balancer's
    #[arg(long, value_name = "DURATION", default_value = "75s", value_parser = values::timeout)]
    pub idle_timeout: Duration,
    /// Client connections at once; the rest get 503
    #[arg(long, value_name = "N", default_value = "20000", value_parser = values::count::<1, MOST_CONNECTIONS>)]
    pub max_connections: usize,
}

#[derive(Debug, Args)]
pub struct ProcessFlags {
    /// Threads that serve requests [default: one for each core]
    #[arg(long, value_name = "N", value_parser = values::count::<1, 1024>)]
    pub workers: Option<usize>,
    /// How long to go on serving after SIGTERM, with /readyz at 503, so that a load balancer can move away
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = values::duration)]
    pub drain_delay: Duration,
    /// How long requests under way may take to finish after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = values::duration)]
    pub drain_timeout: Duration,
    /// plain or json
    #[arg(long, value_name = "FORMAT", default_value = "plain", value_parser = values::choice::<LogFormat>)]
    pub log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = values::choice::<LogLevel>)]
    pub log_level: LogLevel,
    /// Log a line for each request
    #[arg(long)]
    pub access_log: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Plain,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Remove entries on every node, through a running gateway's admin port
    Purge(PurgeFlags),
    /// Load URLs into the cache, through a running gateway's admin port
    Warm(WarmFlags),
    /// Show what the fleet has for a URL, through a running gateway's admin port. It never calls the upstream
    Show {
        /// As clients see it, such as https://shop.test/shops/1
        url: String,
        /// A header of the request to look for, as 'Accept-Encoding: gzip' (repeatable)
        #[arg(long, short = 'H', value_name = "HEADER")]
        header: Vec<String>,
    },
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("target").required(true).multiple(true))]
pub struct PurgeFlags {
    /// One path, with all its hosts, queries and variants (repeatable)
    #[arg(long, group = "target")]
    pub path: Vec<String>,
    /// Every path under this one (repeatable)
    #[arg(long, group = "target")]
    pub prefix: Vec<String>,
    /// Every response that has this tag (repeatable)
    #[arg(long, group = "target")]
    pub tag: Vec<String>,
    /// One URL, with both schemes (repeatable)
    #[arg(long, group = "target")]
    pub url: Vec<String>,
    /// Every response for one host (repeatable)
    #[arg(long, group = "target")]
    pub host: Vec<String>,
    /// Everything in the namespace
    #[arg(long, group = "target", conflicts_with_all = ["path", "prefix", "tag", "url", "host"])]
    pub all: bool,
    /// Mark the entries stale instead of removing them
    #[arg(long)]
    pub soft: bool,
}

#[derive(Debug, Args)]
pub struct WarmFlags {
    /// A file with a URL on each line; standard input if it is - or absent
    pub file: Option<PathBuf>,
    /// A sitemap or an index of sitemaps, as XML or text, gzipped or not: a file, or a URL that is asked of the upstream (repeatable)
    #[arg(long, value_name = "FILE|URL", conflicts_with = "file")]
    pub sitemap: Vec<String>,
    /// A header to send, as 'Accept-Encoding: gzip', for responses that vary by it (repeatable)
    #[arg(long, short = 'H', value_name = "HEADER")]
    pub header: Vec<String>,
    /// Requests at once [default: 16]
    #[arg(long, value_name = "N", value_parser = values::count::<1, 256>)]
    pub concurrency: Option<usize>,
}
