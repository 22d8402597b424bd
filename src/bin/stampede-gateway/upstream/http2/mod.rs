//! Sends a request over HTTP/2, and again if the upstream turned it away unprocessed.
//!
//! This is on `h2` itself. hyper's client hides how many streams a connection has room for, keeps the
//! body of a request that failed, and does not tell whether a GOAWAY covered it.

mod connections;
mod pump;
mod read_ahead;
mod received;
mod replay;

use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tokio::time::{sleep, timeout};

pub use self::connections::Connections;
use self::connections::Vacancy;
use self::pump::Pump;
pub use self::received::Received;
use self::replay::Replay;
use super::connector::Connector;
use super::failure::Failure;
use super::upload::Upload;

/// An app that ends each connection after a few requests can turn one call of a burst away many times.
const MAX_TRIES: u32 = 16;
/// Each pause is this much longer than the last, so all tries take about half a second.
const PAUSE_STEP: Duration = Duration::from_millis(5);

/// `patience` limits the wait for a stream, and a stall in an upload that outlives its response. The wait
/// for the response is the caller's to limit.
pub async fn send(
    connections: &Connections,
    connector: &Connector,
    request: Request<Upload>,
    patience: Duration,
) -> Result<Response<Received>, Failure> {
    let (mut head, upload) = request.into_parts();
    head.extensions.clear();
    state_length(&mut head, &upload);
    // RFC 9110 §9.2.2
    let is_harmless_twice = head.method.is_idempotent() && upload.is_end_stream();
    let mut body = Replay::new(upload);
    let mut tries = 0;
    loop {
        let vacancy = timeout(patience, connections.vacancy(connector)).await;
        let vacancy = vacancy.map_err(|_| Failure::UpstreamTimeout)?.map_err(Failure::Upstream)?;
        let may_have_gone_stale = vacancy.reused && tries == 0;
        let failed = match attempt(vacancy, &head, body, patience).await {
            Ok(response) => return Ok(response),
            Err(failed) => failed,
        };
        tries += 1;
        let is_safe = failed.unprocessed || is_harmless_twice && may_have_gone_stale;
        body = match failed.body.rewound() {
            Some(body) if is_safe && tries < MAX_TRIES => body,
            _ => return Err(Failure::upstream(failed.error)),
        };
        sleep(PAUSE_STEP * (tries - 1)).await;
    }
}

struct FailedAttempt {
    error: h2::Error,
    /// It is certain that the app did nothing with the request.
    unprocessed: bool,
    body: Replay,
}

async fn attempt(
    Vacancy { mut sender, slot, .. }: Vacancy,
    head: &Parts,
    body: Replay,
    patience: Duration,
) -> Result<Response<Received>, Box<FailedAttempt>> {
    let opened = sender.send_request(Request::from_parts(head.clone(), ()), body.is_end_stream());
    let (mut answer, stream) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            let unprocessed = error.is_go_away() || error.is_io();
            return Err(Box::new(FailedAttempt { error, unprocessed, body }));
        }
    };
    let mut pump = Pump::new(body, stream, slot.clone());
    let answer = tokio::select! {
        biased;
        () = pump.run() => answer.await,
        answer = &mut answer => answer,
    };
    match answer {
        Ok(response) => Ok(Received::wrap(response, &head.method, slot, pump.detach(patience))),
        Err(error) => {
            // RFC 9113 §8.7. h2 gives a GOAWAY's error only to the streams above its last id.
            let is_refusal = error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
            let unprocessed = error.is_remote() && is_refusal;
            Err(Box::new(FailedAttempt { error, unprocessed, body: pump.into_body() }))
        }
    }
}

/// RFC 9110 §8.6
fn state_length(head: &mut Parts, upload: &Upload) {
    let expects_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    if let Some(length) = upload.size_hint().exact().filter(|length| *length > 0 || expects_body) {
        head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
}
