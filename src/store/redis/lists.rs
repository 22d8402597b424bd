//! The two hashes that are read page by page: the warmed list, and the nodes' reports.

use std::str::FromStr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::fault::{Fault, Kind};
use super::link::Call;
use super::reply::{Items, is_no_expiry};
use super::shard::Lane;
use super::word::words;
use super::{RedisStore, script};
use crate::model::ids::Digest;
use crate::store::{Board, Listings, Reports, StoreResult, WARMED_PAGE, Warmed};

/// Of a larger fleet, only so many nodes are listed.
const MOST_REPORTS: usize = 10_000;

#[async_trait]
impl Listings for RedisStore {
    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        self.eval(&script::LIST_WARMED, self.warmed_keys(), words![url, listing]).await?;
        self.knew_list.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn find_warmed(&self, url: &Digest) -> StoreResult<Warmed> {
        // Read first: a list that is made while the script runs has not been lost.
        let knew_list = self.knew_list.load(Ordering::Relaxed);
        let mut reply = self.eval(&script::FIND_WARMED, self.warmed_keys(), words![url]).await?;
        let found = match reply.number()? {
            0 if !knew_list => return Ok(Warmed::Never),
            0 | 1 => Warmed::Unknown,
            2 => Warmed::Never,
            _ => Warmed::Listed(reply.bytes()?),
        };
        self.knew_list.store(true, Ordering::Relaxed);
        Ok(found)
    }

    async fn page_warmed(&self, cursor: u64) -> StoreResult<(u64, Vec<(Digest, Bytes)>)> {
        Ok(self.scan(Lane::Main, self.names.log("warmed"), cursor).await?)
    }

    /// The list and the records are in different slots. The records go first, so that a crash
    /// between the steps leaves no record that nothing lists.
    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        if self.find_warmed(url).await? == Warmed::Listed(listing.clone()) {
            let command = |name| Call::Command { name, key: self.names.records(url), args: words![] };
            if is_no_expiry(&self.router.call(&command("PTTL")).await?) {
                self.router.call(&command("DEL")).await?;
            }
            let args = words![url, listing];
            self.eval(&script::UNLIST_WARMED, vec![self.names.log("warmed")], args).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Reports for RedisStore {
    async fn put_report(&self, board: Board, id: Uuid, report: Bytes, keep_for: Duration) -> StoreResult<()> {
        let args = words![id, report, keep_for];
        self.eval(&script::REPORT, vec![self.names.reports(board)], args).await?;
        Ok(())
    }

    async fn reports(&self, board: Board) -> StoreResult<Vec<(Uuid, Bytes)>> {
        let (mut cursor, mut reports) = (0, Vec::new());
        // Every node reads the personal paths as it starts, and must not open a second connection for that.
        let lane = if matches!(board, Board::PersonalPaths) { Lane::Main } else { Lane::Bulk };
        loop {
            let (next, page) = self.scan(lane, self.names.reports(board), cursor).await?;
            reports.extend(page);
            if next == 0 || reports.len() >= MOST_REPORTS {
                return Ok(reports);
            }
            cursor = next;
        }
    }
}

impl RedisStore {
    /// A page of a hash, without the fields whose names are no `T`, such as the warmed list's `state`.
    async fn scan<T: FromStr>(
        &self,
        lane: Lane,
        key: String,
        cursor: u64,
    ) -> Result<(u64, Vec<(T, Bytes)>), Fault> {
        let call = Call::Command { name: "HSCAN", key, args: words![cursor, "COUNT", WARMED_PAGE] };
        let mut reply = match self.router.call_on(lane, &call).await {
            Err(fault) if fault.kind == Kind::WrongType => return Ok((0, Vec::new())),
            reply => Items::of(reply?)?,
        };
        let (next, mut fields) = (reply.parse()?, reply.array()?);
        let mut page = Vec::new();
        while !fields.is_empty() {
            if let (Ok(name), value) = (fields.parse(), fields.bytes()?) {
                page.push((name, value));
            }
        }
        Ok((next, page))
    }

    fn warmed_keys(&self) -> Vec<String> {
        vec![self.names.log("head"), self.names.log("warmed")]
    }
}
