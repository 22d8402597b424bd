//! What clients do with files, each download noted in the ledger.

use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use http::header::{CONTENT_RANGE, RANGE};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use super::{Download, Ending, File, Head, SLICE, server};
use crate::simulation::history::{Moment, NEVER};
use crate::simulation::process::Process;
use crate::{CacheBody, CacheLayer, CacheStatus, Purge, Strategy};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Pace {
    Fast,
    /// It stops for a time, once it has read so many frames.
    Stalls(usize, Duration),
    /// It leaves, once it has read so many frames.
    HangsUp(usize),
}

impl Process {
    pub(in crate::simulation) async fn download(&self, file: File, range: Option<Range<usize>>, pace: Pace) {
        let mut request = Request::get(file.path());
        if let Some(range) = &range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        let id = self.world.record(|history, now| {
            history.files.downloads.push(Download {
                pid: self.pid,
                file,
                range,
                pace,
                head: None,
                received: 0,
                version: None,
                ending: None,
                during: now..NEVER,
            });
            history.files.downloads.len() - 1
        });
        let node = self.clone();
        let origin = service_fn(move |request| server::serve(node.clone(), id, file, request).boxed());
        let response = self.layer_for(file).layer(origin).oneshot(request.body(String::new()).unwrap());
        let ending = match response.boxed().await {
            Ok(response) if response.status().is_success() => self.receive(id, file, pace, response).await,
            _ => Ending::Refused,
        };
        self.world.record(|history, now| {
            let download = &mut history.files.downloads[id];
            (download.during.end, download.ending) = (now, Some(ending));
        });
    }

    /// The origin has a new version, and tells nobody.
    pub(in crate::simulation) fn change_file(&self, file: File) {
        self.world.record(|history, now| history.files.changes.push((file, now)));
    }

    pub(in crate::simulation) async fn purge_file(&self, file: File) {
        self.world.record(|history, _| history.files.purges.push((file, history.purges.len())));
        let purge = async { self.cache.purge(Purge::path(file.path())).await.is_ok() };
        self.record_purge(Vec::new(), false, purge).await;
    }

    async fn receive(
        &self,
        id: usize,
        file: File,
        pace: Pace,
        response: Response<CacheBody<Body>>,
    ) -> Ending {
        let head = head_of(file, &response, self.world.now());
        let start = head.bytes.start;
        self.world.record(|history, _| {
            let version = history.files.fetches[head.fetch].version;
            let download = &mut history.files.downloads[id];
            (download.head, download.version) = (Some(head), Some(version));
        });
        let mut body = response.into_body();
        let mut received = Vec::new();
        let mut frames = 0;
        loop {
            match pace {
                Pace::Stalls(after, time) if after == frames => sleep(time).await,
                Pace::HangsUp(after) if after == frames => return Ending::HungUp,
                _ => {}
            }
            let data = match body.frame().await {
                Some(Ok(frame)) => frame.into_data().expect("no file has trailers"),
                Some(Err(error)) => return Ending::Cut(error.source().unwrap_or(&error).to_string()),
                None => return Ending::Clean,
            };
            received.extend_from_slice(&data);
            let ledger = &mut self.world.history.lock().files;
            let latest_first = ledger.fetches.iter().rev().map(|fetch| fetch.version);
            let mut versions = ledger.downloads[id].version.into_iter().chain(latest_first);
            let version = versions.find(|version| file.content(*version)[start..].starts_with(&received));
            let download = &mut ledger.downloads[id];
            (download.version, download.received) = (version, received.len());
            frames += 1;
        }
    }

    /// Nobody warms files, so they are filled on demand under any strategy.
    fn layer_for(&self, file: File) -> CacheLayer {
        let strategy = Some(self.settings.strategy).filter(|strategy| !strategy.is_warmed_only());
        let layer = CacheLayer::new(&self.cache)
            .strategy(strategy.unwrap_or(Strategy::single_flight()))
            .ttl(self.settings.ttl)
            .jitter(0.0)
            .early_refresh(0.0)
            .stale_if_error(self.settings.stale_if_error)
            .max_body(file.max_body());
        if file == File::Sliced { layer.slice(SLICE) } else { layer }
    }
}

fn head_of<B>(file: File, response: &Response<B>, at: Moment) -> Head {
    let bytes = response.headers().get(CONTENT_RANGE).map_or(Some(0..file.length()), |range| {
        let range = range.to_str().ok()?.strip_prefix("bytes ")?;
        server::parse_bytes(range.strip_suffix(&format!("/{}", file.length()))?)
    });
    Head {
        fetch: server::fetch_of(response.headers()).expect("a success comes from the origin"),
        bytes: bytes.expect("a range is of the file"),
        cache: *response.extensions().get::<CacheStatus>().expect("the layer gives a status"),
        at,
    }
}
