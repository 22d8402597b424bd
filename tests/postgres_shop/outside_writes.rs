//! Writes that bypass the shop, and reach the cache by the trigger and LISTEN.

use crate::fleet::{Fleet, eventually};

#[tokio::test]
async fn a_write_in_sql_purges_what_it_changed_and_no_more() {
    let fleet = Fleet::start().await;
    for path in ["/products/1", "/products/21", "/categories/aisle-1"] {
        fleet.until_all_have_cached(path, "costs 10,").await;
    }
    assert_eq!(fleet.processes[1].get("/products/7000").await.status, 404);

    fleet.execute("UPDATE products SET price = 12 WHERE id = 1").await;
    fleet.until_all_have_cached("/products/1", "costs 12,").await;
    fleet.until_all_have_cached("/categories/aisle-1", "costs 12,").await;

    fleet.execute("INSERT INTO products VALUES (7000, 'aisle-1', 'Teapot', 5, 1)").await;
    fleet.until_all_have_cached("/products/7000", "Teapot").await;
    fleet.until_all_have_cached("/categories/aisle-1", "Teapot").await;
    assert!(fleet.processes[0].get("/products/21").await.is_hit);
}

#[tokio::test]
async fn a_revoked_token_no_longer_opens_a_cached_account() {
    let fleet = Fleet::start().await;
    let process = &fleet.processes[1];
    eventually("the account is a hit", async || process.account("ann").await.is_hit).await;
    fleet.execute("UPDATE customers SET token = 'another' WHERE id = 1").await;
    eventually("the token is refused", async || process.account("ann").await.status == 401).await;
}

#[tokio::test]
async fn a_write_that_the_listener_missed_is_purged_by_the_next_listener() {
    let mut fleet = Fleet::start().await;
    fleet.until_all_have_cached("/products/1", "costs 10,").await;

    // The stopped process holds the lock, so nobody else listens when the write is announced.
    let listener = fleet.processes.remove(0);
    listener.signal("STOP").await;
    fleet.execute("UPDATE products SET price = 12 WHERE id = 1").await;
    listener.signal("KILL").await;
    fleet.until_all_have_cached("/products/1", "costs 12,").await;

    fleet.execute("UPDATE products SET price = 13 WHERE id = 1").await;
    fleet.until_all_have_cached("/products/1", "costs 13,").await;
}

#[tokio::test]
async fn the_shop_listens_again_after_the_database_has_dropped_every_connection() {
    let fleet = Fleet::start().await;
    fleet.until_all_have_cached("/products/1", "costs 10,").await;

    let others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'shop'";
    fleet.execute(&format!("SELECT pg_terminate_backend(pid) {others}")).await;
    fleet.execute("UPDATE products SET price = 12 WHERE id = 1").await;
    fleet.until_all_have_cached("/products/1", "costs 12,").await;
}
