//! A response that states no lifetime goes only to requests that could not have got another.

use std::sync::Arc;

use http::HeaderName;
use tower_stampede::{Outcome, Reason};

use crate::message::{reply, request, texts};
use crate::support::{Call, Store, on_both_stores, secs};

on_both_stores!(
    a_header_that_nobody_named_keeps_callers_apart,
    a_request_that_lacked_the_header_fills_for_nobody_who_has_it,
    only_what_could_choose_a_page_makes_a_variant,
    ordinary_browsers_share_one_entry,
    a_marked_response_goes_by_its_vary_alone,
    a_header_that_is_new_each_time_is_named_and_can_be_lifted,
    a_header_that_names_a_user_is_a_credential_unless_it_is_in_the_key,
    an_extension_that_names_a_user_is_a_credential,
    a_form_is_not_shared_behind_a_layer_that_may_set_a_cookie,
    a_ttl_of_zero_shares_nothing_unmarked,
);

const X_VISIT: HeaderName = HeaderName::from_static("x-visit");

fn echo(call: &Call) -> crate::support::Reply {
    reply(200, "", call.header("x-who"))
}

async fn a_header_that_nobody_named_keeps_callers_apart(store: Store) {
    let site = store.site(echo).await;
    let callers = ["x-who: ann", "x-who: bob", "", "x-who: ann"];
    assert_eq!(texts(&site.herd(callers).await), ["ann", "bob", "", "ann"]);
    for (lines, page) in callers.into_iter().zip(["ann", "bob", "", "ann"]) {
        assert_eq!(site.get(lines).await.page(), page);
    }
    assert_eq!(site.calls(), 3);
}

async fn a_request_that_lacked_the_header_fills_for_nobody_who_has_it(store: Store) {
    let site = store.site(echo).await;
    assert_eq!(texts(&site.herd(["", "x-who: ann", ""]).await), ["", "ann", ""]);
    for _ in 0..3 {
        for (lines, page) in [("", ""), ("x-who: ann", "ann"), ("x-who: bob", "bob")] {
            assert_eq!(site.get(lines).await.page(), page);
        }
    }
    assert!(site.calls() <= 4, "{} calls", site.calls());
}

async fn only_what_could_choose_a_page_makes_a_variant(store: Store) {
    let site = store
        .site(|call: &Call| call.versioned(&format!("content-type: {}", call.head.uri.query().unwrap())))
        .await;
    let cases = [
        ("text/html", "accept: text/html,image/avif", "accept: Text/HTML, */*;q=0.8", true),
        ("text/html", "accept: */*", "", true),
        ("text/html", "accept: text/html", "accept: application/json", false),
        ("text/html", "accept: text/html", "", false),
        ("text/html", "accept: a/b;version=1", "accept: a/b;version=2", false),
        ("text/html", "accept: a/b;q=0.1, c/d", "accept: a/b;q=0.1, e/f", false),
        ("text/html", "accept-language: de-DE,de;q=0.9", "accept-language: de-de,en;q=0.5", true),
        ("text/html", "accept-language: de", "accept-language: fr", false),
        ("application/json", "", "accept-language: fr", false),
        ("image/png", "accept-language: de", "accept-language: fr", true),
        (
            "image/png",
            "accept: image/avif\naccept-language: de",
            "accept: image/avif\naccept-language: fr",
            true,
        ),
        ("text/html", "origin: https://a.test", "origin: https://b.test", true),
        ("text/html", "", "origin: https://b.test", false),
        ("text/html", "x-a: 1\nx-b: 2", "x-b: 2\nx-a: 1", true),
        ("text/html", "x-a: 1", "x-a: 1\nx-currency: EUR", false),
        ("text/html", "stampede-except-x-b: 1", "stampede-except-x-b: 1\nx-b: 1", false),
    ];
    for (number, (media_type, first, second, is_shared)) in cases.into_iter().enumerate() {
        let line = format!("GET /{number}?{media_type}");
        let (stored, got) = (site.send(&line, first).await, site.send(&line, second).await);
        assert_eq!(stored.page() == got.page(), is_shared, "{media_type}: {first:?} and {second:?}");
    }
}

async fn ordinary_browsers_share_one_entry(store: Store) {
    let names = "user-agent referer sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform sec-fetch-site sec-fetch-user dnt sec-gpc \
        priority upgrade-insecure-requests cache-control accept-encoding via x-forwarded-for x-real-ip cf-ray \
        cf-connecting-ip cdn-loop x-amz-cf-id x-amzn-trace-id x-request-id x-request-start traceparent x-b3-spanid \
        postman-token fly-tracestate fastly-temp-xff x-nf-client-connection-ip x-appengine-user-ip";
    let browser = |number: usize| {
        let own: String = names.split(' ').skip(number).map(|name| format!("{name}: {number}\n")).collect();
        format!(
            "{own}accept: text/html\naccept-language: en\ncookie: _ga=GA1.{number}; _ga_A1=GS2.{number}; _fbp={number}"
        )
    };
    let site = store.site(|call: &Call| call.versioned("")).await;
    assert_eq!(texts(&site.herd((0..6).map(browser)).await), ["v1"; 6]);
    assert_eq!(site.get(&browser(6)).await.outcome(), Outcome::Hit);
    let balanced = format!("{}; AWSALB=a; ARRAffinity=b; _hjSession_1=c; sbjs_session=d", browser(7));
    assert_eq!(site.get(&balanced).await.outcome(), Outcome::Hit);
    assert_eq!(site.fleet.origin.called(1).await.header("cookie"), "_ga=GA1.0; _ga_A1=GS2.0; _fbp=0");
    assert_eq!(site.get("cookie: _ga=1; id=7").await.why(), Some(Reason::Credentials));
}

