//! Headers in which an app addresses its own proxy, and no other cache.

use std::time::{Duration, SystemTime};

use http::header::{HeaderMap, HeaderName};

use super::cache_control::{self, Directives};
use super::syntax;
use crate::common::lists;

/// A header that [`CacheLayer::lifetime_header`](crate::CacheLayer::lifetime_header) takes lifetimes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LifetimeHeader {
    /// `Surrogate-Control`: `max-age`, `stale-while-revalidate` and `stale-if-error`.
    SurrogateControl,
    /// nginx's `X-Accel-Expires`: seconds, or `@` and a Unix time.
    XAccelExpires,
}

impl LifetimeHeader {
    pub(crate) const fn name(self) -> HeaderName {
        HeaderName::from_static(match self {
            Self::SurrogateControl => "surrogate-control",
            Self::XAccelExpires => "x-accel-expires",
        })
    }

    /// `None` unless the header states a lifetime.
    pub(super) fn read(self, headers: &HeaderMap, now: SystemTime) -> Option<Directives> {
        let directives = match self {
            Self::SurrogateControl => surrogate_control(headers),
            Self::XAccelExpires => {
                Directives { max_age: accel_expires(headers, now), ..Directives::default() }
            }
        };
        directives.max_age.is_some().then_some(directives)
    }
}

/// How an app tells Varnish and Fastly, or nginx, to store nothing. It holds under every setting.
pub(super) fn refuses(headers: &HeaderMap) -> bool {
    Directives::read(headers, LifetimeHeader::SurrogateControl.name()).no_store
        || lists::list(headers, LifetimeHeader::XAccelExpires.name())
            .any(|seconds| syntax::number(seconds) == Some(0))
}

/// A member with `;name` is for one other device. In `max-age=60+30`, the second time is for when the app fails.
fn surrogate_control(headers: &HeaderMap) -> Directives {
    let mut found = Directives::default();
    for member in
        lists::list(headers, LifetimeHeader::SurrogateControl.name()).filter(|member| !member.contains(&b';'))
    {
        let (name, argument) = syntax::cut(member, b'=');
        let (time, extension) = syntax::cut(syntax::unquoted(argument.unwrap_or_default()), b'+');
        let slot = match name.to_ascii_lowercase().as_slice() {
            b"max-age" => &mut found.max_age,
            b"stale-while-revalidate" => &mut found.stale_while_revalidate,
            b"stale-if-error" => &mut found.stale_if_error,
            _ => continue,
        };
        *slot = slot.or(cache_control::seconds(time));
        found.stale_if_error = found.stale_if_error.or(extension.and_then(cache_control::seconds));
    }
    found
}

fn accel_expires(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = syntax::single(headers, LifetimeHeader::XAccelExpires.name())?;
    let Some(moment) = value.strip_prefix(b"@") else { return cache_control::seconds(value) };
    let elapsed = now.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(Duration::from_secs(syntax::number(moment)?).saturating_sub(elapsed).min(cache_control::FOREVER))
}
