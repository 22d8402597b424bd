//! The origin of the files, which sends each body in pieces.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_NONE_MATCH, IF_RANGE, RANGE};
use http::{HeaderMap, Request, Response, StatusCode};
use tokio::time::sleep;
use tower::BoxError;

use super::{Fetch, File, Sent};
use crate::simulation::history::Pid;
use crate::simulation::ms;
use crate::simulation::process::Process;
use crate::simulation::script::{one_in, pick};
use crate::simulation::world::World;

const PIECES: usize = 4;

pub(super) fn fetch_of(headers: &HeaderMap) -> Option<usize> {
    headers.get("x-fetch")?.to_str().ok()?.parse().ok()
}

/// From `first-last`, as in `Range` and `Content-Range`.
pub(super) fn parse_bytes(text: &str) -> Option<Range<usize>> {
    let (first, last) = text.split_once('-')?;
    Some(first.parse().ok()?..last.parse::<usize>().ok()? + 1)
}

/// A file is read as the fetch begins.
pub(super) async fn serve(
    node: Process,
    download: usize,
    file: File,
    request: Request<String>,
) -> Result<Response<Body>, BoxError> {
    let Process { world, pid, settings, .. } = node;
    world.until_running(pid).await;
    let range = request.headers().get(RANGE).filter(|_| file.is_static());
    let range = range.and_then(|range| parse_bytes(range.to_str().ok()?.strip_prefix("bytes=")?));
    let (known, (under, key)) = (request.headers().get(IF_NONE_MATCH), world.lease_of_this_task());
    let if_range = request.headers().get(IF_RANGE);
    let (id, version) = world.record(|history, now| {
        let ledger = &mut history.files;
        let (id, changes) = (ledger.fetches.len(), ledger.changes.iter().filter(|it| it.0 == file).count());
        let version = if file == File::Bare { id } else { changes };
        let part = ledger.part_for(download, key, range.as_ref().filter(|_| if_range.is_none()));
        let slice = range.as_ref().map_or(0, |range| range.start / super::SLICE);
        let sent = Sent::Unfinished;
        ledger.fetches.push(Fetch {
            pid,
            download,
            file,
            part,
            slice,
            version,
            under,
            sent,
            during: now..now,
        });
        (id, version)
    });
    let sender = Sender { world, pid, fetch: id };
    sender.wait(sender.any_pause(&[20, 300]) + sender.world.hang_of(pid)).await;
    let is_failing = sender.world.fails_a_call_of(pid);
    if is_failing && one_in(2) {
        sender.end(Sent::Failure);
        return Err("the origin is down".into());
    }

    let (mut head, etag) = (Response::builder().header("x-fetch", id), format!("\"{version}\""));
    if matches!(file, File::Dated | File::Overgrown) {
        head = head.header(CACHE_CONTROL, format!("max-age={}", settings.ttl.as_secs()));
    }
    let mut content = file.content(version);
    if file.is_static() {
        head = head.header(ETAG, &etag);
        if known.is_some_and(|known| *known == etag) {
            sender.end(Sent::NotModified);
            return Ok(head.status(StatusCode::NOT_MODIFIED).body(Body::empty())?);
        }
        if let Some(range) = range.filter(|_| if_range.is_none_or(|known| *known == etag)) {
            // A range may end past the file (RFC 9110 14.1.2).
            let range = range.start..range.end.min(content.len());
            let bytes = format!("bytes {}-{}/{}", range.start, range.end - 1, content.len());
            head = head.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, bytes);
            content = content.slice(range);
        }
        head = head.header(CONTENT_LENGTH, content.len());
    }
    let is_cut = is_failing || sender.world.cut_odds.lock().is_some_and(one_in);
    // Some bodies outlast a lease, and the time after which one may be a feed.
    let pause =
        sender.any_pause(if file == File::Sliced { &[1, 50, 400] } else { &[1, 50, 400, 400, 2_000] });
    // A cut may come after the last byte.
    let cut_after = is_cut.then(|| fastrand::usize(..=PIECES));
    Ok(head.body(sender.trickle(content, pause, cut_after))?)
}

/// The origin's end of one fetch.
struct Sender {
    world: Arc<World>,
    pid: Pid,
    fetch: usize,
}

impl Sender {
    fn any_pause(&self, longest: &[u64]) -> Duration {
        self.world.origin_latency.lock().unwrap_or_else(|| ms(fastrand::u64(..pick(longest))))
    }

    async fn wait(&self, pause: Duration) {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        self.world.until_running(self.pid).await;
        self.world.record(|history, now| history.files.fetches[self.fetch].during.end = now);
    }

    fn end(&self, sent: Sent) {
        self.world.history.lock().files.fetches[self.fetch].sent = sent;
    }

    fn trickle(self, content: Bytes, pause: Duration, cut_after: Option<usize>) -> Body {
        let length = content.len();
        let bound = move |piece: usize| piece * length / PIECES;
        Body::from_stream(stream::try_unfold((self, 0), move |(sender, sent)| {
            let piece = (sent < PIECES).then(|| content.slice(bound(sent)..bound(sent + 1)));
            async move {
                sender.wait(pause).await;
                if cut_after == Some(sent) {
                    sender.end(Sent::Failure);
                    return Err("the origin cut the body");
                } else if piece.is_none() {
                    sender.end(Sent::Whole);
                }
                Ok(piece.map(|piece| (piece, (sender, sent + 1))))
            }
        }))
    }
}
