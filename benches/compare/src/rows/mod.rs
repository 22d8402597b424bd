//! The rows of the table.

mod cold_start;
mod expiry;
mod files;
mod growth;
mod herd;
mod hits;
mod in_process;
mod misses;
mod posts;
mod redis_load;
mod streaming;
mod write_rate;
mod writes;

use anyhow::Result;
use clap::ValueEnum;

use crate::lab::Lab;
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
    /// The origin says no-store
    Private,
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
    /// A file of 200 MB, in slices
    Files,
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
            Self::Private => misses::private(lab).await,
            Self::Misses => misses::new_urls(lab).await,
            Self::Cost => redis_load::of_one_miss(lab).await,
            Self::WriteCost => redis_load::of_one_write(lab).await,
            Self::WriteRate => write_rate::measure().await,
            Self::Posts => posts::measure(lab).await,
            Self::Fleet => redis_load::of_fleets(lab).await,
            Self::Bypass => hits::bypass(lab).await,
            Self::Herd => herd::measure(lab).await,
            Self::Streaming => streaming::measure(lab).await,
            Self::Files => files::measure(lab).await,
            Self::Threads => in_process::threads(lab).await,
            Self::Growth => growth::measure(lab).await,
            Self::Writes => writes::measure().await,
            Self::Expiry => expiry::measure(lab).await,
            Self::ColdStart => cold_start::measure(lab).await,
        }
    }
}
