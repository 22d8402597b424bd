//! The arguments and replies of the scripts that take and free a lease.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::fault::Fault;
use super::records::put_args;
use super::reply::Items;
use super::word::{Words, words};
use super::{RedisStore, names, script};
use crate::store::{Claim, Known, Lease, Leases, Parting, Put, Renewal, Stance, StoreResult, Suspect};

#[async_trait]
impl Leases for RedisStore {
    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim> {
        let keys = vec![self.names.records(&lease.place.key), self.names.lease(lease)];
        Ok(read_claim(self.eval(&script::ACQUIRE, keys, acquire_args(lease, known)).await?)?)
    }

    async fn renew(&self, lease: &Lease, head: Option<Bytes>) -> StoreResult<Renewal> {
        let mut args = words![lease.token, lease.length];
        args.extend(head);
        let reply = self.eval(&script::RENEW, vec![self.names.lease(lease)], args).await;
        Ok(match self.wake_after(reply, lease).await? {
            0 => Renewal::Lost,
            1 => Renewal::Unawaited,
            _ => Renewal::Awaited,
        })
    }

    async fn commit(&self, lease: &Lease, put: &Put) -> StoreResult<bool> {
        let keys = vec![self.names.records(&put.place.key), self.names.lease(lease)];
        let reply = self.eval(&script::COMMIT, keys, put_args(Some(lease.token), put)).await;
        Ok(self.wake_after(reply, lease).await? == 1)
    }

    async fn release(&self, lease: &Lease, parting: &Parting) -> StoreResult<()> {
        let args = match parting {
            Parting::Nothing => words![lease.token],
            Parting::Suspicion(Suspect::Failed, time) => words![lease.token, "failed", *time],
            Parting::Suspicion(Suspect::Slow, time) => words![lease.token, "slow", *time],
            Parting::Note { note, pause: None } => words![lease.token, "note", lease.length, note],
            Parting::Note { note, pause: Some(pause) } => words![lease.token, "pause", *pause, note],
        };
        let reply = self.eval(&script::RELEASE, vec![self.names.lease(lease)], args).await;
        self.wake_after(reply, lease).await?;
        Ok(())
    }
}

impl RedisStore {
    /// For the reply of a script that returns a number, and then whether it woke the lease's waiters.
    async fn wake_after(&self, reply: Result<Items, Fault>, lease: &Lease) -> Result<u64, Fault> {
        let reply = reply.and_then(|mut reply| Ok((reply.number()?, reply.number()? == 1)));
        // A refused write has freed the lease too.
        if !matches!(reply, Ok((_, false))) {
            Box::pin(self.publish_for_script(self.names.lease(lease), || names::lease_push(&lease.name)))
                .await;
        }
        reply.map(|(number, _)| number)
    }
}

fn acquire_args(lease: &Lease, known: &Known) -> Words {
    let mut args = words![lease.token, lease.length];
    if lease.place.variant.is_some() || *known != Known::default() {
        args =
            args.and(&known.record_id).and(&lease.place.variant).and(&known.keep_for).and(&known.looks_for);
    }
    if let Some((holder, stance)) = known.awaited {
        let stance = match stance {
            Stance::Waits => "waits",
            Stance::Retries => "retries",
            Stance::HasHead => "has head",
            Stance::TakesOver => "takes over",
        };
        args = args.and(&holder).and(stance);
    }
    args
}

fn read_claim(mut reply: Items) -> Result<Claim, Fault> {
    Ok(match reply.number()? {
        0 => Claim::Changed(reply.bytes()?),
        1 => Claim::Noted { note: reply.bytes()?, pause: None },
        2 => Claim::Won {
            suspect: match reply.number()? {
                0 => None,
                1 => Some(Suspect::Failed),
                _ => Some(Suspect::Slow),
            },
        },
        3 => Claim::Held {
            holder: reply.text(|token| Uuid::try_parse(token).ok())?,
            remaining: Duration::from_millis(reply.number()?),
            head: Some(reply.bytes()?).filter(|head| !head.is_empty()),
        },
        4 => Claim::Noted { note: reply.bytes()?, pause: Some(Duration::from_millis(reply.number()?)) },
        5 => Claim::Free,
        _ => return Err(Fault::unexpected_reply()),
    })
}
