use super::*;

on_both_stores!(
    one_token_holds_a_lease,
    a_lease_runs_out_and_its_late_holder_changes_nothing,
    renewing_extends_a_lease,
    finishing_wakes_a_waiter_on_another_node,
    an_unseen_record_comes_before_the_lease,
    an_absent_variant_is_checked_against_the_main_place,
    a_note_reaches_only_those_who_awaited_its_author,
    a_pause_answers_everyone_until_it_ends,
    a_node_that_only_looks_takes_no_lease,
    a_node_that_only_looks_is_woken_by_the_next_fill,
    a_first_fill_does_not_replace_a_later_one_under_another_lease,
);

async fn holder(node: &Node, lease: &Lease) -> (Bytes, Duration) {
    match node.acquire(lease, &Known::default()).await.unwrap() {
        Claim::Held { holder, remaining, .. } => (holder, remaining),
        claim => panic!("{claim:?}"),
    }
}

async fn one_token_holds_a_lease(a: &Node, b: &Node) {
    let (first, second) = (a.lead(main_place()).await, lease(main_place(), BRIEF));
    let (_, remaining) = holder(b, &second).await;
    assert!(remaining > LONG / 2 && remaining <= LONG);
    assert_eq!(a.acquire(&first, &Known::default()).await.unwrap(), Claim::Won);
    assert!(!b.renew(&second).await.unwrap());
    b.lead(variant(1)).await;

    assert!(a.commit(&first, &Commit::default()).await.unwrap());
    assert!(!a.commit(&first, &Commit::default()).await.unwrap());
    b.lead(main_place()).await;
}

async fn a_lease_runs_out_and_its_late_holder_changes_nothing(a: &Node, b: &Node) {
    let late = lease(main_place(), BRIEF);
    assert_eq!(a.acquire(&late, &Known::default()).await.unwrap(), Claim::Won);
    sleep(BRIEF * 2).await;
    assert!(!a.renew(&late).await.unwrap());

    let current = b.lead(main_place()).await;
    assert!(!a.commit(&late, &commit(put("late", None))).await.unwrap());
    assert!(!a.commit(&late, &Commit::default()).await.unwrap());
    assert_eq!(b.record(main_place()).await, None);
    assert!(b.renew(&current).await.unwrap());
}

async fn renewing_extends_a_lease(a: &Node, b: &Node) {
    let held = a.lead(main_place()).await;
    assert!(a.renew(&Lease { length: LONG * 4, ..held }).await.unwrap());
    assert!(holder(b, &lease(main_place(), LONG)).await.1 > LONG * 3);
}

async fn finishing_wakes_a_waiter_on_another_node(a: &Node, b: &Node) {
    let held = a.lead(main_place()).await;
    let (watch, other) = (b.signals.watch(held.name), b.signals.watch(digest("other")));
    holder(b, &lease(main_place(), LONG)).await;
    assert!(watch.rung().now_or_never().is_none());
    a.commit(&held, &Commit::default()).await.unwrap();
    soon(watch.rung()).await;
    assert!(other.rung().now_or_never().is_none());
}

async fn an_unseen_record_comes_before_the_lease(a: &Node, b: &Node) {
    const RECORD: &str = "twenty bytes of name and then a body";
    a.write(main_place(), put(RECORD, None)).await;
    let lease = lease(main_place(), LONG);
    assert_eq!(b.acquire(&lease, &Known::default()).await.unwrap(), Claim::Changed(RECORD.into()));
    let known = Known { record_id: RECORD[..RECORD_ID_LEN].into(), ..Known::default() };
    assert_eq!(b.acquire(&lease, &known).await.unwrap(), Claim::Won);
}

async fn an_absent_variant_is_checked_against_the_main_place(a: &Node, b: &Node) {
    a.write(main_place(), put_variant(1, None)).await;
    let claim = async |place, record_id: &'static str| {
        let known = Known { record_id: record_id.into(), ..Known::default() };
        b.acquire(&lease(place, LONG), &known).await.unwrap()
    };
    assert_eq!(claim(variant(1), "index").await, Claim::Changed("1".into()));
    assert_eq!(claim(variant(2), "").await, Claim::Changed("index".into()));
    assert_eq!(claim(variant(2), "index").await, Claim::Won);
}

async fn a_note_reaches_only_those_who_awaited_its_author(a: &Node, b: &Node) {
    let waiter = lease(main_place(), LONG);
    for text in ["message", ""] {
        let held = a.lead(main_place()).await;
        let known = Known { awaited: Some(holder(b, &waiter).await.0), ..Known::default() };
        assert!(matches!(b.acquire(&waiter, &known).await.unwrap(), Claim::Held { .. }));
        a.commit(&held, &Commit { note: Some(text.into()), ..Commit::default() }).await.unwrap();
        assert_eq!(b.acquire(&waiter, &known).await.unwrap(), Claim::Noted(text.into()));
    }
}

async fn a_pause_answers_everyone_until_it_ends(a: &Node, b: &Node) {
    for (place, pause) in [(variant(1), LONG), (variant(2), BRIEF)] {
        let commit = Commit { note: Some("busy".into()), pause: Some(pause), ..Commit::default() };
        assert!(a.commit(&a.lead(place).await, &commit).await.unwrap());
    }
    sleep(BRIEF * 2).await;
    let claim = b.acquire(&lease(variant(1), LONG), &Known::default()).await.unwrap();
    assert!(
        matches!(&claim, Claim::Paused { note, remaining } if note == "busy" && *remaining > LONG / 2),
        "{claim:?}"
    );
    b.lead(variant(2)).await;
}

async fn a_node_that_only_looks_takes_no_lease(a: &Node, b: &Node) {
    let (lease, looking) = (lease(main_place(), LONG), Known { looks_for: Some(LONG), ..Known::default() });
    assert_eq!(b.acquire(&lease, &looking).await.unwrap(), Claim::Free);
    a.lead(main_place()).await;
    assert!(matches!(b.acquire(&lease, &looking).await.unwrap(), Claim::Held { .. }));
}

async fn a_node_that_only_looks_is_woken_by_the_next_fill(a: &Node, b: &Node) {
    let (lease, looking) = (lease(main_place(), LONG), Known { looks_for: Some(LONG), ..Known::default() });
    let watch = b.signals.watch(lease.name);
    assert_eq!(b.acquire(&lease, &looking).await.unwrap(), Claim::Free);
    a.write(main_place(), put("page", None)).await;
    soon(watch.rung()).await;
}

async fn a_first_fill_does_not_replace_a_later_one_under_another_lease(a: &Node, b: &Node) {
    const LATER: &str = "TS1e\0\0\0\0\0\0\0\x02 later";
    let first = a.lead(main_place()).await;
    let other = Lease { name: digest("with credentials"), ..lease(main_place(), LONG) };
    assert_eq!(b.acquire(&other, &Known::default()).await.unwrap(), Claim::Won);
    assert!(b.commit(&other, &commit(put(LATER, Some(LONG)))).await.unwrap());
    assert!(!a.commit(&first, &commit(put("TS1e\0\0\0\0\0\0\0\x01 earlier", Some(LONG)))).await.unwrap());
    assert_eq!(a.record(main_place()).await.unwrap(), LATER);
}
