use std::time::SystemTime;

use super::*;
use crate::model::time::Timestamp;

on_both_stores!(
    the_first_sync_starts_an_epoch_from_the_clock,
    a_push_and_a_reply_carry_the_same_marks_in_order,
    a_mark_keeps_its_hold_and_its_time,
    an_append_id_may_have_any_bytes,
    a_log_that_cannot_vouch_for_the_caller_starts_over,
    a_mirror_of_an_older_epoch_gets_the_new_marks,
    a_bucket_has_the_last_purge_of_each_mark,
    a_full_bucket_raises_its_own_floor_alone,
    a_node_that_is_far_behind_gets_the_last_marks,
);

async fn the_first_sync_starts_an_epoch_from_the_clock(a: &Node, b: &Node) {
    let first = a.follow(start()).await;
    assert_eq!(*soon(b.signals.next_stretch()).await, first.stretch);
    assert!(first.now.abs_diff(SystemTime::UNIX_EPOCH.elapsed().unwrap()) < PATIENCE);
    let stamp = Stamp { epoch: first.now.as_micros().try_into().unwrap(), sequence: 0 };
    assert_eq!((first.end(), first.marks()), (LogPosition { stamp, id: 0 }, Vec::new()));
    assert_eq!(b.follow(start()).await.end(), first.end());
}

async fn a_push_and_a_reply_carry_the_same_marks_in_order(a: &Node, b: &Node) {
    let empty = a.follow(start()).await.end();
    soon(b.signals.next_stretch()).await;
    let marks: Vec<_> = (0..150).map(|number| Mark { soft: number % 2 == 0, ..hard(!number) }).collect();
    let appended = a.append(empty, &marks).await;
    assert_eq!((appended.marks(), appended.push_in), (marks, None));
    assert_eq!(*soon(b.signals.next_stretch()).await, appended.stretch);
    assert_eq!(b.follow(empty).await.stretch, appended.stretch);

    let next = b.append(appended.end(), &[hard(1)]).await;
    assert_eq!((next.marks(), next.stretch.id_at(150)), (vec![hard(1)], Some(appended.end().id)));
    let idle = a.follow(next.end()).await;
    assert!(idle.knew_position && idle.marks().is_empty() && idle.end() == next.end());
}

async fn a_mark_keeps_its_hold_and_its_time(a: &Node, b: &Node) {
    let append = vec![Append { mark: hard(1), hold: LONG }];
    let first = a.sync(&SyncRequest { append, append_id: 7, ..SyncRequest::default() }).await.unwrap();
    let reply = b.append(start(), &[hard(2)]).await;
    let [held, plain] = reply.stretch.marks[..] else { panic!("{reply:?}") };
    assert_eq!((held.hold, held.at), (LONG, Timestamp::default() + first.now));
    assert_eq!((plain.hold, plain.previous_id, reply.longest_hold), (Duration::ZERO, 7, LONG));
}

async fn an_append_id_may_have_any_bytes(a: &Node, _: &Node) {
    let mut position = a.follow(start()).await.end();
    let marks = [hard(u64::from_be_bytes(*b"%1\0\n%%..")), hard(1), hard(2)];
    for append_id in [*b"%0%1", *b"%%%%", *b"\0\0\0%"].map(u32::from_be_bytes) {
        let append = marks.map(|mark| Append { mark, hold: Duration::ZERO }).into();
        let reply =
            a.sync(&SyncRequest { position, append, append_id, ..SyncRequest::default() }).await.unwrap();
        let ids: Vec<_> = reply.stretch.marks.iter().map(|logged| logged.previous_id).collect();
        assert_eq!((reply.marks(), ids), (marks.into(), vec![position.id, append_id, append_id]));
        position = reply.end();
    }
}

async fn a_log_that_cannot_vouch_for_the_caller_starts_over(a: &Node, b: &Node) {
    let doubts: [fn(&mut SyncRequest); 5] = [
        |request| request.seen.sequence += 1,
        |request| request.seen.epoch += 1 << 40,
        |request| request.position.stamp.sequence += 1,
        |request| request.position.id ^= 1,
        |request| request.position = LogPosition { stamp: Stamp { sequence: 1, ..request.seen }, id: 0 },
    ];
    for doubt in doubts {
        let position = a.append(start(), &(0..100).map(hard).collect::<Vec<_>>()).await.end();
        let mut request = SyncRequest { position, seen: position.stamp, ..SyncRequest::default() };
        doubt(&mut request);
        let reply = b.sync(&request).await.unwrap();
        assert!(reply.end().stamp.epoch > request.seen.epoch, "{request:?}");
        assert_eq!((reply.marks(), b.last_purge(hard(1)).await), (Vec::new(), (0, 0)));
    }
}

async fn a_mirror_of_an_older_epoch_gets_the_new_marks(a: &Node, b: &Node) {
    let old = a.append(start(), &[hard(1), hard(2)]).await.end();
    let new = b.append(LogPosition { id: !old.id, ..old }, &[hard(3)]).await.end();
    let reply = a.follow(old).await;
    assert_eq!((reply.marks(), reply.end(), reply.knew_position), (vec![hard(3)], new, false));
}

async fn a_bucket_has_the_last_purge_of_each_mark(a: &Node, b: &Node) {
    assert_eq!(b.read_buckets(&[BucketId(0)]).await.unwrap().0, Stamp::default());
    let soft = Mark { soft: true, ..hard(1) };
    let repeats = std::iter::repeat_n(hard(1), 2 * BUCKET_DEPTH);
    let marks: Vec<_> = [hard(2), soft, hard(u64::MAX)].into_iter().chain(repeats).collect();
    let end = a.append(start(), &marks).await.end().stamp;
    assert_eq!(b.read_buckets(&[BucketId(0)]).await.unwrap().0, end);
    for (mark, last) in [(hard(2), 1), (soft, 2), (hard(u64::MAX), 3), (hard(1), end.sequence), (hard(3), 0)]
    {
        assert_eq!(b.last_purge(mark).await, (last, 0), "{mark:?}");
    }
}

async fn a_full_bucket_raises_its_own_floor_alone(a: &Node, b: &Node) {
    let marks: Vec<_> = std::iter::once(1 << 48).chain(2..=BUCKET_DEPTH as u64 + 3).map(hard).collect();
    a.append(start(), &marks).await;
    assert_eq!([b.last_purge(hard(3)).await, b.last_purge(hard(4)).await], [(0, 3), (4, 3)]);
    assert_eq!(b.last_purge(hard(1 << 48)).await, (1, 0));
}

async fn a_node_that_is_far_behind_gets_the_last_marks(a: &Node, b: &Node) {
    let behind = a.append(start(), &[hard(1)]).await.end();
    let mut end = behind;
    while end.stamp.sequence < 2 * LOG_TAIL as u64 + SYNC_PAGE as u64 {
        let marks: Vec<_> = (1..SYNC_PAGE as u64).map(|it| hard((end.stamp.sequence + it) % 8)).collect();
        end = a.append(end, &marks).await.end();
        if end.stamp.sequence <= LOG_TAIL as u64 {
            assert!(b.follow(behind).await.knew_position);
        }
    }
    let reply = b.follow(behind).await;
    assert_eq!((reply.end(), reply.knew_position), (end, false), "it voids nothing");
    let expected = (reply.stretch.after() + 1..=end.stamp.sequence).map(|sequence| hard(sequence % 8));
    assert!(reply.marks().len() == LOG_WINDOW && reply.marks().into_iter().eq(expected));
}
