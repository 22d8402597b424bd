//! An outer layer's rules for sharing hold inside it.

use http::request::{Builder, Parts};
use http::{HeaderName, Request};
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt};
use tower_stampede::{Cache, CacheBody, CacheLayer, Outcome};

use crate::support::origin::TestBody;
use crate::support::{Answer, Origin, Reply, get, send};

type Policy = fn(CacheLayer) -> CacheLayer;

struct Nested(BoxCloneService<Request<String>, http::Response<CacheBody<CacheBody<TestBody>>>, BoxError>);

impl Nested {
    /// Middleware between the layers takes the `x-` headers away, as an authentication layer might.
    fn new(cache: &Cache, origin: &Origin, outer: Policy, inner: Policy) -> Self {
        let inner = inner(CacheLayer::new(cache)).layer(origin.clone()).map_request(
            |mut request: Request<String>| {
                for name in ["x-tenant", "x-preview", "x-api-key"] {
                    request.headers_mut().remove(name);
                }
                request
            },
        );
        Self(BoxCloneService::new(outer(CacheLayer::new(cache)).layer(inner)))
    }

    fn of(outer: Policy, inner: Policy) -> Self {
        Self::new(&Cache::in_memory(), &Origin::versions(), outer, inner)
    }

    async fn send(&self, request: Builder) -> Answer {
        send(self.0.clone(), request).await
    }

    /// The page that each of these values of one header gets, in turn.
    async fn pages<const N: usize>(&self, name: &str, values: [&str; N]) -> Vec<String> {
        let mut pages = Vec::new();
        for value in values {
            let request = if value.is_empty() { get("/") } else { get("/").header(name, value) };
            pages.push(self.send(request).await.text());
        }
        pages
    }
}

fn tenant(request: &Parts) -> Option<http::HeaderValue> {
    request.headers.get("x-tenant").cloned()
}

fn plain(layer: CacheLayer) -> CacheLayer {
    layer
}

fn with_token(layer: CacheLayer) -> CacheLayer {
    layer.credential_header(HeaderName::from_static("badge"))
}

#[tokio::test(start_paused = true)]
async fn an_outer_partition_holds() {
    let site = Nested::of(|layer| layer.partition_by(tenant), plain);
    assert_eq!(site.pages("x-tenant", ["a", "b", "", "a", "b"]).await, ["v1", "v2", "v3", "v1", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn an_outer_partition_by_user_gives_each_user_entries() {
    let site =
        Nested::of(|layer| layer.partition_by_user(|request| request.headers.get("cookie").cloned()), plain);
    assert_eq!(site.pages("cookie", ["s=a", "s=b", "s=a"]).await, ["v1", "v2", "v1"]);
}

#[tokio::test(start_paused = true)]
async fn outer_credentials_hold() {
    assert_eq!(
        Nested::of(with_token, plain).pages("badge", ["a", "b", "", "a"]).await,
        ["v1", "v2", "v3", "v4"]
    );
    assert_eq!(Nested::of(plain, plain).pages("x-api-key", ["a", "b"]).await, ["v1", "v2"]);
    let site = Nested::of(|layer| layer.identity_cookies(["sid"]), |layer| layer.identity_cookies(["other"]));
    assert_eq!(site.pages("cookie", ["sid=a", "sid=b", "ga=1", "ga=2"]).await, ["v1", "v2", "v3", "v3"]);
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_can_still_choose_to_share() {
    let site = Nested::of(plain, |layer| layer.identity_cookies(["sid"]));
    assert_eq!(site.pages("cookie", ["ga=1", "ga=2"]).await, ["v1", "v1"]);
    let site = Nested::of(with_token, |layer| layer.ignore_credentials(true));
    assert_eq!(site.pages("badge", ["a", "b"]).await, ["v1", "v1"]);
}

#[tokio::test(start_paused = true)]
async fn an_outer_bypass_holds() {
    let site =
        Nested::of(|layer| layer.bypass_if(|request| request.headers.contains_key("x-preview")), plain);
    assert_eq!(site.pages("x-preview", ["1", "1", "", "1", ""]).await, ["v1", "v2", "v3", "v4", "v3"]);
    assert_eq!(site.send(get("/").header("x-preview", "1")).await.outcome(), Outcome::Bypass);
}

#[tokio::test(start_paused = true)]
async fn a_credential_that_an_outer_layer_names_later_retires_the_inner_entry() {
    let cache = Cache::in_memory();
    let origin = Origin::new(|call| Reply::version(call).header("cache-control", "max-age=60"));
    assert_eq!(Nested::new(&cache, &origin, plain, plain).pages("badge", ["a", ""]).await, ["v1", "v1"]);
    assert_eq!(Nested::new(&cache, &origin, with_token, plain).pages("badge", ["", ""]).await, ["v2", "v2"]);
}
