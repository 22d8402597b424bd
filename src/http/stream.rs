//! Decides how a fill's body travels: whole, to the leader's client as it comes, or to every waiter in the fleet.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::admit::{self, Verdict};
use super::fetch::{FEED_AFTER, Fetch, Received};
use super::origin::Answer;
use super::request::ResponseSource;
use super::respond;
use crate::body::{Payload, Terms};
use crate::engine::{Caller, Fill};
use crate::model::chunk::{BodyId, CHUNK_LEN};
use crate::model::expiry::Class;
use crate::model::reason::Reason;
use crate::model::response::StoredBody;
use crate::model::status::Kept;

/// A small body that ends this soon after its head needs no chunks, and no task.
const QUICKLY: Duration = Duration::from_millis(10);

/// Reads a shareable body until it ends, or until it can no longer become an entry.
pub(super) async fn read_body<E, S: ResponseSource<Answer = Answer<E>>>(
    caller: &Caller<S>,
    fill: &Fill<S>,
    fetch: &mut Fetch,
    verdict: &mut Verdict,
    deadline: Instant,
) {
    let (began, max_body) = (Instant::now(), caller.source.request().route.policy.largest_body());
    let (Ok(admission), Received::Start) = (&verdict.admission, &fetch.received) else { return };
    if fetch.length.is_none_or(|length| length <= CHUNK_LEN as u64) {
        let read =
            fetch.read_in_memory(CHUNK_LEN.min(max_body), deadline.min(began + QUICKLY), |_| false).await;
        if read > max_body {
            verdict.admission = Err(Reason::TooLarge);
            return;
        } else if !matches!(fetch.received, Received::Start) {
            return;
        }
    }

    let wants_whole = fill.wants_whole(caller);
    let streams = !wants_whole && verdict.class() != Class::Failure;
    // A live feed must not be replayed to latecomers.
    let may_be_feed = fetch.length.is_none() && !admission.has_stated_lifetime;
    let is_announced = streams && admission.storable && !may_be_feed;

    let (id, length) = (BodyId::new(caller.place.key), fetch.length);
    let patience = caller.policy().fill_timeout;
    fetch.start_writing(
        caller.node(),
        id,
        Terms { length, max_body: max_body as u64, is_announced, patience },
    );
    let head = Arc::new(admit::entry(
        caller,
        fetch,
        verdict,
        admission,
        StoredBody::Arriving { id: id.into(), length },
        None,
    ));
    if streams && (length.is_some() || !caller.source.request().needs_length()) {
        let reason = (!admission.storable).then(|| verdict.class().reason_not_stored());
        let kept = if admission.storable { Kept::InStore } else { Kept::Nowhere };
        let request = caller.source.request();
        fill.answer(|| {
            Some(Ok(respond::to_leader(request, fetch, Some(&head.content), caller.count_miss(kept, reason))))
        });
        // The leader has a reader of its own now, and this one would only hold the body back.
        fetch.body = Payload::empty();
    }
    let announced = is_announced.then_some(head);
    if let Some(head) = &announced {
        fill.announce(Arc::clone(head));
    }

    let feed_at = (may_be_feed && !wants_whole).then(|| began + FEED_AFTER);
    if let Err(reason) = fetch.finish_writing(caller.node(), announced, feed_at, deadline).await {
        verdict.admission = Err(reason);
    }
}
