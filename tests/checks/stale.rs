//! A change that nothing has purged.

use tokio::time::advance;
use tower_stampede::{Outcome, Strategy, Verdict, warm};

use crate::rig::{alarms, browse, public, until_verdict};
use crate::support::{Fleet, Origin, Reply, Store, get, on_both_stores, secs, until};

on_both_stores!(one_checked_hit_names_it_and_replaces_that_entry_alone_on_every_node);

async fn one_checked_hit_names_it_and_replaces_that_entry_alone_on_every_node(store: Store) {
    let fleet = Fleet::new(store, Origin::new(|_| public("10")), |layer| layer.verify(1.0)).await;
    fleet.get(0, "/price?of=tea").await;
    fleet.get(0, "/price?of=jam").await;
    fleet.origin.set(|_| public("12"));
    assert_eq!(fleet.get(0, "/price?of=tea").await.text(), "10");
    until_verdict(&fleet.caches[0], "/price", Verdict::Stale).await;
    until("the purge is made", || fleet.total(|stats| stats.purges) == 1).await;
    fleet.sync().await;
    assert_eq!(fleet.everywhere("/price?of=tea").await, ["12"; 3]);
    assert_eq!(fleet.get(0, "/price?of=jam").await.text(), "10");
}

#[tokio::test(start_paused = true)]
async fn its_age_is_reported_and_a_large_body_is_compared_to_its_end() {
    let page = |last| [vec![0; 1 << 20], vec![last]].concat();
    let fleet =
        Fleet::new(Store::Memory, Origin::new(move |_| public(page(1))), |layer| layer.verify(1.0)).await;
    fleet.get(0, "/file").await;
    advance(secs(40)).await;
    fleet.origin.set(move |_| public(page(2)));
    fleet.send(0, get("/file").header("range", "bytes=0-9")).await;
    let row = until_verdict(&fleet.caches[0], "/file", Verdict::Stale).await;
    assert_eq!((row.age.unwrap().as_secs(), row.checks, alarms(&fleet)), (41, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_warmed_page_stays_on_sale_while_it_is_replaced() {
    let origin = Origin::new(|_| public("10"));
    let fleet =
        Fleet::new(Store::Memory, origin, |it| it.strategy(Strategy::warmed_only()).verify(1.0)).await;
    warm(fleet.nodes[0].clone(), [get("/sale").body(String::new()).unwrap()], 1).await;
    fleet.origin.set(|_| public("12"));
    fleet.get(0, "/sale").await;
    until_verdict(&fleet.caches[0], "/sale", Verdict::Stale).await;
    assert_eq!(fleet.get(0, "/sale").await.outcome(), Outcome::Stale);
    until("it is refreshed", || fleet.total(|stats| u64::from(stats.refreshes > stats.filling)) == 1).await;
    assert_eq!(fleet.get(0, "/sale").await.text(), "12");
}

#[tokio::test(start_paused = true)]
async fn a_page_that_was_volatile_for_a_while_is_compared_again() {
    let origin = Origin::new(|call| Reply::version(call).header("cache-control", "max-age=9000"));
    let fleet = Fleet::new(Store::Memory, origin, |layer| layer.verify(1.0)).await;
    fleet.get(0, "/").await;
    fleet.get(0, "/").await;
    until_verdict(&fleet.caches[0], "/", Verdict::Volatile).await;
    fleet.origin.set(|_| public("steady"));
    advance(secs(3601)).await;
    browse(&fleet, 5, |_| get("/")).await;
    until_verdict(&fleet.caches[0], "/", Verdict::Stale).await;
}
