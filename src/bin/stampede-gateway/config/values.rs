//! Parsers for the values of settings. Each error quotes the value, unless it may hold a secret.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use http::HeaderName;
use http::uri::PathAndQuery;
use ipnet::IpNet;
use tower_stampede::internal::grpc;
use tower_stampede::internal::limits::{LARGEST_RECORD, LONGEST_WAIT};
use tower_stampede::internal::name_pattern::{self, Mistake};
use tower_stampede::{Cache, CacheBuilder, LifetimeHeader, WritePurge};
use url::Url;

use super::written;
use crate::upstream::Address;
use crate::upstream::claims::is_address;

/// Far enough from the end of `Instant` that no deadline overflows.
const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// Text that `Debug` does not show.
#[derive(Clone)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// A duration with no end, or the duration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit(pub Option<Duration>);

/// What a write purges, if anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OnWrite(pub Option<WritePurge>);

pub fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{text:?} may mean minutes or months; write m for minutes, or d for days"));
    }
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(format!("{text:?} is over ten years")),
        Err(_) => Err(format!("{text:?} is not a duration such as 250ms, 30s or 5m")),
    }
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    let duration = duration(text)?;
    if duration < Duration::from_millis(1) { Err(format!("{text:?} is under 1ms")) } else { Ok(duration) }
}

pub fn wait(text: &str) -> Result<Duration, String> {
    timeout(text).and_then(|_| pause(text))
}

/// The layer would lower a longer one without a word.
pub fn pause(text: &str) -> Result<Duration, String> {
    let pause = duration(text)?;
    if pause > LONGEST_WAIT { Err(format!("{text:?} is over a day")) } else { Ok(pause) }
}

pub fn limit(text: &str) -> Result<Limit, String> {
    if text.trim().eq_ignore_ascii_case("never") {
        Ok(Limit(None))
    } else {
        timeout(text).map(Some).map(Limit)
    }
}

/// Elsewhere 0 turns a setting off. Here it would turn the cache off, so it is refused.
pub fn cap(text: &str) -> Result<Limit, String> {
    if duration(text) == Ok(Duration::ZERO) {
        return Err(format!("{text:?} would keep nothing; write never for no limit, or use --bypass"));
    }
    limit(text)
}

/// An empty name usually comes from a variable that was never set, and would put every release in one.
pub fn release(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() || name.contains(char::is_control) {
        return Err(format!("{text:?} is not a name such as 1.4.2 or a commit"));
    }
    Ok(name.into())
}

pub fn size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|size| size.as_u64() <= 1 << 40);
    size.and_then(|size| size.as_u64().try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a size such as 512KiB or 8MiB, up to 1TiB"))
}

/// The layer would lower a larger one without a word.
pub fn body_size(text: &str) -> Result<usize, String> {
    let size = size(text)?;
    if size > LARGEST_RECORD {
        Err(format!("{text:?} is over {}", written::size(LARGEST_RECORD as u64)))
    } else {
        Ok(size)
    }
}

/// Each slice costs a request, so a size without its unit would be a stampede.
pub fn slice_size(text: &str) -> Result<usize, String> {
    let size = body_size(text)?;
    if (1..1000).contains(&size) {
        Err(format!("{text:?} is under 1kB; did you mean a unit, as in 1MiB?"))
    } else {
        Ok(size)
    }
}

pub fn count<const LEAST: usize, const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (LEAST..=MOST).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a whole number from {LEAST} to {MOST}"))
}

pub fn number<const MOST: u8>(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| (0.0..=f64::from(MOST)).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a number from 0 to {MOST}"))
}

pub fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(|percent| number::<100>(percent).ok());
    let share = percent.map(|percent| percent / 100.0).or_else(|| number::<1>(text).ok());
    share.ok_or_else(|| format!("{text:?} is not a share from 0 to 1, or from 0% to 100%"))
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is not true or false")),
    }
}

pub fn choice<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(&text.trim().replace('_', "-"), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

/// Of a cookie or a query parameter. A mistyped one would match nothing, and so share too much.
pub fn name(text: &str) -> Result<String, String> {
    let name = text.trim();
    name_pattern::check(name).map(|()| name.into()).map_err(|mistake| match mistake {
        Mistake::Empty => "a name is empty".into(),
        Mistake::NotOneName => {
            format!("{text:?} is not one name, such as session, or a prefix, such as utm_*")
        }
        Mistake::RegularExpression => {
            format!("{text:?} is a regular expression; write one name, or a prefix such as SESS*")
        }
    })
}

pub fn header_name(text: &str) -> Result<HeaderName, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a header name"))
}

