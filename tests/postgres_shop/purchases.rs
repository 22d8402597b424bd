//! Writes through the shop: many at once, rolled back, cut short, and across releases.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep_until;

use crate::fleet::{Fleet, eventually};

/// The longest that a purge takes to reach another process, even if its push is lost.
const PURGE_DELAY: Duration = Duration::from_secs(2);

/// How long `Cache::writing` lets old data outlive a process.
const HOLD: Duration = Duration::from_secs(5);

/// Runs `body` in the COMMIT of each purchase.
fn at_commit(body: &str) -> String {
    format!(
        "CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON orders INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION at_commit()"
    )
}

#[tokio::test]
async fn after_each_of_60_bursts_of_purchases_the_cached_stock_is_the_databases() {
    let fleet = Fleet::start().await;
    for burst in 0..60 {
        let id = burst % 4 + 1;
        let paths = [format!("/products/{id}"), "/categories/aisle-1".to_owned()];
        let before = fleet.stock(id).await;

        // Each buyer reads while the others write, so that loads race with commits.
        let buyers = fleet.processes.iter().cycle().zip(["ann", "bob"].repeat(3)).enumerate();
        let paths = &paths;
        join_all(buyers.map(|(index, (process, customer))| async move {
            assert_eq!(process.buy(customer, id).await.unwrap(), 201);
            assert_eq!(process.get(&paths[index % 2]).await.status, 200);
        }))
        .await;

        let stock = fleet.stock(id).await;
        assert_eq!(stock, before - 6);
        let line = format!("{id}. Product {id} costs 10, {stock} in stock");
        let deadline = Instant::now() + PURGE_DELAY;
        for process in &fleet.processes {
            for path in paths {
                loop {
                    let asked = Instant::now();
                    let page = process.get(path).await;
                    if page.text.lines().any(|shown| shown == line) {
                        break;
                    }
                    assert!(asked < deadline, "after burst {burst}, the stock is {stock}:\n{}", page.text);
                }
            }
        }
    }
    fleet.until_all_have_cached("/products/1", "910 in stock").await;
}

#[tokio::test]
async fn each_customer_has_their_own_cached_account_and_sees_their_purchase_at_once() {
    let fleet = Fleet::start().await;
    let process = &fleet.processes[0];
    for (customer, start) in [("ann", "Ann has 0 orders"), ("bob", "Bob has 0 orders")] {
        assert!(process.account(customer).await.text.starts_with(start));
        eventually("the account is a hit", async || fleet.processes[1].account(customer).await.is_hit).await;
        assert!(fleet.processes[1].account(customer).await.text.starts_with(start));
    }
    assert_eq!(process.get("/account").await.status, 401);
    assert_eq!(process.account("nobody").await.status, 401);

    assert_eq!(process.buy("ann", 1).await.unwrap(), 201);
    assert!(process.account("ann").await.text.starts_with("Ann has 1 orders and 999990 in credit"));
    assert!(process.account("bob").await.is_hit);
}

#[tokio::test]
async fn a_rollback_changes_nothing() {
    let fleet = Fleet::start().await;

    // The purchase has taken the stock, and waits to learn that Ann's credit is gone.
    let bank = fleet.connect().await;
    bank.batch_execute("BEGIN; UPDATE customers SET credit = 0 WHERE id = 1").await.unwrap();
    let (status, ()) = tokio::join!(fleet.processes[0].buy("ann", 1), async {
        fleet.until_a_query_waits_for_a_lock().await;
        fleet.until_all_have_cached("/products/1", "1000 in stock").await;
        bank.batch_execute("COMMIT").await.unwrap();
    });
    assert_eq!(status.unwrap(), 402);
    for process in &fleet.processes {
        let page = process.get("/products/1").await;
        assert!(page.is_hit && page.text.contains("1000 in stock"), "{}", page.text);
    }

    fleet.execute(&at_commit("RAISE 'the commit is refused'")).await;
    assert_eq!(fleet.processes[0].buy("bob", 1).await.unwrap(), 500);
    for process in &fleet.processes {
        assert!(process.get("/products/1").await.text.contains("1000 in stock"));
        assert!(process.account("bob").await.text.starts_with("Bob has 0 orders and 1000000 in credit"));
    }
    assert_eq!(fleet.stock(1).await, 1000);
}

#[tokio::test]
async fn a_process_that_is_killed_between_its_commit_and_its_purge_leaves_no_old_page() {
    let mut fleet = Fleet::start().await;
    let paths = ["/products/1", "/categories/aisle-1"];
    // It is not the listener, whose successor would purge everything.
    let doomed = fleet.processes.pop().unwrap();
    fleet.execute(&at_commit("PERFORM pg_advisory_xact_lock(1)")).await;
    fleet.execute("SELECT pg_advisory_lock(1)").await;

    let (answer, stopped) = tokio::join!(doomed.buy("ann", 1), async {
        fleet.until_a_query_waits_for_a_lock().await;
        doomed.signal("STOP").await;
        let stopped = Instant::now();
        for path in paths {
            fleet.until_all_have_cached(path, "1. Product 1 costs 10, 1000 in stock").await;
        }
        fleet.execute("SELECT pg_advisory_unlock(1)").await;
        eventually("the purchase is committed", async || fleet.stock(1).await == 999).await;
        doomed.signal("KILL").await;
        stopped
    });
    assert!(answer.is_err());

    // The extra moment is for a renewal of the hold that was on its way to Redis.
    sleep_until((stopped + HOLD + Duration::from_millis(500)).into()).await;
    for process in &fleet.processes {
        for path in paths {
            let page = process.get(path).await;
            assert!(page.text.starts_with("1. Product 1 costs 10, 999 in stock"), "{}", page.text);
        }
    }
}

#[tokio::test]
async fn two_releases_keep_their_own_pages_and_share_purges() {
    let releases = ["old", "old", "new"];
    let fleet = Fleet::of_releases(releases).await;
    fleet.until_all_have_cached("/products/1", "1000 in stock").await;

    for (seller, stock) in [(0, 999), (2, 998)] {
        assert_eq!(fleet.processes[seller].buy("ann", 1).await.unwrap(), 201);
        fleet.until_all_have_cached("/products/1", &format!("{stock} in stock")).await;
        for (process, release) in fleet.processes.iter().zip(releases) {
            let page = process.get("/products/1").await;
            assert_eq!(page.text, format!("1. Product 1 costs 10, {stock} in stock\nRelease {release}\n"));
        }
    }
}
