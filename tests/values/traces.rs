//! What traces and serialized figures show of values and of routes.

use std::convert::identity;
use std::fs;
use std::sync::Arc;

use serde_json::json;
use tempfile::NamedTempFile;
use tower::Layer;
use tower_stampede::{Cache, CacheLayer};
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::rig::{Shops, texts};
use crate::support::{Origin, Store, get, send};

async fn traced(work: impl Future<Output = ()>) -> String {
    let log = NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_max_level(Level::TRACE).with_span_events(FmtSpan::CLOSE);
    let logger = logger.with_ansi(false).with_writer(Arc::new(log.reopen().unwrap())).finish();
    let _logging = tracing::subscriber::set_default(logger);
    // While there is only one subscriber, a thread of another test could turn a callsite off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::fmt().finish());
    work.await;
    fs::read_to_string(log.path()).unwrap()
}

#[tokio::test]
async fn a_values_load_wait_and_hit_are_traced() {
    let log = traced(async {
        let shops = Shops::new(Store::Redis, identity).await;
        let (leader, mut herd) = shops.gather(1).await;
        shops.db.release();
        herd.push(leader);
        texts(herd).await;
        shops.get(0, 1).await;
        shops.get(1, 1).await;
    })
    .await;
    for line in [
        r#"filled outcome="stored""#,
        r#"wait{route="shop" path="shop"}"#,
        r#"answered route="shop" path="shop" outcome="miss""#,
        r#"answered route="shop" path="shop" outcome="collapsed""#,
        r#"answered route="shop" path="shop" outcome="hit" tier="near""#,
        r#"answered route="shop" path="shop" outcome="hit" tier="store""#,
    ] {
        assert!(log.contains(line), "{line} is not in {log}");
    }
}

#[tokio::test]
async fn a_routes_miss_and_hit_are_traced_without_the_query() {
    let log = traced(async {
        let pages = CacheLayer::new(&Cache::in_memory()).name("pages").layer(Origin::versions());
        for _ in 0..2 {
            send(pages.clone(), get("/shop;id=secret?page=secret")).await;
        }
        assert_eq!(pages.get_ref().calls(), 1);
    })
    .await;
    for outcome in ["miss", "hit"] {
        assert!(
            log.contains(&format!(r#"answered route="pages" path="/shop" outcome="{outcome}""#)),
            "{log}"
        );
    }
    assert!(!log.contains("secret"), "{log}");
}

#[tokio::test]
async fn stats_serialize_with_labels_and_plain_numbers() {
    let cache = Cache::in_memory();
    let pages = CacheLayer::new(&cache).name("pages").layer(Origin::versions());
    send(pages, get("/").method("OPTIONS")).await;

    let stats = serde_json::to_value(cache.stats()).unwrap();
    assert_eq!(stats["bypasses_by_reason"], json!({"method": 1}));
    assert_eq!(stats["wait_time"], json!({"count": 0, "total_seconds": 0.0, "max_seconds": 0.0}));
    assert_eq!(stats["redis"], json!({"state": "unused", "problem": null, "errors": 0}));
    assert_eq!(stats["routes"][1]["name"], "pages");
    assert_eq!(stats["routes"][1]["origin"]["within_millis"]["30000"], 1);
}
