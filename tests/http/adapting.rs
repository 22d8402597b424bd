//! The settings that fit the layer to an app that cannot be changed.

use http::header::{CACHE_CONTROL, SET_COOKIE, USER_AGENT};
use http::{HeaderName, Request};
use tokio::time::advance;
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, LifetimeHeader, Outcome, Strategy, WarmOutcome, warm};

use crate::support::{Answer, Fleet, Origin, Reply, Store, get, secs, send};

async fn fleet(origin: Origin, policy: impl Fn(CacheLayer) -> CacheLayer) -> Fleet {
    Fleet::new(Store::Memory, origin, policy).await
}

fn echoing(name: &'static str) -> Origin {
    Origin::new(move |call| Reply::ok(call.header(name).to_owned()))
}

fn sending(lines: &'static [(&'static str, &'static str)]) -> Origin {
    Origin::new(move |call| {
        lines.iter().fold(Reply::version(call), |reply, (name, value)| reply.header(name, value))
    })
}

impl Fleet {
    async fn with_cookies(&self, line: &str) -> Answer {
        self.send(0, get("/").header("cookie", line)).await
    }
}

#[tokio::test]
async fn the_app_gets_only_the_cookies_that_stay() {
    let policy = |layer: CacheLayer| {
        layer
            .keep_cookies(["Session", "wp-*"])
            .strip_cookies(["wp-test"])
            .partition_cookies(["currency"])
            .bypass_cookies(["editor"])
    };
    let fleet = fleet(echoing("cookie"), policy).await;
    for (sent, seen) in [
        ("_ga=1;session=a; wp-test=1; wp-x=2", "session=a; wp-x=2"),
        ("_ga=1; currency=eur", "currency=eur"),
        ("editor=1; _ga=1", "editor=1"),
        ("_ga=1", ""),
    ] {
        assert_eq!(fleet.with_cookies(sent).await.text(), seen);
    }
    assert_eq!(fleet.with_cookies("_ga=2; _fbp=x").await.outcome(), Outcome::Hit);
}

#[tokio::test]
async fn a_partition_cookie_splits_a_page_and_is_no_credential() {
    let fleet = fleet(echoing("cookie"), |layer| layer.partition_cookies(["currency", "lang"])).await;
    for line in ["currency=eur; lang=de", "currency=usd; lang=de", "CURRENCY=gbp", "a=1, currency=yen"] {
        assert_eq!(fleet.with_cookies(line).await.text(), line);
    }
    assert_eq!(fleet.with_cookies("lang=de; currency=eur").await.outcome(), Outcome::Hit);
    assert_eq!(fleet.get(0, "/").await.text(), "");
    assert_eq!(
        fleet.with_cookies("currency=eur; lang=de; session=a").await.text(),
        "currency=eur; lang=de; session=a"
    );
}

#[tokio::test]
async fn an_outer_layers_cookies_hold_inside_it() {
    let cache = Cache::in_memory();
    let origin =
        Origin::new(|call| Reply::ok(call.header("cookie").to_owned()).header("cache-control", "public"));
    let outer = CacheLayer::new(&cache).partition_cookies(["currency"]).bypass_cookies(["editor"]);
    let service = outer.layer(CacheLayer::new(&cache).layer(origin));
    for line in ["a=1", "currency=eur", "currency=usd", "editor=1", "editor=2"] {
        assert_eq!(send(service.clone(), get("/").header("cookie", line)).await.text(), line);
    }
}