async fn a_marked_response_goes_by_its_vary_alone(store: Store) {
    for terms in ["cache-control: max-age=60", "cache-control: public"] {
        let site = store.site(move |call: &Call| call.versioned(terms)).await;
        assert_eq!(texts(&site.herd(["x-who: ann", "accept-language: fr", ""]).await), ["v1"; 3], "{terms}");
    }
}

async fn a_header_that_is_new_each_time_is_named_and_can_be_lifted(store: Store) {
    let site = store.site(|call: &Call| call.versioned("")).await;
    site.get("accept: text/html").await;
    for visit in 0..9 {
        let answer = site.get(&format!("accept: text/html\nx-visit: {visit}")).await;
        assert!(answer.header("cache-status").contains("x-visit"), "{answer:?}");
    }
    let costliest = &site.fleet.caches.last().unwrap().costliest_paths()[0];
    assert_eq!((costliest.reason, costliest.culprits[0].as_str()), ("vary-miss", "x-visit"));

    let site = store.site_with(|layer| layer.ignore_vary(X_VISIT), |call: &Call| call.versioned("")).await;
    let visits = (0..4).map(|visit| format!("accept: text/html\nx-visit: {visit}"));
    assert_eq!(texts(&site.herd(visits).await), ["v1"; 4]);
}

async fn a_header_that_names_a_user_is_a_credential_unless_it_is_in_the_key(store: Store) {
    let script = |call: &Call| reply(200, "cache-control: max-age=60", call.header("x-remote-user"));
    let callers = ["x-remote-user: ann", "", "x-remote-user: bob", "x-remote-user: ann"];
    let by_user = [HeaderName::from_static("x-remote-user")];
    for (names, calls) in [(&[][..], 4), (&by_user[..], 3)] {
        let site = store.site_with(|layer| layer.partition_headers(names.to_vec()), script).await;
        for (lines, page) in callers.into_iter().zip(["ann", "", "bob", "ann"]) {
            assert_eq!(site.get(lines).await.page(), page);
        }
        assert_eq!(site.calls(), calls);
    }

    // A partition that a whole group of users shares does not put their names in the key.
    let is_signed_in =
        |request: &http::request::Parts| request.headers.get("x-remote-user").map(|_| "member");
    let site = store.site_with(|layer| layer.partition_by(is_signed_in), script).await;
    assert_eq!([site.get(callers[0]).await.page(), site.get(callers[2]).await.page()], ["ann", "bob"]);
}

#[derive(Clone)]
struct CurrentUser(&'static str);

#[derive(Clone)]
struct UserStore;

async fn an_extension_that_names_a_user_is_a_credential(store: Store) {
    let script = |call: &Call| {
        let user = call.head.extensions.get().map_or("guest", |CurrentUser(name)| name);
        reply(200, "cache-control: max-age=60", user)
    };
    let site = store.site(script).await;
    for user in ["ann", "guest", "bob", "guest"] {
        let request = request("GET /", "").extension(Arc::new(UserStore));
        let request = if user == "guest" { request } else { request.extension(CurrentUser(user)) };
        assert_eq!(site.fleet.send(0, request).await.page(), user);
        site.settle().await;
    }
    assert_eq!(site.calls(), 3);
    let culprits = &site.fleet.caches[0].costliest_paths()[0].culprits;
    assert_eq!(culprits, &["extension:http::unmarked::CurrentUser"]);
}

/// Only the name of the real crate's type matters.
mod tower_cookies {
    #[derive(Clone)]
    pub struct Cookies;
}

async fn a_form_is_not_shared_behind_a_layer_that_may_set_a_cookie(store: Store) {
    const FORM: &str = r#"<input TYPE="hidden" value="k3f">"#;
    for (has_jar, headers, page, calls) in [
        (true, "", FORM, 4),
        (true, "", "<p>Hello", 1),
        (true, "cache-control: max-age=60", FORM, 1),
        (false, "", FORM, 1),
    ] {
        let site = store.site(move |_: &Call| reply(200, headers, page)).await;
        for _ in 0..4 {
            let request = request("GET /", "");
            let request = if has_jar { request.extension(tower_cookies::Cookies) } else { request };
            assert_eq!(site.fleet.send(0, request).await.page(), page);
            site.settle().await;
        }
        assert_eq!(site.calls(), calls, "{has_jar} {headers} {page}");
    }
}

async fn a_ttl_of_zero_shares_nothing_unmarked(store: Store) {
    for status in [200, 301, 404, 500] {
        let site = store
            .site_with(|layer| layer.ttl(secs(0)), move |call: &Call| call.versioned("").status(status))
            .await;
        let answers = site.herd([""; 2]).await;
        assert_eq!(texts(&answers), ["v1", "v2"], "{status}");
        assert_eq!(site.get("").await.page(), "v3", "{status}");
    }
    let script = |call: &Call| call.versioned("").status(404);
    let site = store.site_with(|layer| layer.negative_ttl(secs(30)).ttl(secs(0)), script).await;
    assert_eq!([site.get("").await.page(), site.get("").await.page()], ["v1"; 2]);
}