/// The gateway adds a client's address behind the cache, so it shares no response that varies by one.
pub fn vary_name(text: &str) -> Result<HeaderName, String> {
    match header_name(text)? {
        name if name == "*" || is_address(&name) => {
            Err(format!("{text:?} cannot be ignored; strip Vary in a route instead"))
        }
        name => Ok(name),
    }
}

pub fn lifetime_header(text: &str) -> Result<LifetimeHeader, String> {
    match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
        "surrogate-control" => Ok(LifetimeHeader::SurrogateControl),
        "x-accel-expires" => Ok(LifetimeHeader::XAccelExpires),
        _ => Err(format!("{text:?} is not Surrogate-Control or X-Accel-Expires")),
    }
}

pub fn coding(text: &str) -> Result<String, String> {
    name_pattern::coding(text.trim())
        .ok_or_else(|| format!("{text:?} is not one content coding, such as gzip or br"))
}

pub fn on_write(text: &str) -> Result<OnWrite, String> {
    match text.trim().to_lowercase().as_str() {
        "url" => Ok(OnWrite(Some(WritePurge::Url))),
        "soft" => Ok(OnWrite(Some(WritePurge::SoftPath))),
        _ => match switch(text) {
            Ok(purges) => Ok(OnWrite(purges.then_some(WritePurge::Path))),
            Err(_) => Err(format!("{text:?} is not true, false, url or soft")),
        },
    }
}

pub fn probe_path(text: &str) -> Result<PathAndQuery, String> {
    let path = text.trim().parse().ok().filter(|_| text.trim().starts_with('/'));
    path.ok_or_else(|| format!("{text:?} is not a path such as /healthz"))
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let bare = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let found = bare.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("{text:?} is not an address such as 127.0.0.1:8080 or 0.0.0.0:80"))
}

pub fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| format!("{text:?} is not an address or a range such as 10.0.0.0/8"))
}

pub fn upstream(text: &str) -> Result<Address, String> {
    if let Some((scheme, path)) = text.trim().split_once(':')
        && scheme.eq_ignore_ascii_case("unix")
    {
        return Address::socket(path);
    }
    if text.starts_with("http://unix:/") {
        return Err("a socket is written as unix:/run/app.sock, with no http://".into());
    }
    if text.contains('@') {
        return Err("the URL cannot hold a user or a password".into());
    }
    let wrong = || format!("{text:?} is not a URL such as http://127.0.0.1:3000");
    let url =
        Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(wrong)?;
    if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
        return Err(format!("{text:?} has more than a host and port; request targets are forwarded as sent"));
    }
    url.as_str().parse().map(Address::Url).map_err(|_| wrong())
}

/// The library knows the rules for its own settings. Outside a runtime, building connects nothing.
fn accepted<T>(builder: CacheBuilder, value: T) -> Result<T, String> {
    builder.build().map(|_| value).map_err(|error| error.to_string())
}

pub fn lease(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|lease| accepted(Cache::builder().lease(lease), lease))
}

pub fn trust(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|window| accepted(Cache::builder().trust_without_redis(window), window))
}

pub fn replica_lag(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|lag| accepted(Cache::builder().replica_lag(lag), lag))
}

pub fn redis_timeout(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|limit| accepted(Cache::builder().redis_timeout(limit), limit))
}

pub fn redis(text: &str) -> Result<Secret, String> {
    accepted(Cache::builder().redis(text.trim()), Secret(text.trim().into()))
}

pub fn namespace(text: &str) -> Result<String, String> {
    accepted(Cache::builder().namespace(text), text.into())
}

pub fn token(text: &str) -> Result<Secret, String> {
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("a token is one word of printable ASCII".into());
    }
    Ok(Secret(token.into()))
}

pub fn grpc_method(text: &str) -> Result<String, String> {
    grpc::method_path(text).ok_or_else(|| format!("{text:?} is not a method such as /pkg.Service/Method"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, millis) in
            [("0", 0), ("250ms", 250), (" 5 m ", 300_000), ("1H30S", 3_630_000), ("1.5s", 1500)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_value_is_written_as_it_was_read() {
        for text in ["250ms", "1500ms", "60s", "86401s", "1d"] {
            assert_eq!(written::duration(duration(text).unwrap()), text);
        }
        for text in ["1025B", "1536KiB", "64MiB", "2GiB"] {
            assert_eq!(written::size(size(text).unwrap() as u64), text);
        }
    }

    #[test]
    fn ambiguous_and_endless_durations_are_refused() {
        for text in ["60", "5M", "", "-1s", "11years", "99999999999999999999s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in
            [("0", 0), ("1MiB", 1 << 20), (" 1 mib", 1 << 20), ("1.5KiB", 1536), ("2kB", 2000)]
        {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        assert!(size("1,5MiB").is_err() && size("-1").is_err() && size("9EiB").is_err());
    }
}
