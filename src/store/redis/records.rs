//! A URL's records, as the fields of one hash.

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::fault::Kind;
use super::link::Call;
use super::names::Field;
use super::reply::{Items, bytes_of};
use super::word::{Words, words};
use super::{RedisStore, script};
use crate::model::ids::Digest;
use crate::store::{Place, Put, Records, StoreResult};

#[async_trait]
impl Records for RedisStore {
    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        let args = words![Field(place.variant)];
        let call = Call::Command { name: "HGET", key: self.names.records(&place.key), args };
        match self.router.call(&call).await {
            Ok(frame) => Ok(bytes_of(frame)),
            Err(fault) if fault.kind == Kind::WrongType => Ok(None),
            Err(fault) => Err(fault.into()),
        }
    }

    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>> {
        let call = Call::Command { name: "HKEYS", key: self.names.records(url), args: words![] };
        let mut fields = match self.router.call(&call).await {
            Err(fault) if fault.kind == Kind::WrongType => return Ok(Vec::new()),
            reply => Items::of(reply?)?,
        };
        // The field `main` is no digest.
        Ok(std::iter::from_fn(|| (!fields.is_empty()).then(|| fields.parse())).flatten().collect())
    }

    async fn touch(&self, place: &Place) -> StoreResult<bool> {
        let (keys, args) = (vec![self.names.records(&place.key)], words![Field(place.variant)]);
        Ok(self.eval(&script::TOUCH, keys, args).await?.number()? == 1)
    }

    async fn put_if_newer(&self, put: &Put) -> StoreResult<bool> {
        let keys = vec![self.names.records(&put.place.key)];
        Ok(self.eval(&script::COMMIT, keys, put_args(None, put)).await?.number()? == 1)
    }

    async fn remove(&self, place: &Place, id: Uuid) -> StoreResult<()> {
        let args = words![Field(place.variant), id.as_bytes().as_slice()];
        self.eval(&script::REMOVE, vec![self.names.records(&place.key)], args).await?;
        Ok(())
    }
}

/// For `commit.lua`.
pub(super) fn put_args(token: Option<Uuid>, put: &Put) -> Words {
    let args = words![token, put.record, put.keep_for];
    let Some(variant) = &put.place.variant else { return args };
    args.and(variant).and(&put.index).and(&u64::from(fastrand::u32(..)))
}
