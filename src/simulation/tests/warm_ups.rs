//! Warm-ups that visitors and purges get in the way of.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{FILL, SOON, two_nodes};
use crate::Strategy;
use crate::purge::sync::{EPOCH_STORM, SYNC_INTERVAL};
use crate::simulation::ms;
use crate::simulation::process::{Process, Settings};
use crate::simulation::site::{Ask, Page};

/// It states no lifetime, so what a visitor with a cookie fetches is not for all.
const PAGE: Page = Page::Greeting;

/// How long a warm-up takes, while `disturb` is called again and again.
async fn time_to_warm(node: &Process, disturb: impl AsyncFn()) -> Duration {
    let warm_up = async {
        sleep(2 * SOON).await;
        let start = Instant::now();
        assert!(node.get(Ask { warm: true, ..PAGE.anonymously() }).await.is_success());
        start.elapsed()
    };
    let disturbing = async {
        for _ in 0..100 {
            disturb().await;
            sleep(ms(150)).await;
        }
    };
    tokio::select! {
        biased;
        time = warm_up => time,
        () = disturbing => Duration::MAX,
    }
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_waits_for_one_sync_while_the_log_is_lost_again_and_again() {
    let strategy = Strategy::warmed_only();
    let (world, node, _other) = two_nodes(Settings { strategy, ..Settings::default() }).await;
    for _ in 0..EPOCH_STORM.0 {
        world.store.evict_log();
        assert!(node.purge_page(PAGE).await);
    }
    let time = time_to_warm(&node, async || drop(node.begin(PAGE.anonymously()))).await;
    assert!((FILL + SYNC_INTERVAL / 2..FILL + SYNC_INTERVAL + SOON).contains(&time), "{time:?}");
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_waits_for_two_fills_while_visitors_refill_a_page_after_each_purge() {
    for has_own_visitors in [false, true] {
        let (_, busy, node) = two_nodes(Settings { tracking: true, ..Settings::default() }).await;
        let disturb = async || {
            assert!(busy.purge_page(PAGE).await);
            drop(busy.begin(PAGE.anonymously()));
            if has_own_visitors {
                drop(node.begin(PAGE.anonymously()));
            }
        };
        let time = time_to_warm(&node, disturb).await;
        assert!(time < 3 * (FILL + SOON), "{time:?}");
    }
}
