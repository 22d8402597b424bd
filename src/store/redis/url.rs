//! Reads a Redis URL.
//!
//! No message here quotes the URL, because a mistyped password can land in any part of it.

use percent_encoding::percent_decode_str;
use url::Url;

use super::Certificates;
use super::config::{Config, Sentinels, Server, Servers};
use super::login::Login;
use crate::error::BuildError;

const ESCAPE_HINT: &str = "write / ? # and @ in a password as %2F %3F %23 and %40";

#[derive(Clone, Copy, PartialEq)]
enum Deployment {
    Single,
    Cluster,
    Sentinel,
    Socket,
}

#[derive(Default)]
struct Query {
    database: Option<String>,
    nodes: Vec<Server>,
    service_name: Option<String>,
    sentinel_username: Option<String>,
    sentinel_password: Option<String>,
}

fn refusal(why: impl std::fmt::Display) -> BuildError {
    BuildError(format!("the Redis URL {why}"))
}

pub(crate) fn parse(text: &str, certificates: &Certificates) -> Result<Config, BuildError> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let (uses_tls, deployment) = scheme(text)?;
    let text = if deployment == Deployment::Socket { with_stand_in_host(text)? } else { text.to_owned() };
    let url = Url::parse(&text).map_err(|error| refusal(format!("is not valid: {error}; {ESCAPE_HINT}")))?;
    if url.fragment().is_some() || url.path().contains('@') {
        return Err(refusal(format!("has a # or a misplaced @; {ESCAPE_HINT}")));
    }
    let first = server(&url, deployment).ok_or_else(|| refusal("has no host, or has port 0"))?;
    let login = login(&url)?;
    let path = if deployment == Deployment::Socket { "" } else { url.path().trim_matches('/') };
    let in_path = database(path, deployment)?;
    #[cfg(not(feature = "tls"))]
    if uses_tls {
        return Err(refusal("asks for TLS, which needs the feature `tls` of tower-stampede"));
    }
    if let Some(given) = certificates.given().filter(|_| !uses_tls) {
        return Err(refusal(format!("must begin with rediss, for TLS, when {given} is given")));
    }
    let query = query(&url, deployment)?;
    Ok(Config {
        login,
        #[cfg(feature = "tls")]
        tls: uses_tls.then(|| super::tls::connector(certificates)).transpose()?,
        database: query.database.as_ref().map_or(Ok(in_path), |number| database(number, deployment))?,
        servers: servers(&url, first, query, deployment)?,
    })
}

/// A URL may have a password only if it has a host.
fn with_stand_in_host(text: &str) -> Result<String, BuildError> {
    let rest = text.split_once("://").map(|(_, rest)| rest).unwrap_or_default();
    match rest.split_once('/') {
        Some((login, path)) if (login.is_empty() || login.ends_with('@')) && !path.is_empty() => {
            Ok(format!("redis://{login}socket/{path}"))
        }
        _ => Err(refusal(format!(
            "needs the socket's full path, as in redis+unix:///run/redis.sock; {ESCAPE_HINT}"
        ))),
    }
}

fn scheme(text: &str) -> Result<(bool, Deployment), BuildError> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).unwrap_or_default();
    let (protocol, deployment) = match scheme.split_once('-') {
        Some((protocol, "cluster")) => (protocol, Deployment::Cluster),
        Some((protocol, "sentinel")) => (protocol, Deployment::Sentinel),
        _ => (scheme.as_str(), Deployment::Single),
    };
    match protocol {
        "redis" | "valkey" => Ok((false, deployment)),
        "redis+unix" | "valkey+unix" if deployment == Deployment::Single => Ok((false, Deployment::Socket)),
        "rediss" | "valkeys" => Ok((true, deployment)),
        _ => Err(refusal(
            "has an unknown scheme: it must begin with redis://, redis-cluster:// or redis-sentinel:// \
             (rediss in place of redis for TLS), or with redis+unix://",
        )),
    }
}

