use super::*;

on_both_stores!(
    one_token_holds_a_lease,
    a_late_holder_stores_and_leaves_the_lease_to_its_successor,
    renewing_extends_a_lease_and_says_whether_it_is_awaited,
    finishing_wakes_a_waiter_on_another_node,
    a_holder_that_lost_its_lease_still_wakes_its_waiters,
    an_unseen_record_comes_before_the_lease,
    an_absent_variant_is_checked_against_the_main_place,
    a_note_reaches_only_those_who_awaited_its_author,
    a_note_that_nobody_awaits_is_not_kept,
    a_pause_answers_everyone_until_it_ends,
    a_head_goes_once_to_each_waiter,
    a_waiter_takes_over_only_from_the_holder_that_it_gave_up_on,
    a_suspect_s_node_yields_once_and_is_no_second_opinion,
    a_second_opinion_answers_the_suspect_s_waiters_too,
    a_slow_suspect_s_answer_frees_the_lease_and_reaches_the_waiters_of_both,
    a_node_that_only_looks_takes_no_lease,
    a_node_that_only_looks_is_woken_by_the_next_fill,
    a_first_fill_does_not_replace_a_later_one_under_another_lease,
    sending_a_commit_or_a_release_twice_changes_nothing,
    a_claim_that_is_sent_twice_wins_though_a_record_came_between,
    a_node_that_retries_its_own_failure_yields_and_then_gets_the_second_opinion,
);

/// Makes the node a waiter, and says how long the holder has left.
async fn wait_for(node: &Node, held: &Lease) -> Duration {
    match node.claim(&lease(held.place, LONG), Known::default()).await {
        Claim::Held { holder, remaining, .. } if holder == held.token => remaining,
        claim => panic!("{claim:?}"),
    }
}

/// Another fill's lease on the same node.
fn beside(first: &Lease) -> Lease {
    let (node, fill) = first.token.as_u64_pair();
    Lease { token: Uuid::from_u64_pair(node, !fill), ..*first }
}

async fn one_token_holds_a_lease(a: &Node, b: &Node) {
    let first = a.lead(main_place()).await;
    let remaining = wait_for(b, &first).await;
    assert!(remaining > LONG / 2 && remaining <= LONG);
    assert_eq!(a.claim(&first, Known::default()).await, WON);
    assert!(!b.holds(&lease(main_place(), BRIEF)).await);
    b.lead(variant(1)).await;

    a.release(&first, &Parting::Nothing).await.unwrap();
    b.lead(main_place()).await;
}

async fn a_late_holder_stores_and_leaves_the_lease_to_its_successor(a: &Node, b: &Node) {
    let late = lease(main_place(), BRIEF);
    assert_eq!(a.claim(&late, Known::default()).await, WON);
    sleep(BRIEF * 2).await;
    assert!(!a.holds(&late).await);

    let current = b.lead(main_place()).await;
    assert!(a.commit(&late, &put("late", None)).await.unwrap());
    a.release(&late, &Parting::Suspicion(Suspect::Failed, LONG)).await.unwrap();
    assert_eq!(b.record(main_place()).await.unwrap(), "late");
    assert!(b.holds(&current).await);
}

async fn renewing_extends_a_lease_and_says_whether_it_is_awaited(a: &Node, b: &Node) {
    let held = Lease { length: LONG * 4, ..a.lead(main_place()).await };
    assert_eq!(a.renew(&held, None).await.unwrap(), Renewal::Unawaited);
    assert!(wait_for(b, &held).await > LONG * 3);
    assert_eq!(a.renew(&held, None).await.unwrap(), Renewal::Awaited);
}

async fn finishing_wakes_a_waiter_on_another_node(a: &Node, b: &Node) {
    let held = a.lead(main_place()).await;
    let (watch, other) = (b.signals.watch(held.name), b.signals.watch(digest("other")));
    wait_for(b, &held).await;
    assert!(watch.rung().now_or_never().is_none());
    a.release(&held, &Parting::Nothing).await.unwrap();
    soon(watch.rung()).await;
    assert!(other.rung().now_or_never().is_none());
}

async fn a_holder_that_lost_its_lease_still_wakes_its_waiters(a: &Node, b: &Node) {
    let lost = lease(main_place(), LONG);
    let watch = b.signals.watch(lost.name);
    assert!(a.commit(&lost, &put("page", None)).await.unwrap());
    soon(watch.rung()).await;
}

async fn an_unseen_record_comes_before_the_lease(a: &Node, b: &Node) {
    const RECORD: &str = "twenty bytes of name and then a body";
    a.write(put(RECORD, None)).await;
    let lease = lease(main_place(), LONG);
    assert_eq!(b.claim(&lease, Known::default()).await, Claim::Changed(RECORD.into()));
    let known = Known { record_id: RECORD[..RECORD_ID_LEN].into(), ..Known::default() };
    assert_eq!(b.claim(&lease, known).await, WON);
}

