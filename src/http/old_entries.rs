//! Who may have an entry whose provenance does not say where its lifetime came from.
//!
//! Such an entry was shared whatever its request's headers were, and at most their names are known. It serves ordinary
//! requests, unless an unknown header on either side could mean another page.

use http::HeaderName;
use http::request::Parts;

use super::nesting::Nesting;
use super::policy::Policy;
use super::rules::provenance::{self, Allowance};
use super::rules::roles::{self, Role};
use super::rules::terms::{self, Audience};
use super::rules::{forwarded, unmarked};
use crate::model::entry::Entry;
use crate::model::response::StoredResponse;

/// Whether nothing in the request that filled it could have made it that caller's own.
pub(super) fn is_sound(entry: &Entry<StoredResponse>, policy: &Policy, request: &Parts) -> bool {
    let sent: Vec<_> = provenance::allowances(&entry.meta.provenance)
        .filter_map(
            |it| if let Allowance::Header(name) = it { HeaderName::from_bytes(name).ok() } else { None },
        )
        .collect();
    let is_renamed = |name: &HeaderName| request.headers.contains_key(name) && !sent.contains(name);
    let has_other_partition = !sent.is_empty() && policy.credentials.keyed_headers.iter().any(is_renamed);
    let may_have_chosen = |name: &HeaderName| {
        roles::of(name.as_ref(), &request.method) == Role::Unknown
            && !entry.meta.vary().contains(name)
            && !Nesting::lifted(policy, request).covers(name.as_ref())
            && !Nesting::is_keyed(name, policy, request)
    };
    let was_forwarded = sent.iter().any(|name| forwarded::is_always_keyed(name.as_ref()));
    let may_be_personal = sent.iter().any(may_have_chosen) && is_unmarked(entry, policy);
    !(has_other_partition || was_forwarded || may_be_personal)
}

/// Whether nothing in this request could ask for another page.
pub(super) fn fits(entry: &Entry<StoredResponse>, policy: &Policy, request: &Parts) -> bool {
    let vary = entry.meta.variant.as_ref().map_or(&[][..], |variant| &variant.vary);
    let may_choose = |(name, role)| {
        role == Role::Unknown
            && !Nesting::is_keyed(name, policy, request)
            && request.headers.get_all(name).iter().any(|value| !value.is_empty())
    };
    entry.meta.warmed
        || !unmarked::unaccounted(vary, request, &entry.content.headers, Nesting::lifted(policy, request))
            .any(may_choose)
        || !is_unmarked(entry, policy)
}

fn is_unmarked(Entry { meta, content, .. }: &Entry<StoredResponse>, policy: &Policy) -> bool {
    let at = meta.life.received_at.to_system_time();
    let terms = terms::read_as(
        Audience::OneUser,
        &policy.responses,
        content.status,
        &content.headers.to_map(),
        at,
        at,
    );
    !meta.public && !terms.is_ok_and(|terms| terms.lifetime.is_some())
}

#[cfg(test)]
mod tests {
    use http::Request;
    use http::header::CACHE_CONTROL;

    use crate::http::request::{Profile, may_use};
    use crate::model::headers::PackedHeaders;
    use crate::model::provenance::Provenance;
    use crate::model::tests::plain;

    #[test]
    fn it_serves_ordinary_requests_unless_an_unknown_header_may_have_chosen_it() {
        let browser = &[("accept", "text/html"), ("accept-language", "de"), ("user-agent", "Firefox")][..];
        for (provenance, lifetime, headers, is_used) in [
            ("", None, browser, true),
            ("haccept\nhaccept-language\nhhost\nhx-forwarded-port\n", None, browser, true),
            ("hhost\n", None, &[("x-who", "ann")], false),
            ("hx-who\n", None, browser, false),
            ("hx-who\n", Some("max-age=60"), &[("x-who", "bob")], true),
            ("hx-remote-user\n", Some("max-age=60"), browser, false),
            ("hx-forwarded-user\n", Some("max-age=60"), browser, false),
        ] {
            let mut entry = plain();
            entry.meta.provenance = Provenance::of(provenance.as_bytes());
            entry.meta.public = false;
            entry.meta.warmed = false;
            let stored = lifetime.iter().map(|it| (CACHE_CONTROL, it.parse().unwrap())).collect();
            entry.content.headers = PackedHeaders::of(&stored);
            let request =
                headers.iter().fold(Request::get("/"), |it, (name, value)| it.header(*name, *value));
            let request = request.body(()).unwrap().into_parts().0;
            let guest = Profile {
                credentials: false,
                signed: false,
                per_user: false,
                conditional: false,
                range: false,
            };
            assert_eq!(
                may_use(&entry, &Default::default(), &request, guest),
                is_used,
                "{provenance:?} {headers:?}"
            );
        }
    }
}
