//! Requests whose key is their body, beside a GET for the same page. The store is in memory.

use std::convert::Infallible;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer};

use super::layer::site;
use crate::client::SITE;
use crate::lab::Lab;
use crate::page::{self, LARGE, Page, SMALL};
use crate::peers::TTL;
use crate::stopwatch::{Ask, Site, Work, get, race};

const METHOD: &str = "/bench.Pages/Get";
const KEYS: usize = 200;
const MAX_REQUEST: usize = 64 << 10;

/// The bytes of a request's body and of its answer.
const CASES: [(&str, usize, usize); 2] =
    [("100 B for 1 KiB", 100, SMALL), ("32 KiB for 100 KiB", 32 << 10, LARGE)];

/// A gRPC message starts with a flag and its length.
const PREFIX: usize = 5;

pub async fn grpc(lab: &Lab) -> Result<()> {
    let cached =
        || CacheLayer::new(&Cache::in_memory()).ttl(TTL).grpc([METHOD]).layer(service_fn(answer_call));
    let call = |text: Vec<u8>| {
        let request = Request::post(METHOD).header("host", SITE).header(CONTENT_TYPE, "application/grpc");
        let request = request.header("te", "trailers").header("grpc-timeout", "30S");
        Ok(request.body(Full::from([prefix(text.len()), text].concat()))?)
    };
    beside_get(lab, "gRPC", cached, call).await
}

pub async fn by_body(lab: &Lab) -> Result<()> {
    let cached = || {
        CacheLayer::new(&Cache::in_memory()).by_body(MAX_REQUEST, |_, _| true).layer(service_fn(answer_post))
    };
    let post = |text: Vec<u8>| {
        let (mut request, _) = get(SMALL, 0)?;
        *request.method_mut() = Method::POST;
        *request.body_mut() = text.into();
        Ok(request)
    };
    beside_get(lab, "a POST", cached, post).await?;

    let gets = (0..KEYS).map(|key| get(SMALL, key)).collect::<Result<Vec<_>>>()?;
    let works = [
        Work::hits("with by_body", cached(), &gets).await?,
        Work::hits("a plain layer", site(&Cache::in_memory()), &gets).await?,
    ];
    race("a hit of a GET", lab.rounds, 1, works).await
}

/// `wrap` makes a request around a page's path, which is padded with spaces.
async fn beside_get<S: Site>(
    lab: &Lab,
    name: &str,
    cached: impl Fn() -> S,
    wrap: impl Fn(Vec<u8>) -> Result<Ask>,
) -> Result<()> {
    for (case, length, size) in CASES {
        let ask = |key| {
            let path = page::path(size, key);
            let mut text = path.clone().into_bytes();
            text.resize(length, b' ');
            Ok((wrap(text)?, page::body(&path).context("the site has too few pages")?))
        };
        let asks = (0..KEYS).map(ask).collect::<Result<Vec<_>>>()?;
        let gets = (0..KEYS).map(|key| get(size, key)).collect::<Result<Vec<_>>>()?;
        let works = [
            Work::hits(name, cached(), &asks).await?,
            Work::hits("a GET", site(&Cache::in_memory()), &gets).await?,
        ];
        race(&format!("a hit, {case}"), lab.rounds, 1, works).await?;
        let works = [
            Work::misses(name, cached(), ask),
            Work::misses("a GET", site(&Cache::in_memory()), |key| get(size, key)),
        ];
        race(&format!("a miss, {case}"), lab.rounds, 1, works).await?;
    }
    Ok(())
}

fn prefix(length: usize) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes()].concat()
}

/// The path that a request's body names, after `skip` bytes.
async fn path_in(body: impl Body<Data = Bytes>, skip: usize) -> Result<String> {
    let text = body.collect().await.map_err(|_| anyhow!("a request is cut"))?.to_bytes();
    let path = text.get(skip..).and_then(|text| text.split(|byte| *byte == b' ').next());
    Ok(str::from_utf8(path.unwrap_or_default())?.to_owned())
}

async fn answer_post(request: Request<impl Body<Data = Bytes>>) -> Result<Page> {
    page::count_call();
    let (head, body) = request.into_parts();
    let path = if head.method == Method::POST { path_in(body, 0).await? } else { head.uri.path().to_owned() };
    Ok(page::lasting(&path))
}

type Frames = StreamBody<stream::Iter<std::array::IntoIter<Result<Frame<Bytes>, Infallible>, 3>>>;

async fn answer_call(request: Request<impl Body<Data = Bytes>>) -> Result<Response<Frames>> {
    page::count_call();
    let page = page::body(&path_in(request.into_body(), PREFIX).await?).context("no such page")?;
    let status = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(0))]);
    let frames = [Frame::data(prefix(page.len()).into()), Frame::data(page), Frame::trailers(status)];
    let head = Response::builder().header(CONTENT_TYPE, "application/grpc");
    Ok(head.body(StreamBody::new(stream::iter(frames.map(Ok))))?)
}