async fn an_absent_variant_is_checked_against_the_main_place(a: &Node, b: &Node) {
    a.write(put_variant(1, None)).await;
    let claim = async |place, record_id: &'static str| {
        b.claim(&lease(place, LONG), Known { record_id: record_id.into(), ..Known::default() }).await
    };
    assert_eq!(claim(variant(1), "index").await, Claim::Changed("1".into()));
    assert_eq!(claim(variant(2), "").await, Claim::Changed("index".into()));
    assert_eq!(claim(variant(2), "index").await, WON);
}

async fn a_note_reaches_only_those_who_awaited_its_author(a: &Node, b: &Node) {
    for text in ["message", ""] {
        let held = a.lead(main_place()).await;
        wait_for(b, &held).await;
        a.release(&held, &note(text)).await.unwrap();
        let claim = b.claim(&lease(main_place(), LONG), awaiting(&held)).await;
        assert_eq!(claim, Claim::Noted { note: text.into(), pause: None });
    }
}

async fn a_note_that_nobody_awaits_is_not_kept(a: &Node, b: &Node) {
    let held = a.lead(main_place()).await;
    a.release(&held, &note("message")).await.unwrap();
    assert_eq!(b.claim(&lease(main_place(), LONG), awaiting(&held)).await, WON);
}

async fn a_pause_answers_everyone_until_it_ends(a: &Node, b: &Node) {
    for (place, pause) in [(variant(1), LONG), (variant(2), BRIEF)] {
        let parting = Parting::Note { note: "busy".into(), pause: Some(pause) };
        a.release(&a.lead(place).await, &parting).await.unwrap();
    }
    sleep(BRIEF * 2).await;
    let claim = b.claim(&lease(variant(1), LONG), Known::default()).await;
    assert!(
        matches!(&claim, Claim::Noted { note, pause: Some(left) } if note == "busy" && *left > LONG / 2),
        "{claim:?}"
    );
    b.lead(variant(2)).await;
}

async fn a_head_goes_once_to_each_waiter(a: &Node, b: &Node) {
    let held = a.lead(main_place()).await;
    let watch = b.signals.watch(held.name);
    wait_for(b, &held).await;
    a.renew(&held, Some("head".into())).await.unwrap();
    soon(watch.rung()).await;
    a.renew(&held, None).await.unwrap();
    for (stance, expected) in [(Stance::Waits, Some(Bytes::from("head"))), (Stance::HasHead, None)] {
        let known = Known { awaited: Some((held.token, stance)), ..Known::default() };
        let claim = b.claim(&lease(main_place(), LONG), known).await;
        assert!(matches!(&claim, Claim::Held { head, .. } if *head == expected), "{claim:?}");
    }
}

async fn a_waiter_takes_over_only_from_the_holder_that_it_gave_up_on(a: &Node, b: &Node) {
    let slow = a.lead(main_place()).await;
    a.renew(&slow, Some("head".into())).await.unwrap();
    let known = Known { awaited: Some((slow.token, Stance::TakesOver)), ..Known::default() };
    let first = lease(main_place(), LONG);
    assert_eq!(b.claim(&first, known.clone()).await, WON);
    let claim = b.claim(&lease(main_place(), LONG), known).await;
    assert!(matches!(claim, Claim::Held { holder, head: None, .. } if holder == first.token), "{claim:?}");
    assert!(!a.holds(&slow).await);
}

async fn a_suspect_s_node_yields_once_and_is_no_second_opinion(a: &Node, b: &Node) {
    let suspect = a.lead(main_place()).await;
    wait_for(b, &suspect).await;
    a.release(&suspect, &Parting::Suspicion(Suspect::Failed, LONG)).await.unwrap();
    let claim = a.claim(&beside(&suspect), Known::default()).await;
    assert_eq!(claim, Claim::Held { holder: suspect.token, remaining: YIELD, head: None });
    assert_eq!(a.claim(&beside(&suspect), awaiting(&suspect)).await, WON);
}

async fn a_second_opinion_answers_the_suspect_s_waiters_too(a: &Node, b: &Node) {
    let (suspect, second) = (a.lead(main_place()).await, lease(main_place(), LONG));
    wait_for(b, &suspect).await;
    a.release(&suspect, &Parting::Suspicion(Suspect::Failed, LONG)).await.unwrap();
    assert_eq!(b.claim(&second, awaiting(&suspect)).await, Claim::Won { suspect: Some(Suspect::Failed) });
    b.release(&second, &note("down")).await.unwrap();
    for awaited in [&suspect, &second] {
        let claim = a.claim(&lease(main_place(), LONG), awaiting(awaited)).await;
        assert_eq!(claim, Claim::Noted { note: "down".into(), pause: None });
    }
    assert_eq!(a.claim(&lease(main_place(), LONG), Known::default()).await, WON);
}

