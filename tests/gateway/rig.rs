//! A gateway process, an origin behind it and clients in front.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, StatusCode, Version};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

/// Fails a test that would otherwise hang.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(25), work).await.expect("it did not happen in time")
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

pub fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    file
}

/// The binary, with the words of `flags` and no inherited settings.
pub fn program(flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stampede-gateway"));
    command.args(flags.split_whitespace()).env_clear();
    command
}

pub async fn bind() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

pub struct Gateway {
    pub child: Child,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    log: Arc<Mutex<Vec<Value>>>,
}

impl Gateway {
    /// The origins of most tests state no lifetime, so it has a TTL of 60 s unless the flags give another.
    pub async fn start(upstream: &str, flags: &str) -> Self {
        let mut command = program(flags);
        command.env("STAMPEDE_TTL", "60s");
        Self::launch(upstream, command).await
    }

    pub async fn launch(upstream: &str, mut command: Command) -> Self {
        command.args([
            "--upstream",
            upstream,
            "--listen=127.0.0.1:0",
            "--admin=127.0.0.1:0",
            "--log-format=json",
        ]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = Arc::<Mutex<Vec<Value>>>::default();
        let lines = BufReader::new(child.stderr.take().unwrap());
        let written = log.clone();
        std::thread::spawn(move || {
            for line in lines.lines().map_while(Result::ok) {
                let entry = serde_json::from_str(&line).unwrap_or_else(|_| panic!("not a log line: {line}"));
                written.lock().unwrap().push(entry);
            }
        });
        let unknown = ([127, 0, 0, 1], 0).into();
        let mut gateway = Self { child, address: unknown, admin: unknown, log };
        let listening = gateway.logged("listening").await;
        let address = |name: &str| listening[name].as_str().unwrap().parse().unwrap();
        gateway.address = address("address");
        gateway.admin = address("admin");
        gateway
    }

    /// The first log entry with this message, once there is one.
    pub async fn logged(&self, message: &str) -> Value {
        let find = || self.log.lock().unwrap().iter().find(|entry| entry["message"] == message).cloned();
        until(async || find().is_some()).await;
        find().unwrap()
    }

    pub fn log(&self) -> String {
        Value::from(self.log.lock().unwrap().clone()).to_string()
    }

    pub async fn get(&self, target: &str, headers: &[(&str, &str)]) -> Answer {
        send(self.address, request("GET", target, headers, "")).await
    }

    /// A POST to the admin port if there is a body, and otherwise a GET.
    pub async fn admin(&self, target: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let host = self.admin.to_string();
        let headers = [&[("host", host.as_str())], headers].concat();
        send(
            self.admin,
            request(if body.is_empty() { "GET" } else { "POST" }, target, &headers, body.to_owned()),
        )
        .await
    }

    pub async fn stats(&self) -> Value {
        self.admin("/stats", &[], "").await.json()
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exits_cleanly(&mut self) -> bool {
        until(async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().success()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Speaks HTTP/1 and HTTP/2, and records the head of each request.
pub struct Origin {
    pub url: String,
    seen: Arc<Mutex<Vec<Parts>>>,
}

impl Origin {
    pub async fn start<F>(handler: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let (listener, url) = bind().await;
        let seen = Arc::<Mutex<Vec<Parts>>>::default();
        let record = seen.clone();
        let handler = move |request: Request<Incoming>| {
            let (head, body) = request.into_parts();
            record.lock().unwrap().push(head.clone());
            handler(Request::from_parts(head, body))
        };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, handler.clone()));
            }
        });
        Self { url, seen }
    }

    /// Answers with the request's target.
    pub async fn plain() -> Self {
        Self::start(async |request| request.uri().path_and_query().unwrap().to_string()).await
    }

