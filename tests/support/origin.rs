//! An origin that answers as a test tells it, counts its calls and can hold them at a gate.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tower::{BoxError, Service};

pub type TestBody = UnsyncBoxBody<Bytes, BoxError>;

/// Feeds a [`Reply::stream`]. Dropping it ends the body.
pub type Feed = mpsc::UnboundedSender<Result<Frame<Bytes>, BoxError>>;

/// One request that reached the origin. The first has number 1.
#[derive(Clone, Debug)]
pub struct Call {
    pub number: usize,
    pub head: Parts,
}

impl Call {
    /// Empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.head.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub enum Reply {
    Response(Response<TestBody>),
    Error,
    Panic,
}

impl Reply {
    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self::with_body(Full::new(body.into()))
    }

    /// `v1` for the first call, `v2` for the second.
    pub fn version(call: &Call) -> Self {
        Self::ok(format!("v{}", call.number))
    }

    pub fn with_body(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self::Response(Response::new(body.map_err(Into::into).boxed_unsync()))
    }

    pub fn stream() -> (Self, Feed) {
        let (feed, mut frames) = mpsc::unbounded_channel();
        (
            Self::with_body(StreamBody::new(futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx)))),
            feed,
        )
    }

    /// A body that fails after `start`.
    pub fn cut(start: &'static str) -> Self {
        let frames = [Ok(Frame::data(Bytes::from(start))), Err(BoxError::from("cut"))];
        Self::with_body(StreamBody::new(futures_util::stream::iter(frames)))
    }

    pub fn status(self, status: u16) -> Self {
        self.edit(|response| *response.status_mut() = StatusCode::from_u16(status).unwrap())
    }

    pub fn header(self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        self.edit(|response| _ = response.headers_mut().append(HeaderName::from_static(name), value))
    }

    pub fn edit(mut self, change: impl FnOnce(&mut Response<TestBody>)) -> Self {
        if let Self::Response(response) = &mut self {
            change(response);
        }
        self
    }
}

type Handler = Box<dyn FnMut(&Call) -> Reply + Send>;

/// It makes its reply when a call begins, as a database read would, and then waits at the gate.
#[derive(Clone)]
pub struct Origin {
    handler: Arc<Mutex<Handler>>,
    calls: watch::Sender<Vec<Call>>,
    /// Calls up to this number may answer.
    gate: watch::Sender<usize>,
}

impl Origin {
    pub fn new(handler: impl FnMut(&Call) -> Reply + Send + 'static) -> Self {
        let handler: Handler = Box::new(handler);
        Self {
            handler: Arc::new(Mutex::new(handler)),
            calls: Default::default(),
            gate: watch::Sender::new(usize::MAX),
        }
    }

    pub fn versions() -> Self {
        Self::new(Reply::version)
    }

    pub fn set(&self, handler: impl FnMut(&Call) -> Reply + Send + 'static) {
        *self.handler.lock() = Box::new(handler);
    }

    /// Holds every call from the next one on.
    pub fn hold(&self) {
        self.release_through(self.calls());
    }

    pub fn release_through(&self, number: usize) {
        self.gate.send_replace(number);
    }

    pub fn release(&self) {
        self.release_through(usize::MAX);
    }

    pub fn calls(&self) -> usize {
        self.calls.borrow().len()
    }

    /// Waits for the call with this number, and returns it.
    pub async fn called(&self, number: usize) -> Call {
        let mut calls = self.calls.subscribe();
        let called =
            tokio::time::timeout(super::secs(30), calls.wait_for(|calls| calls.len() >= number)).await;
        called.unwrap_or_else(|_| panic!("the origin never got call {number}")).unwrap()[number - 1].clone()
    }
}

impl<B> Service<Request<B>> for Origin {
    type Response = Response<TestBody>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut handler = self.handler.lock();
        let call = Call { number: self.calls() + 1, head: request.into_parts().0 };
        let (reply, number, mut gate) = (handler(&call), call.number, self.gate.subscribe());
        self.calls.send_modify(|calls| calls.push(call));
        Box::pin(async move {
            gate.wait_for(|through| number <= *through).await?;
            match reply {
                Reply::Response(response) => Ok(response),
                Reply::Error => Err("the origin failed".into()),
                Reply::Panic => panic!("the origin panicked, as the test asked"),
            }
        })
    }
}
