//! The leases, with the fields and the rules of the scripts in `redis/lua/`.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use crate::model::ids::Digest;
use crate::store::{Claim, Known, Lease, Parting, Renewal, Stance, Suspect, YIELD};

/// Each belongs to a fill that is under way or has just ended, so the caps on fills and waiting bound them.
#[derive(Default)]
pub(super) struct LeaseTable(pub(super) HashMap<Digest, Fields>);

#[derive(Default)]
pub(super) struct Fields {
    holder: Option<Uuid>,
    is_awaited: bool,
    head: Option<Bytes>,
    suspect: Option<Uuid>,
    doubt: Option<Suspect>,
    note: Bytes,
    note_for: [Option<Uuid>; 3],
    is_paused: bool,
    /// Of the hold or the pause. If more than this remains, the clock has been set back.
    length: Duration,
    until: Duration,
}

fn is_same_node(one: Uuid, other: Uuid) -> bool {
    one.as_u64_pair().0 == other.as_u64_pair().0
}

impl LeaseTable {
    pub(super) fn acquire(&mut self, lease: &Lease, known: &Known, now: Duration) -> Claim {
        let fields = self.fields(lease, now);
        if fields.holder.is_some() || fields.is_paused {
            fields.until = fields.until.min(now.saturating_add(fields.length));
        }
        let remaining = fields.until.saturating_sub(now);
        let awaited = known.awaited.map(|(holder, _)| holder);
        if fields.is_paused || (awaited.is_some() && fields.note_for.contains(&awaited)) {
            return Claim::Noted { note: fields.note.clone(), pause: fields.is_paused.then_some(remaining) };
        }
        let is_rival =
            |holder: &Uuid| *holder != lease.token && known.awaited != Some((*holder, Stance::TakesOver));
        if let Some(holder) = fields.holder.filter(is_rival) {
            fields.is_awaited = true;
            let head = fields.head.clone().filter(|_| known.awaited != Some((holder, Stance::HasHead)));
            return Claim::Held { holder, remaining, head };
        }
        let own_suspect = fields.suspect.filter(|suspect| is_same_node(*suspect, lease.token));
        if let Some(suspect) = own_suspect
            && (fields.holder.is_none()
                && fields.is_awaited
                && known.awaited != Some((suspect, Stance::Waits)))
        {
            return Claim::Held { holder: suspect, remaining: YIELD, head: None };
        }
        if let Some(looks_for) = known.looks_for {
            fields.is_awaited |= !looks_for.is_zero();
            if fields.holder.is_none() {
                fields.until = fields.until.max(now.saturating_add(looks_for));
            }
            return Claim::Free;
        }
        if fields.holder.replace(lease.token).is_some_and(|holder| holder != lease.token) {
            fields.head = None;
            fields.suspect = None;
        }
        fields.length = lease.length;
        fields.until = now.saturating_add(lease.length);
        Claim::Won { suspect: fields.doubt.filter(|_| fields.suspect.is_some() && own_suspect.is_none()) }
    }

    pub(super) fn is_held_by(&self, lease: &Lease, now: Duration) -> bool {
        self.0.get(&lease.name).is_some_and(|fields| fields.holder == Some(lease.token) && now < fields.until)
    }

    pub(super) fn renew(&mut self, lease: &Lease, head: Option<Bytes>, now: Duration) -> Renewal {
        let fields = self.fields(lease, now);
        if fields.holder != Some(lease.token) {
            return Renewal::Lost;
        }
        fields.length = lease.length;
        fields.until = now.saturating_add(lease.length);
        fields.head = head.or(fields.head.take());
        if fields.is_awaited { Renewal::Awaited } else { Renewal::Unawaited }
    }

    /// Returns whether to wake the waiters.
    pub(super) fn release(&mut self, lease: &Lease, parting: &Parting, now: Duration) -> bool {
        let token = Some(lease.token);
        let Fields { holder, is_awaited, suspect, note_for, is_paused, .. } = *self.fields(lease, now);
        let wakes = is_awaited || holder != token;
        let has_answered = suspect == token && matches!(parting, Parting::Note { pause: None, .. });
        if holder != token && !has_answered && (holder.is_some() || is_paused || note_for.contains(&token)) {
            return wakes;
        }
        self.0.remove(&lease.name);
        match parting {
            Parting::Suspicion(doubt, time) => {
                let until = now.saturating_add(*time);
                self.0.insert(
                    lease.name,
                    Fields { suspect: token, doubt: Some(*doubt), is_awaited, until, ..Fields::default() },
                );
            }
            Parting::Note { note, pause } if wakes || pause.is_some() => {
                let fields = Fields {
                    note: note.clone(),
                    note_for: [token, suspect, holder],
                    is_paused: pause.is_some(),
                    length: pause.unwrap_or_default(),
                    until: now.saturating_add(pause.unwrap_or(lease.length)),
                    ..Fields::default()
                };
                self.0.insert(lease.name, fields);
            }
            Parting::Note { .. } | Parting::Nothing => {}
        }
        wakes
    }

    pub(super) fn drop_expired(&mut self, now: Duration) {
        self.0.retain(|_, fields| fields.until > now);
    }

    /// They are empty if the lease has run out.
    fn fields(&mut self, lease: &Lease, now: Duration) -> &mut Fields {
        // Leases that have run out go before the map grows.
        if self.0.len() == self.0.capacity() {
            self.drop_expired(now);
        }
        let fields = self.0.entry(lease.name).or_default();
        if fields.until <= now {
            *fields = Fields::default();
        }
        fields
    }
}