    pub fn calls(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn has_seen(&self, path: &str) -> bool {
        self.seen.lock().unwrap().iter().any(|head| head.uri.path() == path)
    }

    pub fn last(&self) -> Parts {
        self.seen.lock().unwrap().last().unwrap().clone()
    }
}

pub async fn serve<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: impl Fn(Request<Incoming>) -> F + Send + 'static,
) where
    F: Future<Output: IntoResponse> + Send + 'static,
{
    let service = hyper::service::service_fn(move |request| {
        let answer = handler(request);
        async { Ok::<Response, Infallible>(answer.await.into_response()) }
    });
    let http = auto::Builder::new(TokioExecutor::new());
    let _ = http.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
}

pub type Feed = mpsc::UnboundedSender<std::io::Result<Frame<Bytes>>>;

/// A body of unknown length, which ends when its feed is dropped.
pub fn fed_body() -> (Feed, Body) {
    let (feed, mut frames) = mpsc::unbounded_channel();
    (feed, Body::new(StreamBody::new(futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx)))))
}

pub fn put(feed: &Feed, data: impl Into<Bytes>) {
    feed.send(Ok(Frame::data(data.into()))).unwrap();
}

pub fn header_map(headers: &[(&str, &str)]) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// An absolute `target` makes an HTTP/2 request. Any other has `Host: shop.test` unless a header says otherwise.
pub fn request(method: &str, target: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Request<Body> {
    let mut request = Request::builder().method(method).uri(target).body(body.into()).unwrap();
    *request.headers_mut() = header_map(headers);
    if request.uri().scheme().is_some() {
        *request.version_mut() = Version::HTTP_2;
    } else {
        let host = headers.iter().rfind(|(name, _)| *name == "host").map_or("shop.test", |(_, host)| host);
        request.headers_mut().insert("host", host.parse().unwrap());
    }
    request
}

/// One connection, for several requests. It closes once this and its responses are dropped.
pub enum Client {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub async fn connect(address: SocketAddr, version: Version) -> Self {
        let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
        if version == Version::HTTP_2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            tokio::spawn(connection);
            Self::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(stream).await.unwrap();
            tokio::spawn(connection.with_upgrades());
            Self::Http1(sender)
        }
    }

    pub async fn open(&mut self, request: Request<Body>) -> http::Response<Incoming> {
        match self {
            Self::Http1(sender) => {
                soon(sender.ready()).await.unwrap();
                soon(sender.send_request(request)).await.unwrap()
            }
            Self::Http2(sender) => soon(sender.send_request(request)).await.unwrap(),
        }
    }

    pub async fn get(&mut self, target: &str, headers: &[(&str, &str)]) -> Answer {
        read(self.open(request("GET", target, headers, "")).await).await
    }
}

pub async fn open(address: SocketAddr, request: Request<Body>) -> http::Response<Incoming> {
    Client::connect(address, request.version()).await.open(request).await
}

pub async fn next_data(body: &mut Incoming) -> Bytes {
    soon(body.frame()).await.unwrap().unwrap().into_data().unwrap()
}

pub async fn send(address: SocketAddr, request: Request<Body>) -> Answer {
    read(open(address, request).await).await
}

pub async fn read(response: http::Response<Incoming>) -> Answer {
    let (head, body) = response.into_parts();
    let body = soon(body.collect()).await.unwrap();
    let trailers = body.trailers().cloned().unwrap_or_default();
    let text = String::from_utf8_lossy(&body.to_bytes()).into_owned();
    Answer { status: head.status, headers: head.headers, text, trailers }
}

#[derive(Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
    pub trailers: HeaderMap,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn cache_status(&self) -> &str {
        self.headers["cache-status"].to_str().unwrap()
    }

    pub fn is_hit(&self) -> bool {
        self.cache_status().contains("hit")
    }
}

pub async fn connect_and_write(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// Up to the blank line, or as much as arrives before the connection ends.
pub async fn read_head(stream: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n")
        && let Ok(byte) = soon(stream.read_u8()).await
    {
        head.push(byte.into());
    }
    head
}

/// The head of the answer to these exact bytes.
pub async fn raw(address: SocketAddr, text: &str) -> String {
    read_head(&mut connect_and_write(address, text).await).await
}
