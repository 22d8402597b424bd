//! Asks for pages and checks them: over a socket, or from a service in this process.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::header::{CONTENT_RANGE, HOST, RANGE};
use http::{HeaderValue, Method, Request, Response, Uri};
use http_body::Body;
use http_body_util::{BodyExt, Empty, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::Service;
use tower_stampede::{CacheBody, CacheStatus, Outcome};

use crate::file::File;
use crate::page;

/// Every request names this host, so that nodes on different ports share their entries.
pub const SITE: &str = "bench.test";

/// What a browser sends beside `Host`.
pub const BROWSER_HEADERS: [&str; 7] = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language: en-GB,en;q=0.5",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Referer: http://bench.test/",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
];

/// A download that stalls for longer fails the run.
const PATIENCE: Duration = Duration::from_secs(60);

pub type Get = Request<Empty<Bytes>>;

pub fn request(uri: Uri) -> Get {
    let mut request = Request::new(Empty::new());
    *request.uri_mut() = uri;
    request.headers_mut().insert(HOST, HeaderValue::from_static(SITE));
    request
}

pub struct Connection(SendRequest<Empty<Bytes>>);

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn get(&mut self, path: &str) -> Result<Bytes> {
        self.get_from(SITE, path).await
    }

    pub async fn get_from(&mut self, host: &'static str, path: &str) -> Result<Bytes> {
        let mut request = request(path.parse()?);
        request.headers_mut().insert(HOST, HeaderValue::from_static(host));
        self.0.ready().await?;
        read(path, self.0.send_request(request).await?).await
    }

    pub async fn put(&mut self, path: &str) -> Result<()> {
        let mut request = request(path.parse()?);
        *request.method_mut() = Method::PUT;
        self.0.ready().await?;
        read(path, self.0.send_request(request).await?).await.map(drop)
    }

    pub async fn check(&mut self, path: &str) -> Result<()> {
        check_body(path, self.get(path).await?)
    }

    /// Checks each byte as it comes, and returns when the first one came.
    pub async fn download(&mut self, file: File, range: Option<Range<u64>>) -> Result<Instant> {
        let mut request = request(file.path().parse()?);
        if let Some(Range { start, end }) = range {
            request.headers_mut().insert(RANGE, format!("bytes={start}-{}", end - 1).try_into()?);
        }
        self.0.ready().await?;
        let (head, mut body) = timeout(PATIENCE, self.0.send_request(request)).await??.into_parts();
        let is_as_asked = match &range {
            Some(bytes) => {
                let stated = head.headers.get(CONTENT_RANGE);
                head.status == 206 && stated.is_some_and(|stated| *stated == file.content_range(bytes))
            }
            None => head.status == 200,
        };
        ensure!(is_as_asked, "{file:?} is answered {head:?}");

        let (Range { start: mut offset, end }, mut began) = (range.unwrap_or(0..file.length()), None);
        while let Some(frame) = timeout(PATIENCE, body.frame()).await? {
            let data = frame.with_context(|| format!("{file:?} is cut at {offset}"))?.into_data();
            let data = data.unwrap_or_default();
            began.get_or_insert_with(Instant::now);
            ensure!(file.has_at(offset, &data), "{file:?} has wrong bytes after {offset}");
            offset += data.len() as u64;
        }
        ensure!(offset == end, "{file:?} ends at {offset}, not at {end}");
        began.context("the body is empty")
    }
}

pub async fn check_all(address: SocketAddr, paths: &[String]) -> Result<()> {
    let shares = paths.chunks(paths.len().div_ceil(16)).map(|share| async move {
        let mut connection = Connection::open(address).await?;
        for path in share {
            connection.check(path).await?;
        }
        anyhow::Ok(())
    });
    try_join_all(shares).await.map(drop)
}

/// How many pages a server has made.
pub async fn origin_calls(origin: SocketAddr) -> Result<f64> {
    // Some origins are inside their cache, which must not have seen the path before.
    let path = format!("{}/{}", page::CALLS, fastrand::u64(..));
    Ok(str::from_utf8(&Connection::open(origin).await?.get(&path).await?)?.parse()?)
}

type Answer = Response<CacheBody<Full<Bytes>>>;

/// A cache layer around a handler that cannot fail.
pub trait Layered: Service<Get, Response = Answer, Error = Infallible, Future: Send> + Clone + Send {}

impl<S: Service<Get, Response = Answer, Error = Infallible, Future: Send> + Clone + Send> Layered for S {}

/// Checks a page from a service in this process, and says whether it was a hit.
pub async fn is_hit(service: &mut impl Layered, path: &str) -> Result<bool> {
    let Ok(response) = service.call(request(path.parse()?)).await;
    let outcome = response.extensions().get().map(CacheStatus::outcome);
    check_body(path, read(path, response).await?)?;
    Ok(outcome == Some(Outcome::Hit))
}

/// Writes to the path through a service in this process.
pub async fn write(mut service: impl Layered, path: String) -> Result<()> {
    let mut request = request(path.parse()?);
    *request.method_mut() = Method::PUT;
    let Ok(response) = service.call(request).await;
    read(&path, response).await.map(drop)
}

pub fn check_body(path: &str, body: Bytes) -> Result<()> {
    ensure!(Some(body) == page::body(path), "{path} has the wrong body");
    Ok(())
}

async fn read<B>(path: &str, response: Response<B>) -> Result<Bytes>
where
    B: Body<Error: std::error::Error + Send + Sync + 'static>,
{
    ensure!(response.status() == 200, "{path} is answered {}", response.status());
    Ok(response.into_body().collect().await?.to_bytes())
}