#[tokio::test]
async fn spellings_of_a_query_share_an_entry() {
    let origin = Origin::new(|call| Reply::ok(call.head.uri.to_string()));
    let fleet = fleet(origin, |layer| layer.sort_query(true).strip_query_params(["utm_*"])).await;
    for (sent, seen, calls) in [
        ("/?b=2&utm_id=x&a=1", "/?a=1&b=2", 1),
        ("/?a=1&&b=2", "/?a=1&b=2", 1),
        ("/?b=2&a=9&b=1&c[y]=1&c[x]=2", "/?a=9&b=2&b=1&c[y]=1&c[x]=2", 2),
        ("/?utm_id=x", "/", 3),
        ("/?", "/", 3),
    ] {
        assert_eq!((fleet.get(0, sent).await.text().as_str(), fleet.origin.calls()), (seen, calls));
    }
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn a_routers_copy_of_the_uri_is_rewritten_too() {
    let layer = CacheLayer::new(&Cache::in_memory()).strip_query_params(["utm_*"]);
    let app = axum::Router::new()
        .nest("/a", axum::Router::new().route("/b", axum::routing::get(async || "page")).layer(layer));
    send(app.clone(), get("/a/b?utm_id=1")).await;
    assert_eq!(send(app, get("/a/b?utm_id=2")).await.outcome(), Outcome::Hit);
}

#[tokio::test]
async fn one_warm_up_covers_each_coding() {
    let origin = Origin::new(|call| {
        Reply::ok(call.header("accept-encoding").to_owned()).header("vary", "accept-encoding")
    });
    let fleet = fleet(origin, |layer| layer.encodings(["BR", "gzip"])).await;
    for outcome in [WarmOutcome::Stored, WarmOutcome::AlreadyCached] {
        assert_eq!(warm(fleet.nodes[0].clone(), [get("/").body(String::new()).unwrap()], 1).await, [outcome]);
    }
    for (offer, coding) in [
        ("gzip, deflate, br", "br, gzip"),
        ("br", "br"),
        ("*, gzip;q=0", "br"),
        ("GZIP;q=0.5, br;q=0", "gzip"),
        ("*", "br, gzip"),
        ("*, br;q=0", "gzip"),
        ("zstd", ""),
        ("gzip;q=0", ""),
    ] {
        assert_eq!(fleet.send(0, get("/").header("accept-encoding", offer)).await.text(), coding, "{offer}");
    }
    assert_eq!(fleet.origin.calls(), 4);
}

#[tokio::test]
async fn a_miss_for_a_variant_names_the_header_unless_that_is_ignored() {
    let fleet =
        fleet(sending(&[("vary", "User-Agent, Accept")]), |layer| layer.ignore_vary(USER_AGENT)).await;
    fleet.send(0, get("/").header("user-agent", "a")).await;
    assert_eq!(fleet.send(0, get("/").header("user-agent", "b")).await.outcome(), Outcome::Hit);
    let other = fleet.send(0, get("/").header("accept", "a/b")).await;
    assert_eq!(other.header("cache-status"), "stampede; fwd=vary-miss; stored; vary=\"accept\"");
}

#[tokio::test]
async fn what_a_lenient_setting_stored_is_refused_without_it() {
    type Leniency = fn(CacheLayer) -> CacheLayer;
    let cases: [(&[_], Leniency); 4] = [
        (&[("vary", "user-agent")], |layer| layer.ignore_vary(USER_AGENT)),
        (&[("set-cookie", "a=1")], |layer| layer.strip_response_header(SET_COOKIE)),
        (&[("cache-control", "private")], |layer| layer.strip_response_header(CACHE_CONTROL)),
        (&[("cache-control", "no-store"), ("x-accel-expires", "60")], |layer| {
            layer.lifetime_header(LifetimeHeader::XAccelExpires)
        }),
    ];
    for (lines, leniency) in cases {
        let (layer, origin) = (CacheLayer::new(&Cache::in_memory()), sending(lines));
        let (strict, lenient) = (layer.layer(origin.clone()), leniency(layer).layer(origin));
        assert_eq!(send(lenient.clone(), get("/")).await.header("set-cookie"), "");
        assert_eq!(send(lenient, get("/")).await.text(), "v1", "{lines:?}");
        assert_eq!(send(strict, get("/")).await.text(), "v2", "{lines:?}");
    }
}

#[tokio::test]
async fn a_page_made_for_a_cookie_is_refused_once_a_setting_deals_with_that_cookie() {
    let corrections: [fn(CacheLayer) -> CacheLayer; 4] = [
        |layer| layer.bypass_cookies(["user"]),
        |layer| layer.partition_cookies(["user"]),
        |layer| layer.strip_cookies(["user"]),
        |layer| layer.keep_cookies(["theme"]),
    ];
    for (index, correct) in corrections.into_iter().enumerate() {
        for control in ["max-age=60", "public, max-age=60"] {
            let origin = Origin::new(move |call| {
                Reply::ok(call.header("cookie").to_owned()).header("cache-control", control)
            });
            let lax =
                CacheLayer::new(&Cache::in_memory()).identity_cookies(["id"]).partition_cookies(["lang"]);
            let (lax, strict) = (lax.layer(origin.clone()), correct(lax).layer(origin));
            send(lax.clone(), get("/").header("cookie", "user=ann")).await;
            assert_eq!(send(strict.clone(), get("/")).await.text(), "", "{index} {control}");

            // What the correction would have let through stays.
            let other = || get("/other").header("cookie", "lang=de; theme=a=1,b=2");
            send(lax, other()).await;
            assert_eq!(send(strict, other()).await.outcome(), Outcome::Hit, "{index} {control}");
        }
    }
}

#[tokio::test]
async fn a_lifetime_header_does_not_share_a_page_that_was_to_be_validated() {
    for (control, is_shared) in
        [("public, max-age=0", false), ("max-age=0, s-maxage=0", false), ("public, max-age=1", true)]
    {
        let origin = Origin::new(move |call| {
            Reply::version(call).header("cache-control", control).header("x-accel-expires", "60")
        });
        let fleet = fleet(origin, |layer| layer.lifetime_header(LifetimeHeader::XAccelExpires)).await;
        fleet.with_cookies("session=ann").await;
        assert_eq!(fleet.get(0, "/").await.text() == "v1", is_shared, "{control}");
    }
}

#[tokio::test]
async fn no_piece_of_a_cookies_value_is_named_as_a_culprit() {
    let cache = Cache::in_memory();
    let request = get("/").header("cookie", "c2VjcmV0==; c2VjcmV0cw=; prefs=a=1,user42=x");
    send(CacheLayer::new(&cache).layer(Origin::versions()), request).await;
    assert_eq!(cache.costliest_paths()[0].culprits, ["cookie:prefs"]);
}

#[tokio::test]
async fn a_write_keeps_a_stripped_header_and_no_response_a_hidden_one() {
    let policy = |layer: CacheLayer| {
        layer.strip_response_header(SET_COOKIE).hide_header(HeaderName::from_static("x-tags"))
    };
    let fleet = fleet(sending(&[("set-cookie", "a=1"), ("x-tags", "a")]), policy).await;
    for (request, cookie) in [(Request::post("/"), "a=1"), (get("/"), ""), (get("/"), "")] {
        let answer = fleet.send(0, request).await;
        assert_eq!([answer.header("set-cookie"), answer.header("x-tags")], [cookie, ""]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_header_outranks_cache_control_but_makes_nothing_public() {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (name, value, ttl) in [
        ("surrogate-control", "content=\"ESI/1.0\", max-age=5;other, Max-Age=900+30".to_owned(), Some(900)),
        ("x-accel-expires", "900".into(), Some(900)),
        ("x-accel-expires", format!("@{}", now + 900), Some(900)),
        ("surrogate-control", "max-age=900, no-store".into(), None),
        ("x-accel-expires", "off".into(), None),
    ] {
        let origin = Origin::new(move |call| {
            Reply::version(call).header(name, &value).header("cache-control", "private, no-cache")
        });
        let fleet = fleet(origin, |it| {
            it.lifetime_header(LifetimeHeader::SurrogateControl)
                .lifetime_header(LifetimeHeader::XAccelExpires)
        })
        .await;
        fleet.get(0, "/").await;
        let left = fleet.get(0, "/").await.cache.unwrap().ttl();
        assert_eq!(left.map(|left| (left + 50) / 100 * 100), ttl, "{name}");
        assert_ne!(fleet.with_cookies("session=a").await.text(), "v1");
    }
}

#[tokio::test(start_paused = true)]
async fn forced_windows_outrank_the_origin() {
    for control in [
        &[("cache-control", "s-maxage=1")],
        &[("cache-control", "max-age=1, must-revalidate")],
        &[("cache-control", "max-age=1, stale-if-error=1, stale-while-revalidate=1")],
    ] {
        for forces in [false, true] {
            let policy = |layer: CacheLayer| {
                layer
                    .force_stale(forces)
                    .stale_if_error(secs(600))
                    .strategy(Strategy::stale_while_revalidate(secs(20)))
            };
            let fleet = fleet(sending(control), policy).await;
            fleet.get(0, "/").await;
            fleet.origin.set(|_| Reply::ok("down").status(500));
            for wait in [10, 100] {
                advance(secs(wait)).await;
                assert_eq!(fleet.get(0, "/").await.text() == "v1", forces, "{control:?}");
            }
        }
    }
}

#[tokio::test]
async fn only_permanent_redirects_get_the_redirect_ttl() {
    for (status, calls) in [(301, 1), (308, 1), (302, 2)] {
        let fleet = fleet(Origin::new(move |call| Reply::version(call).status(status)), |layer| {
            layer.redirect_ttl(secs(60))
        })
        .await;
        fleet.get(0, "/").await;
        assert_eq!((fleet.get(0, "/").await.status.as_u16(), fleet.origin.calls()), (status, calls));
    }
}
