//! What callers do with values, each call noted in the ledger.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::timeout;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::loader::PANIC;
use super::{Got, Item, Kind, Load, Loaded, Maker, Read, Subject, Write};
use crate::simulation::history::NEVER;
use crate::simulation::process::Process;
use crate::warm::Warming;
use crate::{CacheStatus, LoadError, Purge, Reason, ValueCache, WarmOutcome};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum How {
    /// A call for each key, side by side.
    One,
    Many,
    Warm,
}

impl Process {
    /// What each key got, or `None` if the caller gave up.
    pub(in crate::simulation) async fn read(
        &self,
        kind: Kind,
        keys: &[u8],
        how: How,
        patience: Duration,
    ) -> Option<Vec<Got>> {
        self.finish_reads(self.begin_reads(kind, keys, how), patience).await
    }

    /// Returns the value, which is the number of its load.
    pub(in crate::simulation) async fn put(&self, item: Item) -> usize {
        let id = self.world.record(|history, now| {
            let (pid, by, loads) =
                (self.pid, Maker::Put { purge: history.purges.len() }, &mut history.values.loads);
            loads.push(Load { pid, item, by, result: Loaded::Found, parts: 0..0, during: now..NEVER });
            loads.len() - 1
        });
        let put = async { self.values(item.0).put(&item.1, id).await.is_ok() };
        self.record_write(Subject::Key(item), false, put).await;
        self.world.record(|history, now| history.values.loads[id].during.end = now);
        id
    }

    /// Returns whether the store confirmed it.
    pub(in crate::simulation) async fn purge_key(&self, item: Item) -> bool {
        let purge = async { self.values(item.0).purge(&item.1).await.is_ok() };
        self.record_write(Subject::Key(item), false, purge).await
    }

    pub(in crate::simulation) async fn purge_tag(&self, tag: &'static str, soft: bool) -> bool {
        let purge = if soft { Purge::tag(tag).soft() } else { Purge::tag(tag) };
        self.record_write(Subject::Tag(tag), soft, async { self.cache.purge(purge).await.is_ok() }).await
    }

    async fn record_write(&self, subject: Subject, soft: bool, write: impl Future<Output = bool>) -> bool {
        self.world
            .record(|history, _| history.values.writes.push(Write { subject, purge: history.purges.len() }));
        self.record_purge(Vec::new(), soft, write).await
    }

    pub(super) fn begin_reads(&self, kind: Kind, keys: &[u8], how: How) -> Range<usize> {
        self.world.record(|history, now| {
            let reads = &mut history.values.reads;
            let all = reads.len()..reads.len() + keys.len();
            reads.extend(all.clone().zip(keys).map(|(id, key)| {
                let list = if how == How::Many { all.clone() } else { id..id + 1 };
                Read { pid: self.pid, item: Item(kind, *key), how, list, during: now..NEVER, got: None }
            }));
            all
        })
    }

    pub(super) async fn finish_reads(&self, reads: Range<usize>, patience: Duration) -> Option<Vec<Got>> {
        let mut lists: Vec<_> =
            self.world.history.lock().values.reads[reads].iter().map(|read| read.list.clone()).collect();
        lists.dedup();
        let calls = lists.into_iter().map(async |list| {
            let call = AssertUnwindSafe(self.call(list.clone())).catch_unwind();
            let got = timeout(patience, call).await.ok().map(|call| match call {
                Ok(got) => got,
                Err(panic) if panic.downcast_ref() == Some(&PANIC) => vec![Got::Failed; list.len()],
                Err(panic) => resume_unwind(panic),
            });
            self.world.record(|history, now| {
                for (index, read) in history.values.reads[list].iter_mut().enumerate() {
                    (read.during.end, read.got) = (now, got.as_ref().map(|got| got[index]));
                }
            });
            got
        });
        let got: Option<Vec<_>> = self.in_turn(join_all(calls)).await.into_iter().collect();
        Some(got?.concat())
    }

    async fn call(&self, list: Range<usize>) -> Vec<Got> {
        let reads = self.world.history.lock().values.reads[list.clone()].to_vec();
        let (Read { item: Item(kind, key), how, .. }, first, node) = (&reads[0], list.start, self.clone());
        match (kind, how) {
            (Kind::Receipt, _) => {
                vec![self.get_receipt(first, *key, *how == How::Warm).await.unwrap_or(Got::Failed)]
            }
            (_, How::One) => {
                let value = self.values(*kind).get_or_load(key, move || node.load_one(first)).await;
                vec![value.map_or_else(got_error, got_value)]
            }
            (_, How::Many) => {
                let keys: Vec<_> = reads.iter().map(|read| read.item.1).collect();
                let asked = keys.clone();
                let read_of =
                    move |key| first + asked.iter().position(|it| *it == key).expect("a key of the list");
                let load = move |keys: Vec<u8>| node.load(keys.into_iter().map(&read_of).collect());
                match self.values(*kind).get_many(keys, load).await {
                    Ok(values) => values.into_iter().map(got_value).collect(),
                    Err(error) => vec![got_error(error); list.len()],
                }
            }
            (_, How::Warm) => {
                let outcomes = self.values(*kind).warm([*key], 1, move |_| node.load_one(first)).await;
                vec![Got::Warmed(outcomes == [WarmOutcome::Stored])]
            }
        }
    }

    async fn get_receipt(&self, read: usize, key: u8, warm: bool) -> Result<Got, BoxError> {
        let node = self.clone();
        let handler = service_fn(move |_: Request<String>| {
            let page = |made: Result<Option<usize>, usize>| match made {
                Ok(Some(load)) => Ok(Response::new(Body::from(load.to_string()))),
                _ => Err(BoxError::from("the origin is down")),
            };
            node.clone().load_one(read).map(page).boxed()
        });
        let request = Request::get(format!("/receipts/{key}"));
        let request = if warm { request.extension(Warming::default()) } else { request };
        let response = self.layer.layer(handler).oneshot(request.body(String::new())?).boxed().await?;
        let cache = *response.extensions().get::<CacheStatus>().expect("the layer gives a status");
        Ok(match response.status() {
            status if warm => Got::Warmed(WarmOutcome::of(status, cache) == WarmOutcome::Stored),
            StatusCode::OK => Got::Value(str::from_utf8(&response.collect().await?.to_bytes())?.parse()?),
            StatusCode::NOT_FOUND => Got::Missing,
            _ if cache.reason() == Some(Reason::Timeout) => Got::TimedOut,
            _ => Got::Failed,
        })
    }

    /// Made anew for each call, since all that have one name must share everything.
    fn values(&self, kind: Kind) -> ValueCache<u8, usize> {
        let settings = &self.settings;
        ValueCache::new(&self.cache, if kind == Kind::Price { "price" } else { "total" })
            .strategy(settings.strategy)
            .ttl(settings.ttl)
            .negative_ttl(settings.negative_ttl)
            .jitter(settings.jitter)
            .stale_if_error(settings.stale_if_error)
            .early_refresh(settings.early_refresh)
            .tags(move |key: &u8, _: Option<&usize>| [Item(kind, *key).tag()])
    }
}

fn got_value(value: Option<Arc<usize>>) -> Got {
    value.map_or(Got::Missing, |load| Got::Value(*load))
}

fn got_error(error: LoadError<usize>) -> Got {
    match error {
        LoadError::Load(load) => Got::Error(*load),
        LoadError::Failed => Got::Failed,
        LoadError::TimedOut => Got::TimedOut,
        LoadError::Overloaded | LoadError::InvalidKey(_) | LoadError::Cycle => {
            panic!("no run gives cause for {error:?}")
        }
    }
}
