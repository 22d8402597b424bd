//! Lists that share keys, loads that race a `put`, and values that are made from others.

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::{FILL, SOON, two_nodes};
use crate::Strategy;
use crate::engine::Limits;
use crate::simulation::history::{NEVER, Trouble};
use crate::simulation::process::{Process, Settings};
use crate::simulation::values::Got::{self, Value};
use crate::simulation::values::Kind::{self, Price, Total};
use crate::simulation::values::{How, Item};
use crate::simulation::{ms, secs};

impl Process {
    /// Makes the call now, for its answer to be awaited later.
    pub(super) fn begin_read(
        &self,
        kind: Kind,
        keys: &'static [u8],
        how: How,
    ) -> impl Future<Output = Vec<Got>> + use<> {
        let (sender, got) = oneshot::channel();
        self.host_value_caller(async move |node| sender.send(node.read(kind, keys, how, secs(600)).await));
        async { got.await.unwrap().expect("the call is never answered") }
    }

    pub(super) async fn gives(&self, kind: Kind) -> Got {
        self.begin_read(kind, &[0], How::One).await[0]
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_does_not_wait_for_another_nodes_refresh_of_a_stale_key() {
    let strategy = Strategy::stale_while_revalidate(secs(60));
    let (world, a, b) = two_nodes(Settings { strategy, ttl: secs(1), ..Settings::default() }).await;
    assert_eq!(a.gives(Price).await, Value(0));
    sleep(secs(2)).await;
    world.set_origin_latency(secs(20));
    assert_eq!(a.gives(Price).await, Value(0));
    sleep(SOON).await;

    world.set_origin_latency(FILL);
    let start = Instant::now();
    assert_eq!(b.begin_read(Price, &[0, 1], How::Many).await, [Value(0), Value(2)]);
    assert!(start.elapsed() < FILL + SOON, "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_that_a_put_overtakes_leaves_the_key_warmed() {
    let settings = Settings { strategy: Strategy::warmed_only(), ..Settings::default() };
    let (_, a, b) = two_nodes(settings).await;
    let warm_up = a.begin_read(Price, &[0], How::Warm);
    sleep(SOON).await;
    let put = b.put(Item(Price, 0)).await;
    warm_up.await;

    // The next sweep deletes whatever is listed as purged.
    assert!(b.purge_key(Item(Price, 1)).await);
    sleep(secs(40)).await;
    assert_eq!([a.gives(Price).await, b.gives(Price).await], [Value(put); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_finds_nothing_does_not_remove_a_later_put() {
    let strategy = Strategy::stale_while_revalidate(secs(60));
    let settings = Settings { strategy, ttl: secs(5), negative_ttl: secs(0), ..Settings::default() };
    let (world, a, b) = two_nodes(settings).await;
    assert_eq!(a.gives(Price).await, Value(0));
    sleep(secs(6)).await;
    *world.missing_odds.lock() = Some(1);
    assert_eq!(a.gives(Price).await, Value(0));
    sleep(SOON).await;
    let put = b.put(Item(Price, 0)).await;
    sleep(FILL).await;
    assert_eq!(a.gives(Price).await, Value(put));
}

/// The total is made just before the trust in its price runs out, and is then trusted for as long again.
#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_serves_what_it_made_from_a_purged_value_for_10_s_at_most() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    world.set_origin_latency(ms(1));
    assert_eq!(b.begin_read(Price, &[0, 1], How::Many).await, [Value(0), Value(1)]);
    world.inflict(Trouble::CutOff(b.pid), NEVER);
    assert!(a.purge_key(Item(Price, 0)).await);
    sleep(secs(4)).await;
    assert_eq!(b.gives(Total).await, Value(2));
    sleep(secs(4)).await;
    assert_eq!(b.gives(Total).await, Value(2));
    sleep(secs(2)).await;
    assert_eq!(b.gives(Total).await, Value(3));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_made_from_a_value_whose_purge_was_lost_with_the_log() {
    let limits = Limits { trust: secs(100), ..Limits::default() };
    let (world, a, b) = two_nodes(Settings { limits, ..Settings::default() }).await;
    assert_eq!(b.begin_read(Price, &[0, 1], How::Many).await, [Value(0), Value(1)]);
    world.inflict(Trouble::CutOff(b.pid), secs(1));
    assert!(a.purge_key(Item(Price, 0)).await);
    world.store.evict_log();
    sleep(secs(3)).await;

    assert_eq!(b.gives(Price).await, Value(0), "its own callers trust it");
    let Value(total) = b.gives(Total).await else { panic!("the total is not made") };
    let ledger = &world.history.lock().values;
    assert!(ledger.parts_of(&ledger.loads[total]).iter().all(|part| part.got != Some(Value(0))));
}

#[tokio::test(start_paused = true)]
async fn with_no_ttl_a_caller_gets_no_result_that_ended_before_it_came() {
    let (world, a, b) = two_nodes(Settings { ttl: secs(0), ..Settings::default() }).await;
    world.inflict(Trouble::Deaf(b.pid), NEVER);
    let _leader = a.begin_read(Price, &[0], How::One);
    sleep(SOON).await;
    let early = b.begin_read(Price, &[0], How::One);
    sleep(2 * FILL).await;
    assert_eq!(b.gives(Price).await, Value(1));
    assert_eq!(early.await, [Value(0)]);
}
