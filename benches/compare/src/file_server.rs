//! An origin of slow and of large files, which counts what leaves it.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::{ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, ETAG, RANGE};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tower::service_fn;

use crate::file::{File, Folder};
use crate::serve;

/// A slow file's head takes this long, so a whole herd is waiting when it comes.
const SLOW_HEAD: Duration = Duration::from_millis(200);
const SLOW_PIECES: u64 = 60;
const SLOW_GAP: Duration = Duration::from_millis(100);

const LARGE_PIECE: u64 = 256 << 10;

/// A cache that has taken nothing for this long has stopped fetching.
const QUIET: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub calls: u64,
    pub bytes: u64,
    pub first_byte: Option<Instant>,
}

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

pub struct FileServer {
    pub address: SocketAddr,
    traffic: watch::Sender<Traffic>,
    serving: JoinHandle<Result<()>>,
}

impl FileServer {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, traffic) = (listener.local_addr()?, watch::Sender::default());
        let noted = traffic.clone();
        let handler = service_fn(move |request| answer(request, noted.clone()));
        Ok(Self { address, traffic, serving: tokio::spawn(serve::accept(listener, handler)) })
    }

    pub async fn is_called(&self) -> Result<()> {
        self.traffic.subscribe().wait_for(|traffic| traffic.calls > 0).await?;
        Ok(())
    }

    /// The traffic since the last time. It waits for quiet, since a cache may fetch on after its client has left.
    pub async fn take_traffic(&self) -> Traffic {
        let mut traffic = self.traffic.subscribe();
        while timeout(QUIET, traffic.changed()).await.is_ok() {}
        self.traffic.send_replace(Traffic::default())
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn answer<B>(request: Request<B>, traffic: watch::Sender<Traffic>) -> Result<Response<Body>> {
    let file = File::at(request.uri().path()).context("no such file")?;
    let range = range_asked(request.headers(), file.length());
    traffic.send_modify(|traffic| traffic.calls += 1);

    let bytes = range.clone().unwrap_or(0..file.length());
    let mut head = Response::builder()
        .header(CACHE_CONTROL, "max-age=3600")
        .header(ETAG, format!("\"{}\"", file.key))
        .header(ACCEPT_RANGES, "bytes")
        .header(CONTENT_LENGTH, bytes.end - bytes.start);
    if range.is_some() {
        head = head.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, file.content_range(&bytes));
    }
    let pieces = match file.folder {
        Folder::Small | Folder::Large => stream::iter(file.pieces(bytes, LARGE_PIECE)).boxed(),
        Folder::Slow => {
            sleep(SLOW_HEAD).await;
            trickle(file.pieces(bytes, file.length().div_ceil(SLOW_PIECES)))
        }
    };
    let frames = pieces.map(move |piece| {
        traffic.send_modify(|traffic| {
            traffic.bytes += piece.len() as u64;
            traffic.first_byte.get_or_insert_with(Instant::now);
        });
        Ok(Frame::data(piece))
    });
    Ok(head.body(StreamBody::new(frames.boxed()))?)
}

/// The first piece goes with the head.
fn trickle(pieces: impl Iterator<Item = Bytes> + Send + 'static) -> BoxStream<'static, Bytes> {
    let paced = stream::iter(pieces.enumerate()).then(async |(index, piece)| {
        if index > 0 {
            sleep(SLOW_GAP).await;
        }
        piece
    });
    paced.boxed()
}

/// Every contestant asks with both ends. Any other form is ignored, as RFC 9110 14.2 allows.
fn range_asked(request: &HeaderMap, length: u64) -> Option<Range<u64>> {
    let (first, last) = request.get(RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    let bytes = first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(length);
    (!bytes.is_empty()).then_some(bytes)
}