fn server(url: &Url, deployment: Deployment) -> Option<Server> {
    let host = url.host_str()?.trim_matches(['[', ']']);
    let port = url.port().unwrap_or(if deployment == Deployment::Sentinel { 26379 } else { 6379 });
    (!host.is_empty() && port != 0).then(|| Server::Tcp { host: host.into(), port })
}

fn login(url: &Url) -> Result<Option<Login>, BuildError> {
    let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
        Ok(text) => Ok((!text.is_empty()).then(|| text.into_owned())),
        Err(_) => Err(refusal("has a user name or password that is not UTF-8; write % as %25")),
    };
    match (decode(url.username())?, decode(url.password().unwrap_or_default())?) {
        // Some clients take the lone word for a password. Guessing could put it in a log as a user name.
        (Some(_), None) => Err(refusal("has a user without a password: write USER:PASSWORD@ or :PASSWORD@")),
        (user, password) => Ok(password.map(|password| Login { user, password })),
    }
}

fn database(number: &str, deployment: Deployment) -> Result<Option<u8>, BuildError> {
    match number {
        "" | "0" => Ok(None),
        _ if deployment == Deployment::Cluster => Err(refusal("names a database, but a cluster has only 0")),
        _ if deployment == Deployment::Socket => {
            number.parse().map(Some).map_err(|_| refusal("has a db that is not a database from 0 to 255"))
        }
        _ => number.parse().map(Some).map_err(|_| refusal("has a path that is not a database from 0 to 255")),
    }
}

fn query(url: &Url, deployment: Deployment) -> Result<Query, BuildError> {
    let mut query = Query::default();
    // Only a form takes a plus for a space. In a password it is a plus.
    let pairs = url.query().unwrap_or_default().replace('+', "%2B");
    for (name, value) in url::form_urlencoded::parse(pairs.as_bytes()) {
        match (name.to_ascii_lowercase().as_str(), deployment) {
            ("node", Deployment::Cluster | Deployment::Sentinel) => {
                let node = Url::parse(&format!("redis://{}", value.trim())).ok();
                let node = node.and_then(|node| server(&node, deployment));
                query.nodes.push(node.ok_or_else(|| refusal("has a node that is not HOST:PORT"))?);
            }
            ("db", Deployment::Socket) => query.database = Some(value.into_owned()),
            ("sentinelservicename", Deployment::Sentinel) => query.service_name = Some(value.into_owned()),
            ("sentinelusername", Deployment::Sentinel) => query.sentinel_username = Some(value.into_owned()),
            ("sentinelpassword", Deployment::Sentinel) => query.sentinel_password = Some(value.into_owned()),
            _ => {
                return Err(refusal(
                    "has an unknown parameter: redis+unix:// takes db, redis-cluster:// takes node, and \
                     redis-sentinel:// takes node, sentinelServiceName, sentinelUsername and sentinelPassword",
                ));
            }
        }
    }
    Ok(query)
}

fn servers(url: &Url, first: Server, query: Query, deployment: Deployment) -> Result<Servers, BuildError> {
    let servers = [vec![first.clone()], query.nodes].concat();
    Ok(match deployment {
        Deployment::Single => Servers::One(first),
        Deployment::Socket => socket(url)?,
        Deployment::Cluster => Servers::Cluster(servers),
        Deployment::Sentinel => Servers::Sentinels(Sentinels {
            servers,
            service: query
                .service_name
                .filter(|name| !name.is_empty())
                .ok_or_else(|| refusal("needs ?sentinelServiceName=NAME, the name of the primary"))?,
            login: match (query.sentinel_username, query.sentinel_password) {
                (Some(_), None) => return Err(refusal("has a sentinelUsername without a sentinelPassword")),
                (user, password) => password.map(|password| Login { user, password }),
            },
        }),
    })
}

#[cfg(unix)]
fn socket(url: &Url) -> Result<Servers, BuildError> {
    let path = percent_decode_str(url.path()).decode_utf8();
    Ok(Servers::One(Server::Socket(path.map_err(|_| refusal("has a path that is not UTF-8"))?.into())))
}

#[cfg(not(unix))]
fn socket(_: &Url) -> Result<Servers, BuildError> {
    Err(refusal("names a Unix socket, which this system lacks"))
}
