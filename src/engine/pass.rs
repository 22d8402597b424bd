//! A request that goes to the origin alone after all, exactly as it was sent.

use http::{Method, Response};

use super::fetch;
use super::leader::Caller;
use super::origin::Answer;
use crate::policy::Protocol;
use crate::reason::Reason;
use crate::rules::grpc;
use crate::status::CacheStatus;

pub(super) async fn pass<E>(Caller { visit, origin }: Caller<E>, reason: Reason) -> Answer<E> {
    let (node, lane) = (visit.node(), visit.lane());
    // The inner layer counts the request, and may never call the origin.
    if reason != Reason::InnerLayer {
        node.counters.count_bypass(reason);
    }
    tracing::debug!(%reason, path = visit.head.uri.path(), "going to the origin alone");
    let requested_at = node.clock.now();
    let (head, body) = origin.call(&visit.route, visit.head.clone()).await?.into_parts();

    // The memo lasts while responses stay unshareable, and goes as soon as one could be shared.
    let is_whole = visit.head.method != Method::HEAD && !visit.ask.conditional && !visit.ask.range;
    if is_whole && node.memos.unshareable(&lane).is_some() {
        let length = fetch::length_of(&head, &body);
        let head_cannot_tell = matches!(reason, Reason::Stream | Reason::TooManyTags)
            || (reason == Reason::TooLarge && length.is_none());
        let as_http = (visit.ask.protocol == Protocol::Grpc)
            .then(|| grpc::as_http(&head, grpc::meaning_of_head(&head), None));
        match fetch::admit(&visit, as_http.as_ref().unwrap_or(&head), length, requested_at) {
            // Trailers may yet say `public`, so the memo runs out and a fill reads them.
            Err(_) if as_http.is_some() => {}
            Err(reason) => node.memos.note_unshareable(lane, reason),
            Ok(_) if head_cannot_tell => {}
            Ok(_) => node.memos.forget(&lane),
        }
    }
    let mut response = Response::from_parts(head, body);
    CacheStatus::bypass(reason).attach_to(&mut response);
    Ok(response)
}