async fn a_slow_suspect_s_answer_frees_the_lease_and_reaches_the_waiters_of_both(a: &Node, b: &Node) {
    let (suspect, second) = (a.lead(main_place()).await, lease(main_place(), LONG));
    a.release(&suspect, &Parting::Suspicion(Suspect::Slow, LONG)).await.unwrap();
    assert_eq!(b.claim(&second, Known::default()).await, Claim::Won { suspect: Some(Suspect::Slow) });
    a.release(&suspect, &note("private")).await.unwrap();
    assert!(!b.holds(&second).await);
    for awaited in [&suspect, &second] {
        let claim = b.claim(&lease(main_place(), LONG), awaiting(awaited)).await;
        assert_eq!(claim, Claim::Noted { note: "private".into(), pause: None });
    }
}

async fn a_node_that_only_looks_takes_no_lease(a: &Node, b: &Node) {
    let (lease, looking) = (lease(main_place(), LONG), Known { looks_for: Some(LONG), ..Known::default() });
    assert_eq!(b.claim(&lease, looking.clone()).await, Claim::Free);
    a.lead(main_place()).await;
    assert!(matches!(b.claim(&lease, looking).await, Claim::Held { .. }));
}

async fn a_node_that_only_looks_is_woken_by_the_next_fill(a: &Node, b: &Node) {
    let (lease, looking) = (lease(main_place(), LONG), Known { looks_for: Some(LONG), ..Known::default() });
    let watch = b.signals.watch(lease.name);
    assert_eq!(b.claim(&lease, looking).await, Claim::Free);
    a.write(put("page", None)).await;
    soon(watch.rung()).await;
}

async fn a_first_fill_does_not_replace_a_later_one_under_another_lease(a: &Node, b: &Node) {
    const LATER: &str = "TS1e\0\0\0\0\0\0\0\x02 later";
    let first = a.lead(main_place()).await;
    let other = Lease { name: digest("with credentials"), ..lease(main_place(), LONG) };
    assert_eq!(b.claim(&other, Known::default()).await, WON);
    assert!(b.commit(&other, &put(LATER, Some(LONG))).await.unwrap());
    assert!(!a.commit(&first, &put("TS1e\0\0\0\0\0\0\0\x01 earlier", Some(LONG))).await.unwrap());
    assert_eq!(a.record(main_place()).await.unwrap(), LATER);
}

async fn sending_a_commit_or_a_release_twice_changes_nothing(a: &Node, b: &Node) {
    let held = a.lead(variant(1)).await;
    wait_for(b, &held).await;
    for _ in 0..2 {
        a.release(&held, &note("message")).await.unwrap();
    }
    let claim = b.claim(&lease(variant(1), LONG), awaiting(&held)).await;
    assert_eq!(claim, Claim::Noted { note: "message".into(), pause: None });

    let (held, page) = (a.lead(main_place()).await, put("page", None));
    assert!(a.commit(&held, &page).await.unwrap());
    let next = b.lead(main_place()).await;
    assert!(a.commit(&held, &page).await.unwrap());
    assert!(b.holds(&next).await);
}

async fn a_claim_that_is_sent_twice_wins_though_a_record_came_between(a: &Node, b: &Node) {
    let held = a.lead(main_place()).await;
    assert!(b.put_if_newer(&put("between", None)).await.unwrap());
    assert_eq!(a.claim(&held, Known::default()).await, WON);
}

async fn a_node_that_retries_its_own_failure_yields_and_then_gets_the_second_opinion(a: &Node, b: &Node) {
    let failed = a.lead(main_place()).await;
    wait_for(b, &failed).await;
    a.release(&failed, &Parting::Suspicion(Suspect::Failed, LONG)).await.unwrap();
    let retries = Known { awaited: Some((failed.token, Stance::Retries)), ..Known::default() };
    assert!(matches!(a.claim(&beside(&failed), retries.clone()).await, Claim::Held { .. }));

    let second = lease(main_place(), LONG);
    assert_eq!(b.claim(&second, Known::default()).await, Claim::Won { suspect: Some(Suspect::Failed) });
    b.release(&second, &Parting::Note { note: "down".into(), pause: None }).await.unwrap();
    assert_eq!(a.claim(&beside(&failed), retries).await, Claim::Noted { note: "down".into(), pause: None });
}
