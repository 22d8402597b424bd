//! Far more visitors than the pools have connections.

use futures_util::{FutureExt, StreamExt, stream};
use tower_stampede::Purge;

use crate::fleet::Fleet;

const PRODUCTS: usize = 6000;

/// A thousand queries of 30 ms would queue for 3 s at a pool of 10, which gives up after 2 s.
const VISITORS: usize = 3000;

/// Each query of the products takes 30 ms, and is counted.
const SLOW_QUERIES: &str = "
    CREATE SEQUENCE queries MINVALUE 0;
    SELECT nextval('queries');
    GRANT ALL ON queries TO PUBLIC;
    ALTER TABLE products ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY slow ON products USING ((SELECT nextval('queries') FROM pg_sleep(0.03)) > 0)";

const QUERIES: &str = "SELECT last_value FROM queries";

/// Asks for each product's page once, and returns those that failed. `shift` chooses which process gets which.
/// `at_peak` runs once every visitor has asked for a page, and the remaining pages are asked for after it.
async fn visit_all(fleet: &Fleet, shift: usize, at_peak: impl Future<Output = ()>) -> Vec<String> {
    let rest = at_peak.map(|()| stream::iter(VISITORS + 1..=PRODUCTS)).flatten_stream();
    let visits = stream::iter(1..=VISITORS).chain(rest).map(|id| async move {
        let page = fleet.processes[(id + shift) % 3].get(&format!("/products/{id}")).await;
        let is_right = page.status == 200 && page.text.starts_with(&format!("{id}. Product {id} costs"));
        (!is_right).then(|| format!("{id}: {}", page.status))
    });
    visits.buffer_unordered(VISITORS).filter_map(std::future::ready).collect().await
}

#[tokio::test]
async fn a_cold_start_and_a_purge_of_everything_at_peak_fail_no_request() {
    let fleet = Fleet::start().await;
    fleet.execute(SLOW_QUERIES).await;

    let failed = visit_all(&fleet, 0, async {}).await;
    assert!(failed.is_empty(), "{} failed in the cold start, such as {}", failed.len(), failed[0]);
    assert_eq!(fleet.number(QUERIES).await, 6000);

    fleet.execute_unannounced("UPDATE products SET price = 11").await;
    let cache = fleet.cache();
    cache.ready().await.unwrap();
    let failed = visit_all(&fleet, 1, async { cache.purge(Purge::all()).await.unwrap() }).await;
    assert!(failed.is_empty(), "{} failed after the purge, such as {}", failed.len(), failed[0]);
    let loaded_again = fleet.number(QUERIES).await - 6000;
    assert!((2000..=6000).contains(&loaded_again), "{loaded_again} products were loaded again");

    for id in (1..=PRODUCTS).step_by(250) {
        let page = fleet.processes[id % 3].get(&format!("/products/{id}")).await;
        assert!(page.text.contains("costs 11,"), "{}", page.text);
    }
}

#[tokio::test]
async fn a_list_loads_its_products_in_one_query_and_shares_them_with_their_pages() {
    let fleet = Fleet::start().await;
    fleet.execute(SLOW_QUERIES).await;

    let list = fleet.processes[0].get("/categories/aisle-2").await;
    assert_eq!(list.text.matches("in stock").count(), 20);
    for id in 21..=40 {
        let page = fleet.processes[id % 3].get(&format!("/products/{id}")).await;
        assert_eq!(page.text.lines().next(), list.text.lines().nth(id - 21));
    }
    assert_eq!(fleet.number(QUERIES).await, 2, "one for the ids, and one for the products");
}
