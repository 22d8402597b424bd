use http::HeaderName;

use super::{headers, strings};
use crate::common::name_pattern;
use crate::http::rules::credentials::{Credential, Credentials};
use crate::http::rules::query::QueryFilter;
use crate::http::rules::request::{Traits, traits};
use crate::model::reason::Reason;

fn plain(lines: &str) -> Traits {
    traits(&headers(lines), &Credentials::default())
}

#[test]
fn an_ordinary_request_has_no_traits() {
    assert_eq!(plain("host: a\naccept: */*\ncontent-length: 0\ncache-control: max-age=5"), Traits::default());
}

#[test]
fn some_requests_are_for_the_origin_alone() {
    for (lines, reason) in [
        ("upgrade: websocket", Reason::Upgrade),
        ("upgrade: h2c, websocket", Reason::Upgrade),
        ("upgrade: websocket\nupgrade: TLS/1.2", Reason::Upgrade),
        ("range: items=10-19", Reason::Partial),
        ("range: 20-29", Reason::Partial),
        ("range: bytes=0-1,4-5", Reason::Partial),
        ("range: bytes=5-2", Reason::Partial),
        ("range: bytes=-", Reason::Partial),
        ("range: bytes=0-1\nrange: bytes=4-5", Reason::Partial),
        ("content-length: 1\nrange: items=0-9", Reason::Partial),
        ("content-length: 1", Reason::RequestBody),
        ("content-length: some", Reason::RequestBody),
        ("transfer-encoding: chunked", Reason::RequestBody),
        ("if-match: *", Reason::Precondition),
        ("if-unmodified-since: then", Reason::Precondition),
        ("x-http-method-override: DELETE", Reason::Method),
        ("x-http-method: DELETE", Reason::Method),
        ("x-method-override: DELETE", Reason::Method),
        ("x_http_method_override: DELETE", Reason::Method),
    ] {
        assert_eq!(plain(lines).bypass, Some(reason), "{lines}");
    }
}

#[test]
fn an_offer_of_another_transport_or_one_range_of_bytes_may_use_the_cache() {
    for lines in [
        "upgrade: TLS/1.2",
        "upgrade: tls/1.3, TLS/1.2",
        "upgrade: h2c",
        "upgrade: H2",
        "range: bytes=0-",
        "range: Bytes=-5",
        "range: bytes=3-3",
    ] {
        assert_eq!(plain(lines).bypass, None, "{lines}");
    }
}

#[test]
fn conditions_ranges_and_reloads_are_noticed() {
    assert!(plain("if-none-match: *").conditional && plain("if-modified-since: then").conditional);
    assert!(plain("range: bytes=0-").range);
    for lines in
        ["cache-control: No-Cache", "cache-control: max-age=00\ncache-control: x", "pragma: no-cache"]
    {
        assert!(plain(lines).reload, "{lines}");
    }
    assert!(!plain("pragma: no-cache\ncache-control: max-age=5").reload);
}

#[test]
fn an_added_credential_counts_with_dashes_or_underscores() {
    for named in ["x-who-is", "x_who_is"] {
        let added = Credentials { headers: vec![HeaderName::from_static(named)], ..Credentials::default() };
        let credential = |name| traits(&headers(&format!("{name}: a")), &added).credential;
        assert_eq!(["x-who-is", "x_who_is", "x_who-is"].map(credential), [Credential::Header; 3]);
        assert_eq!(credential("x-who-isnt"), Credential::None);
    }
}

#[test]
fn built_in_and_added_headers_are_credentials() {
    let added = Credentials { headers: vec![HeaderName::from_static("x-who")], ..Credentials::default() };
    let built_in = "authorization proxy-authorization x-api-key x-auth-token x-access-token private-token apikey api-key";
    for name in built_in.split(' ').chain(["x_auth_token", "api_key", "x-who"]) {
        assert_eq!(traits(&headers(&format!("{name}: a")), &added).credential, Credential::Header, "{name}");
    }
    assert_eq!(
        [plain("cookie: a").credential, plain("x-who: a").credential],
        [Credential::AnyCookie, Credential::None]
    );
}

