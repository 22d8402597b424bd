use std::time::SystemTime;

use super::*;

on_both_stores!(
    the_first_sync_starts_an_epoch_from_the_clock,
    appends_reach_other_nodes_in_order,
    a_repeated_mark_replaces_its_earlier_record,
    a_log_that_cannot_vouch_for_the_caller_starts_over,
    a_mirror_of_an_older_epoch_gets_the_new_marks,
    single_marks_can_be_looked_up,
    the_cap_raises_the_floor_and_pages_cover_the_rest,
);

async fn the_first_sync_starts_an_epoch_from_the_clock(a: &Node, b: &Node) {
    let first = a.follow(start()).await;
    soon(b.signals.next_log_change()).await;
    assert!(first.now.abs_diff(SystemTime::UNIX_EPOCH.elapsed().unwrap()) < PATIENCE);
    let stamp = Stamp { epoch: first.now.as_micros().try_into().unwrap(), sequence: 0 };
    assert_eq!(first.position, LogPosition { stamp, id: 0 });
    assert!(first.head == first.position && first.marks.is_empty());
    assert_eq!(b.follow(start()).await.position, first.position);
}

async fn appends_reach_other_nodes_in_order(a: &Node, b: &Node) {
    let empty = a.follow(start()).await.position;
    soon(b.signals.next_log_change()).await;
    let soft = Mark { soft: true, ..hard(u64::MAX) };
    let appended = a.append(empty, &[hard(u64::MAX), soft]).await;
    soon(b.signals.next_log_change()).await;
    assert_eq!(appended.marks, [(hard(u64::MAX), 1), (soft, 2)]);

    let read = b.follow(empty).await;
    assert_eq!((&read.marks, read.position), (&appended.marks, appended.position));
    let idle = b.follow(read.position).await;
    assert!(idle.head == idle.position && idle.marks.is_empty() && idle.position == read.position);
}

async fn a_repeated_mark_replaces_its_earlier_record(a: &Node, b: &Node) {
    let first = a.append(start(), &[hard(1), hard(2)]).await.position;
    a.append(first, &[hard(1), hard(3), hard(3)]).await;
    assert_eq!(b.follow(start()).await.marks, [(hard(2), 2), (hard(1), 3), (hard(3), 5)]);
    assert_eq!(b.follow(first).await.marks, [(hard(1), 3), (hard(3), 5)]);
}

async fn a_log_that_cannot_vouch_for_the_caller_starts_over(a: &Node, b: &Node) {
    let doubts: [fn(&mut SyncRequest); 6] = [
        |request| request.restart = true,
        |request| request.seen.sequence += 1,
        |request| request.seen.epoch += 1 << 40,
        |request| request.position.stamp.sequence += 1,
        |request| request.position.id ^= 1,
        |request| request.position = LogPosition { stamp: Stamp { sequence: 1, ..request.seen }, id: 0 },
    ];
    for doubt in doubts {
        let position = a.append(start(), &[hard(1), hard(2)]).await.position;
        let mut request = SyncRequest { position, seen: position.stamp, ..SyncRequest::default() };
        doubt(&mut request);
        let reply = b.sync(&request).await.unwrap();
        assert!(reply.position.stamp.epoch > request.seen.epoch, "{request:?}");
        assert!(reply.marks.is_empty() && reply.head == reply.position);
    }
}

async fn a_mirror_of_an_older_epoch_gets_the_new_marks(a: &Node, b: &Node) {
    let old = a.append(start(), &[hard(1), hard(2)]).await.position;
    let restart =
        SyncRequest { restart: true, append: vec![hard(3)], append_id: 7, ..SyncRequest::default() };
    let new = b.sync(&restart).await.unwrap().position;
    let reply = a.follow(old).await;
    assert_eq!((reply.marks, reply.position, new.id), (vec![(hard(3), 1)], new, 7));
}

async fn single_marks_can_be_looked_up(a: &Node, b: &Node) {
    assert_eq!(b.find_marks(&[hard(1)]).await.unwrap(), FoundMarks::default());
    let head = a.append(start(), &[hard(1), hard(2), hard(1)]).await.position;
    let found = b.find_marks(&[hard(1), hard(3), Mark { soft: true, ..hard(2) }]).await.unwrap();
    assert_eq!(found, FoundMarks { epoch: head.stamp.epoch, floor: 0, marks: vec![(hard(1), 3)] });
    assert_eq!(b.follow(start()).await.marks, [(hard(2), 2), (hard(1), 3)]);
}

async fn the_cap_raises_the_floor_and_pages_cover_the_rest(a: &Node, b: &Node) {
    const DROPPED: u64 = 700;
    let distinct = LOG_CAP as u64 + DROPPED;
    // The repeats push the oldest marks that are left more than a ring behind the head.
    let repeats = std::iter::repeat_n(distinct, LOG_RING - LOG_CAP + 3 * SYNC_PAGE);
    let marks: Vec<_> = (2..=distinct).chain(repeats).map(hard).collect();
    let lapped = a.append(start(), &[hard(1)]).await.position;
    let mut head = lapped;
    for batch in marks.chunks(SYNC_PAGE - 1) {
        head = a.append(head, batch).await.position;
    }
    assert_eq!(head.stamp.sequence, marks.len() as u64 + 1);
    assert_eq!(b.follow(lapped).await.head, head, "a node that was lapped voids nothing");

    let (mut position, mut read) = (start(), Vec::new());
    while position != head {
        let page = b.follow(position).await;
        assert_eq!((page.position.stamp.epoch, page.floor), (head.stamp.epoch, DROPPED));
        assert!(page.marks.len() <= SYNC_PAGE && page.head == head);
        read.extend(page.marks.iter().map(|(mark, _)| mark.target.0));
        position = page.position;
    }
    assert!(read.into_iter().eq(DROPPED + 1..=distinct));
}
