//! A URL's records, as the fields of one hash.

use async_trait::async_trait;
use bytes::Bytes;
use fred::types::Value;
use uuid::Uuid;

use super::fault::Kind;
use super::link::Call;
use super::reply::{Items, bytes_of};
use super::word::words;
use super::{RedisStore, names, script};
use crate::model::ids::Digest;
use crate::store::{Place, Put, Records, StoreResult};

#[async_trait]
impl Records for RedisStore {
    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        let call = Call::Read { key: self.names.records(&place.key), field: names::field(place.variant) };
        match self.router.call(&call).await {
            Ok(frame) => Ok(bytes_of(frame)),
            Err(fault) if fault.kind == Kind::WrongType => Ok(None),
            Err(fault) => Err(fault.into()),
        }
    }

    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>> {
        let call = Call::Command { name: "HKEYS", key: self.names.records(url), args: Vec::new() };
        let mut fields = match self.router.call(&call).await {
            Err(fault) if fault.kind == Kind::WrongType => return Ok(Vec::new()),
            reply => Items::of(reply?)?,
        };
        // The field `main` is no digest.
        Ok(std::iter::from_fn(|| (!fields.is_empty()).then(|| fields.text(|name| name.parse().ok())))
            .flatten()
            .collect())
    }

    async fn touch(&self, place: &Place) -> StoreResult<bool> {
        let (keys, args) = (vec![self.names.records(&place.key)], words![names::field(place.variant)]);
        Ok(self.eval(&script::TOUCH, keys, args).await?.number()? == 1)
    }

    async fn put_if_newer(&self, put: &Put) -> StoreResult<bool> {
        let keys = vec![self.names.records(&put.place.key)];
        Ok(self.eval(&script::COMMIT, keys, put_args(None, put)).await?.number()? == 1)
    }

    async fn remove(&self, place: &Place, id: Uuid) -> StoreResult<()> {
        let args = words![names::field(place.variant), Bytes::copy_from_slice(id.as_bytes())];
        self.eval(&script::REMOVE, vec![self.names.records(&place.key)], args).await?;
        Ok(())
    }
}

/// For `commit.lua`.
pub(super) fn put_args(token: Option<Uuid>, put: &Put) -> Vec<Value> {
    let mut args = words![token, put.record.clone(), put.keep_for];
    if let Some(variant) = &put.place.variant {
        args.extend(words![variant, put.index.clone(), u64::from(fastrand::u32(..))]);
    }
    args
}
