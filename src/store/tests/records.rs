use super::*;

on_both_stores!(
    any_bytes_come_back_unchanged,
    records_expire_unless_kept_without_end,
    a_put_replaces_every_variant,
    a_record_never_replaces_a_later_one_unless_that_is_from_the_future,
    a_removal_takes_only_its_own_entry,
    variants_are_capped,
    variants_stay_as_long_as_the_longest,
    a_lone_variant_sets_its_own_expiry,
    winning_keeps_records_longer_but_never_shorter,
);

/// Long enough for a few commands on a busy machine.
const SHORT: Duration = Duration::from_secs(2);

async fn any_bytes_come_back_unchanged(a: &Node, b: &Node) {
    let large: Bytes = (0..=255).cycle().take(9 << 20).collect();
    for record in [Bytes::from("message"), Bytes::new(), large] {
        a.write(put(record.clone(), Some(Duration::MAX))).await;
        assert!(b.record(main_place()).await == Some(record));
    }
    assert_eq!(b.record(variant(1)).await, None);
}

async fn records_expire_unless_kept_without_end(a: &Node, b: &Node) {
    a.write(put("gone", Some(Duration::ZERO))).await;
    sleep(BRIEF).await;
    assert_eq!(b.record(main_place()).await, None);

    a.write(put("short", Some(SHORT))).await;
    a.write(put("endless", None)).await;
    sleep(SHORT + BRIEF).await;
    assert_eq!(b.record(main_place()).await.unwrap(), "endless");
}

async fn a_put_replaces_every_variant(a: &Node, b: &Node) {
    a.write(put_variant(1, None)).await;
    assert_eq!(b.record(main_place()).await.unwrap(), "index");
    a.write(put("plain", None)).await;
    assert_eq!(b.record(main_place()).await.unwrap(), "plain");
    assert_eq!((b.record(variant(1)).await, b.record(variant(2)).await), (None, None));
}

async fn a_record_never_replaces_a_later_one_unless_that_is_from_the_future(a: &Node, b: &Node) {
    let now = a.follow(start()).await.now;
    let timed =
        |time: Duration| Bytes::from([b"head", &crate::model::time::micros(time).to_be_bytes()[..]].concat());
    let put = |time| put(timed(time), None);
    a.write(put(now)).await;
    assert!(!b.commit(&b.lead(main_place()).await, &put(now - BRIEF)).await.unwrap());
    assert_eq!(b.record(main_place()).await.unwrap(), timed(now));

    a.write(put(now + LONG)).await;
    b.write(put(now)).await;
    assert_eq!(a.record(main_place()).await.unwrap(), timed(now));
}

async fn a_removal_takes_only_its_own_entry(a: &Node, b: &Node) {
    let id = Uuid::from_u128(7);
    for name in [1, 2] {
        a.write(Put { place: variant(name), ..put([b"head", &id.as_bytes()[..]].concat(), None) }).await;
    }
    a.remove(&variant(1), id).await.unwrap();
    a.remove(&variant(2), Uuid::from_u128(8)).await.unwrap();
    assert_eq!(b.record(variant(1)).await, None);
    assert!(b.record(variant(2)).await.is_some());
    assert_eq!(b.record(main_place()).await.unwrap(), "index");
}

async fn variants_are_capped(a: &Node, b: &Node) {
    let names = 0..MAX_VARIANTS + 10;
    for name in names.clone() {
        a.write(put_variant(name, Some(LONG))).await;
        assert_eq!(b.record(variant(name)).await.unwrap(), name.to_string());
    }
    let mut kept = 0;
    for name in names {
        kept += usize::from(b.record(variant(name)).await.is_some());
    }
    assert_eq!(kept, MAX_VARIANTS);
}

async fn variants_stay_as_long_as_the_longest(a: &Node, b: &Node) {
    for (name, keep_for) in [SHORT, LONG, BRIEF].into_iter().enumerate() {
        a.write(put_variant(name, Some(keep_for))).await;
    }
    sleep(SHORT + BRIEF).await;
    assert_eq!(b.record(variant(1)).await.unwrap(), "1");
}

async fn a_lone_variant_sets_its_own_expiry(a: &Node, b: &Node) {
    a.write(put_variant(1, None)).await;
    a.write(put_variant(1, Some(BRIEF))).await;
    sleep(BRIEF * 2).await;
    assert_eq!((b.record(main_place()).await, b.record(variant(1)).await), (None, None));
}

async fn winning_keeps_records_longer_but_never_shorter(a: &Node, b: &Node) {
    a.write(put("stale", Some(SHORT))).await;
    let lease = lease(main_place(), LONG);
    for keep_for in [LONG, BRIEF] {
        let known = Known { record_id: "stale".into(), keep_for: Some(keep_for), ..Known::default() };
        assert_eq!(b.acquire(&lease, &known).await.unwrap(), WON);
    }
    sleep(SHORT + BRIEF).await;
    assert_eq!(a.record(main_place()).await.unwrap(), "stale");
}
