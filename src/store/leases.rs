//! The right to fill one place, and what its holders tell those who wait.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::records::{Place, Put};
use crate::error::StoreResult;
use crate::model::ids::Digest;

/// How long a node whose fill has failed leaves the lease to the other nodes that were waiting.
pub(crate) const YIELD: Duration = Duration::from_millis(100);

/// Every method is safe to send twice. Waiters are woken only if the lease was awaited, or may have been.
#[async_trait]
pub(crate) trait Leases: Send + Sync {
    /// Tries, in this order: a record that the caller has not seen, a pause, the note of the holder that it
    /// awaited, and the lease. A caller that is left waiting marks the lease as awaited. A token that holds the
    /// lease wins it again, whatever has been stored.
    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim>;

    /// Extends the lease, if the token holds it. A `head` goes to all who wait, and wakes them.
    async fn renew(&self, lease: &Lease, head: Option<Bytes>) -> StoreResult<Renewal>;

    /// [`put_if_newer`](super::Records::put_if_newer), and then [`release`](Self::release) with nothing to tell.
    /// A refused write still frees the lease, and then is an error.
    async fn commit(&self, lease: &Lease, put: &Put) -> StoreResult<bool>;

    /// Frees the lease, unless another token holds it. A note from the suspect frees it even then. A token that has
    /// lost the lease cannot know who awaited it, so it always wakes the waiters.
    async fn release(&self, lease: &Lease, parting: &Parting) -> StoreResult<()>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    pub(crate) place: Place,
    /// Names the lease among those of all URLs, and is what a push carries.
    pub(crate) name: Digest,
    /// Its first half names the node.
    pub(crate) token: Uuid,
    pub(crate) length: Duration,
}

impl Lease {
    /// The name of the lease that only nodes with a sick origin seek, in place of the one with this name.
    pub(crate) fn name_among_sick(name: Digest) -> Digest {
        Digest::of(&[name.0.as_slice(), b"sick"].concat())
    }
}

/// What a node knows already when it asks for a lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Known {
    /// The first [`RECORD_ID_LEN`](super::RECORD_ID_LEN) bytes of the record that it found and cannot use.
    pub(crate) record_id: Bytes,
    /// On winning, records of this URL that would expire sooner are kept for this long.
    pub(crate) keep_for: Option<Duration>,
    /// The node is not to fill now, so it leaves a free lease to others. It awaits them for this long.
    pub(crate) looks_for: Option<Duration>,
    /// The holder that it has been waiting for.
    pub(crate) awaited: Option<(Uuid, Stance)>,
}

/// How far a node has come with the holder that it awaits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stance {
    Waits,
    /// The holder was its own fill, which has failed. It has yet to give the other nodes their turn.
    Retries,
    /// It has the holder's head, and waits for the end.
    HasHead,
    /// It has given up on the holder's fill, and takes the lease over.
    TakesOver,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The record at the place, or at the URL's main place if the variant is absent, has another id.
    Changed(Bytes),
    /// The awaited holder ended with this note. With a `pause`, nobody may fill for that long.
    Noted { note: Bytes, pause: Option<Duration> },
    /// Nobody holds the lease, and the caller was only looking.
    Free,
    /// The fill is a second opinion if another node's origin is suspect.
    Won { suspect: Option<Suspect> },
    /// The caller is to look again after `remaining` at the latest.
    Held { holder: Uuid, remaining: Duration, head: Option<Bytes> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Renewal {
    Lost,
    Unawaited,
    Awaited,
}

/// Why a holder's origin is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Suspect {
    Failed,
    /// Its call goes on, and may yet succeed.
    Slow,
}

/// What a holder that stores nothing leaves behind.
#[derive(Debug)]
pub(crate) enum Parting {
    Nothing,
    /// Its node's origin fails or hangs. For this long, the next holder on another node is a second opinion.
    Suspicion(Suspect, Duration),
    /// For those who awaited the holder or the suspect, either of whom may leave it. It lasts for one lease length,
    /// and is left only if somebody waits. With a `pause`, all who ask get it for that long.
    Note {
        note: Bytes,
        pause: Option<Duration>,
    },
}
