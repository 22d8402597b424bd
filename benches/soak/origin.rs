//! An origin whose every answer says when it was fetched. Only its files honour ranges and validators.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{
    ACCEPT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, COOKIE, ETAG, IF_NONE_MATCH, IF_RANGE, RANGE,
};
use http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::item::{Item, Kind, Visitor};
use crate::ledger::Ledger;

/// Both are moments of the run, in microseconds.
pub const FETCHED: &str = "x-fetched";
pub const VERSION: &str = "x-version";

const SLOW_PIECE: usize = 15_000;
const SLOW_GAP: Duration = Duration::from_millis(100);

/// Returns its URL.
pub async fn start(ledger: Arc<Ledger>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    let app = Router::new().route("/items/{id}", get(read).put(StatusCode::NO_CONTENT)).with_state(ledger);
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

async fn read(
    State(ledger): State<Arc<Ledger>>,
    Path(id): Path<u32>,
    request: HeaderMap,
) -> impl IntoResponse {
    let item = Item(id);
    let header = |name| request.get(name).map_or("", |value| value.to_str().unwrap());
    let visitor = Visitor { language: header(ACCEPT_LANGUAGE).into(), cookie: header(COOKIE).into() };
    ledger.count("origin calls");
    let fetched = ledger.now();
    let version = if item.kind() == Kind::Small { fetched } else { ledger.last_change(item) };
    // The late ones are under way when a purge or a fault comes.
    let millis = if fastrand::u8(..50) == 0 { 1_000 } else { fastrand::u64(5..50) };
    sleep(Duration::from_millis(millis)).await;

    let whole = || item.body(&visitor, version, 0..item.length());
    let response = match item.kind() {
        Kind::Small | Kind::Large => whole().into_response(),
        Kind::Slow => trickle(whole()),
        Kind::File => {
            let etag = format!("\"{}\"", item.label(&visitor, version));
            let is_of_this_version = ["", &etag].contains(&header(IF_RANGE));
            let response = match range_asked(header(RANGE), item.length()).filter(|_| is_of_this_version) {
                _ if header(IF_NONE_MATCH) == etag => StatusCode::NOT_MODIFIED.into_response(),
                Some(bytes) => {
                    let stated = [(CONTENT_RANGE, item.content_range(&bytes))];
                    (StatusCode::PARTIAL_CONTENT, stated, item.body(&visitor, version, bytes)).into_response()
                }
                None => whole().into_response(),
            };
            ([(ETAG, etag)], response).into_response()
        }
    };
    let headers = [
        ("cache-control", item.cache_control()),
        ("surrogate-key", item.tag()),
        (FETCHED, fetched.as_micros().to_string()),
        (VERSION, version.as_micros().to_string()),
    ];
    (headers, item.varies().then_some([("vary", "accept-language")]), response)
}

/// Half state no length, since only those could be cut and still look whole.
fn trickle(body: Bytes) -> Response {
    let length = fastrand::bool().then(|| [(CONTENT_LENGTH, body.len())]);
    let pieces: Vec<_> = body.chunks(SLOW_PIECE).map(|piece| body.slice_ref(piece)).collect();
    let paced = stream::iter(pieces).then(async |piece| {
        sleep(SLOW_GAP).await;
        Ok::<_, Infallible>(piece)
    });
    (length, Body::from_stream(paced)).into_response()
}

fn range_asked(range: &str, length: usize) -> Option<Range<usize>> {
    let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    let bytes = first.parse().ok()?..length.min(last.parse::<usize>().ok()? + 1);
    (!bytes.is_empty()).then_some(bytes)
}
