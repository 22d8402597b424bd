//! Every node gets the same value, whatever serde does with its type.

use std::convert::{Infallible, identity};
use std::fs;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tower_stampede::{Cache, PutError, ValueCache};

use crate::rig::Shops;
use crate::support::Store;

#[tokio::test]
async fn a_skipped_field_is_the_same_on_the_node_that_loaded_it() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Shop {
        id: u32,
        #[serde(skip)]
        visits: u32,
    }

    for cache in &Shops::new(Store::Redis, identity).await.fleet.caches {
        let load = || async { Ok::<_, Infallible>(Some(Shop { id: 1, visits: 9 })) };
        let shop = ValueCache::new(cache, "skipping").get_or_load(&1, load).await.unwrap();
        assert_eq!(shop.as_deref(), Some(&Shop { id: 1, visits: 0 }));
    }
}

#[tokio::test]
async fn a_type_that_cannot_be_read_back_is_reported_once_with_serdes_error() {
    #[derive(Serialize, Deserialize)]
    struct Shop {
        #[serde(skip_serializing)]
        owner: u32,
    }

    let log = NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap())).finish();
    let _logging = tracing::subscriber::set_default(logger);
    let shops = ValueCache::new(&Cache::in_memory(), "unreadable");
    for id in 1..=3 {
        let load = move || async move { Ok::<_, Infallible>(Some(Shop { owner: id })) };
        assert_eq!(shops.get_or_load(&id, load).await.unwrap().unwrap().owner, id);
    }
    assert_eq!(fs::read_to_string(log.path()).unwrap().matches("missing field `owner`").count(), 1);
    let refusal = shops.put(&1, Shop { owner: 1 }).await;
    assert!(matches!(refusal, Err(PutError::Invalid(cause)) if cause.contains("missing field `owner`")));
}