#[test]
fn a_regular_expression_is_no_name_but_real_names_are() {
    for typed in [
        "SESS[a-z0-9]+",
        "S[A-Z]",
        "^sid",
        "sid$",
        "a|b",
        "(sid)",
        "wp_.*",
        ".*",
        "s.+",
        r"id\d",
        "S?SESS",
        "a{2}",
    ] {
        assert!(name_pattern::check(typed).is_err(), "{typed}");
    }
    for typed in
        ["ids[]", "filter[created-at]", "$top", ".AspNetCore.*", "next-auth.*", "__Host-sid", "SESS*", "*"]
    {
        assert!(name_pattern::check(typed).is_ok(), "{typed}");
    }
}

#[test]
fn a_named_cookie_is_found_however_it_is_written() {
    let named = Credentials { cookies: strings(&["user_id", "wp-*", "SESS.*"]), ..Credentials::default() };
    let counts = |cookie| {
        traits(&headers(&format!("cookie: {cookie}")), &named).credential == Credential::IdentityCookie
    };
    for cookie in [
        "user_id=1",
        "a=1;USER_ID =1",
        "a=1\ncookie: user_id=1\ncookie: b=1",
        "a=1, user_id=1",
        "a=1 user_id=1",
        "a=\"; user_id=1; b=\"",
        "a=caf\u{e9}; user_id=1",
        "\u{2003}user_id=1",
        "user%5Fid=1",
        "user.id=1",
        "user_id[0]=1",
        "wp-login=1",
        "SESS4f=1",
    ] {
        assert!(counts(cookie), "{cookie}");
    }
    for cookie in ["", "theme=dark; _ga=1", "a=user_id", "user_ids=1", "my_user_id=1", "wp=1", "a=caf\u{e9}"]
    {
        assert!(!counts(cookie), "{cookie}");
    }
}

#[test]
fn dropped_parameters_cannot_hide_another() {
    let filter = QueryFilter::Except(strings(&["utm_*", "ref"]));
    for pair in ["utm_source=a", "utm_", "ref", "ref=a=b", "%72ef=a", "ref=a;utm_x=b"] {
        assert!(!filter.keeps(pair), "{pair}");
    }
    for pair in ["id=ref", "refs=a", "REF=a", "utm=a", "ref=a;id=2", "ref%3Da=b"] {
        assert!(filter.keeps(pair), "{pair}");
    }
}

#[test]
fn picked_parameters_are_kept_however_they_are_written() {
    let filter = QueryFilter::Only(strings(&["id", "f_*"]));
    for pair in ["id=1", "id", "%69d=1", "ID=1", "id[]=1", "id%5B0%5D=1", "x=1;id=2", "f_size=9"] {
        assert!(filter.keeps(pair), "{pair}");
    }
    for pair in ["", "x=id", "ids=1", "f=1"] {
        assert!(!filter.keeps(pair), "{pair}");
    }
    assert!(QueryFilter::All.keeps("x=1"));
}

#[test]
fn no_rule_speaks_of_a_routine_header() {
    use crate::common::{header_names, hop_by_hop};
    use crate::http::rules::forwarded;

    let names = "accept accept-encoding accept-language dnt host referer upgrade-insecure-requests user-agent priority \
                 sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user";
    for name in names.split(' ').map(http::HeaderName::from_static) {
        assert!(header_names::is_routine(&name), "{name}");
        assert!(!Credentials::default().counts_header(name.as_ref()), "{name}");
        assert!(!hop_by_hop::is_always(&name) && !forwarded::may_be_keyed(&name), "{name}");

        let named = Credentials { headers: vec![name.clone()], ..Credentials::default() };
        let request = [(name, "x".parse().unwrap())].into_iter().collect();
        assert_eq!(traits(&request, &named).credential, Credential::Header);
    }
}
