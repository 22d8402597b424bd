//! The rows of the table.

mod bodies;
mod checks;
mod cold_start;
mod expiry;
mod files;
mod growth;
mod herd;
mod hits;
mod http2;
mod in_process;
mod layer;
mod memory;
mod misses;
mod posts;
mod redis_load;
mod streaming;
mod trace;
mod upkeep;
mod values;
mod write_rate;
mod writes;

use anyhow::Result;
use clap::ValueEnum;

use crate::lab::Lab;
use crate::wrk::Traffic;
use crate::{page, report};

#[derive(Clone, Copy, ValueEnum)]
pub enum Row {
    /// 1 KiB hits from the near cache
    Near,
    /// The same over 10,000 keys
    Keys,
    /// 100 KiB hits from the near cache
    Large,
    /// 1 KiB hits from Redis alone, on one key
    Redis,
    /// 1 KiB hits from Redis alone, on 10,000 keys
    Spread,
    /// 1 KiB hits over HTTP/2
    Http2,
    /// The origin says no-store, over 10,000 URLs
    Private,
    /// The origin says no-store, on a route that also has shareable pages
    PrivateMixed,
    /// The origin says no-store, on one URL
    PrivateOne,
    /// Hits, of which a sample is checked
    Verify,
    /// Requests in shadow mode
    Shadow,
    /// Origin calls on a trace, with pages of 8 KiB in 16 MiB
    Trace,
    /// Memory for 10,000 pages of 1 KiB
    Memory,
    /// The layer in process, with a store in memory
    Layer,
    /// The layer in process, on Redis
    LayerRedis,
    /// gRPC calls in process
    Grpc,
    /// POST requests in process, cached by their bodies
    ByBody,
    /// A function's value, on Redis
    Value,
    /// Lists of values, on Redis
    GetMany,
    /// Lists of purges, on Redis
    PurgeMany,
    /// A warm-up, on Redis
    Warm,
    /// Every URL is new
    Misses,
    /// Redis's work for one miss
    Cost,
    /// Redis's work for one write, on 24 nodes
    WriteCost,
    /// 5,000 writes a second, on 48 nodes
    WriteRate,
    /// A POST to a new URL
    Posts,
    /// Redis's load under 3, 12 and 48 nodes
    Fleet,
    /// Requests that bypass the cache
    Bypass,
    /// Herds over three nodes
    Herd,
    /// A herd for a body that takes 6 s
    Streaming,
    /// 20 clients of a cold file of 200 MB
    Files,
    /// A seek in a cold file: 1 MB, from 150 MB on
    Seek,
    /// Hits on one key from two threads
    Threads,
    /// Ten times the keys, and 100,000 purges behind them
    Growth,
    /// Untouched pages after a million writes
    Writes,
    /// Latency and origin calls across expiries
    Expiry,
    /// 5,000 cold keys, on an origin of limited capacity
    ColdStart,
}

impl Row {
    /// These time calls in this process, which should not wait for a second thread to wake.
    pub fn is_on_one_thread(self) -> bool {
        use Row::*;
        matches!(self, Layer | LayerRedis | Grpc | ByBody | Value | GetMany | PurgeMany | Warm)
    }

    pub async fn measure(self, lab: &Lab) -> Result<()> {
        if let Some(help) = self.to_possible_value().as_ref().and_then(|value| value.get_help()) {
            report::heading(&help.to_string());
        }
        match self {
            Self::Near => hits::near(lab, page::SMALL, 1).await,
            Self::Keys => hits::near(lab, page::SMALL, 10_000).await,
            Self::Large => hits::near(lab, page::LARGE, 1).await,
            Self::Redis => hits::from_redis(lab, 1).await,
            Self::Spread => hits::from_redis(lab, 10_000).await,
            Self::Http2 => http2::measure(lab).await,
            Self::Private => misses::private(lab, Traffic::Private(10_000)).await,
            Self::PrivateMixed => misses::private(lab, Traffic::PrivateAmongShared(10_000)).await,
            Self::PrivateOne => misses::private(lab, Traffic::Private(1)).await,
            Self::Verify => checks::verify(lab).await,
            Self::Shadow => checks::shadow(lab).await,
            Self::Trace => trace::measure(lab).await,
            Self::Memory => memory::measure(lab).await,
            Self::Layer => layer::in_memory(lab).await,
            Self::LayerRedis => layer::on_redis(lab).await,
            Self::Grpc => bodies::grpc(lab).await,
            Self::ByBody => bodies::by_body(lab).await,
            Self::Value => values::single(lab).await,
            Self::GetMany => values::lists(lab).await,
            Self::PurgeMany => upkeep::purge_many(lab).await,
            Self::Warm => upkeep::warm(lab).await,
            Self::Misses => misses::new_urls(lab).await,
            Self::Cost => redis_load::of_one_miss(lab).await,
            Self::WriteCost => redis_load::of_one_write(lab).await,
            Self::WriteRate => write_rate::measure().await,
            Self::Posts => posts::measure(lab).await,
            Self::Fleet => redis_load::of_fleets(lab).await,
            Self::Bypass => hits::bypass(lab).await,
            Self::Herd => herd::measure(lab).await,
            Self::Streaming => streaming::measure(lab).await,
            Self::Files => files::measure(lab, files::CROWD).await,
            Self::Seek => files::measure(lab, files::SEEK).await,
            Self::Threads => in_process::threads(lab).await,
            Self::Growth => growth::measure(lab).await,
            Self::Writes => writes::measure().await,
            Self::Expiry => expiry::measure(lab).await,
            Self::ColdStart => cold_start::measure(lab).await,
        }
    }
}
