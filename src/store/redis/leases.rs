//! The arguments and replies of the scripts that take and free a lease.

use std::time::Duration;

use fred::types::Value;

use super::RedisStore;
use super::fault::Fault;
use super::names;
use super::reply::Items;
use super::script::{self, Script};
use super::word::{Word, words};
use crate::store::{Change, Claim, Commit, Known, Lease, Push};

impl RedisStore {
    pub(super) async fn acquire_lease(&self, lease: &Lease, known: &Known) -> Result<Claim, Fault> {
        let names = &self.names;
        let keys = || vec![names.records(&lease.place.key), names.lease(lease)];
        if lease.is_main() && *known == Known::default() {
            let reply = self.eval(&script::OPEN, keys(), words![lease.token, lease.length]).await?;
            if let Some(claim) = read_claim(reply)? {
                return Ok(claim);
            }
        }
        let args = words![
            known.record_id.clone(),
            known.awaited.clone(),
            names::field(lease.place.variant),
            lease.token,
            lease.length,
            known.keep_for,
            known.looks_for,
            known.declined.clone(),
        ];
        let mut keys = keys();
        keys.extend([names.note(lease), names.head(lease)]);
        read_claim(self.eval(&script::ACQUIRE, keys, args).await?)?.ok_or_else(Fault::unexpected_reply)
    }

    pub(super) async fn commit_lease(&self, lease: &Lease, commit: &Commit) -> Result<bool, Fault> {
        let names = &self.names;
        // Health goes by script, and a lease that was freed must not hide that commits keep failing.
        if matches!(commit, Commit { change: Change::Nothing, note: None, .. }) {
            let args = words![lease.token, names.channel(), names::write_push(Push::Lease(lease.name))];
            return self.eval_and_wake(&script::RELEASE, lease, vec![names.lease(lease)], args).await;
        }
        let mut keys = vec![names.records(&lease.place.key), names.lease(lease)];
        keys.extend(commit.note.as_ref().map(|_| names.note(lease)));
        keys.extend((!lease.is_main()).then(|| names.lease(&Lease { name: lease.place.key, ..*lease })));
        self.eval_and_wake(&script::COMMIT, lease, keys, commit_args(lease, commit)).await
    }

    /// Runs a script that says whether it has had its effect, and whether the lease was awaited.
    pub(super) async fn eval_and_wake(
        &self,
        script: &'static Script,
        lease: &Lease,
        keys: Vec<String>,
        args: Vec<Value>,
    ) -> Result<bool, Fault> {
        let reply = self.eval(script, keys, args).await;
        let reply = reply.and_then(|mut reply| Ok((reply.number()? == 1, reply.number()? == 1)));
        // A refused write has freed the lease too.
        if !matches!(reply, Ok((_, false))) {
            Box::pin(self.publish_for_script(self.names.lease(lease), Push::Lease(lease.name))).await;
        }
        reply.map(|(is_done, _)| is_done)
    }
}

/// `None` if `open.lua` has left it undecided.
fn read_claim(mut reply: Items) -> Result<Option<Claim>, Fault> {
    Ok(Some(match reply.number()? {
        0 => Claim::Changed(reply.bytes()?),
        1 => Claim::Noted(reply.bytes()?),
        2 => Claim::Won,
        3 => Claim::Held {
            holder: reply.bytes()?,
            remaining: Duration::from_millis(reply.number()?),
            head: Some(reply.bytes()?).filter(|head| !head.is_empty()),
        },
        4 => Claim::Paused { note: reply.bytes()?, remaining: Duration::from_millis(reply.number()?) },
        5 => Claim::Free,
        _ => return Ok(None),
    }))
}

fn commit_args(lease: &Lease, Commit { change, note, pause }: &Commit) -> Vec<Value> {
    /// The token, and the longest change.
    const BEFORE_NOTE: usize = 7;
    let token = lease.token;
    let mut args = match change {
        Change::Put { record, keep_for } if note.is_none() => words![token, record.clone(), *keep_for],
        Change::Put { record, keep_for } => {
            words![token, record.clone(), *keep_for, "put", names::field(None)]
        }
        Change::PutVariant { variant, record, index, keep_for } => {
            let random = u64::from(fastrand::u32(..));
            words![token, record.clone(), *keep_for, "variant", variant, index.clone(), random]
        }
        Change::Remove => words![token, "", "", "remove", names::field(lease.place.variant)],
        Change::Nothing => words![token, "", "", "nothing"],
    };
    if let Some(note) = note {
        args.resize(BEFORE_NOTE, "".into_word());
        args.extend([note.clone().into_word(), lease.length.into_word()]);
        args.extend(pause.map(Word::into_word));
    }
    args
}
