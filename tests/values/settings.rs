//! Values that choose their life, are not inherited or are absent, and a cache that is disabled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::time::sleep;
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, Purge, Reason, ValueCache};

use crate::rig::{Names, Shops, name, text};
use crate::support::{Origin, Store, get, ms, secs, send};

#[derive(Default)]
struct Issuer(AtomicU64);

impl Issuer {
    /// A token is its number, and how many seconds it lasts.
    async fn issue(&self, seconds: u64) -> Result<Option<(u64, u64)>, String> {
        sleep(ms(500)).await;
        Ok(Some((self.0.fetch_add(1, SeqCst) + 1, seconds)))
    }
}

fn tokens(cache: &Cache) -> ValueCache<String, (u64, u64)> {
    ValueCache::new(cache, "token").jitter(0.0).ttl_of(|_, token: &(u64, u64)| secs(token.1))
}

#[tokio::test(start_paused = true)]
async fn a_value_lives_for_its_own_ttl_from_the_start_of_its_load() {
    for (seconds, pause, second) in [(2, 1400, 1), (2, 1600, 2), (600, 500_000, 1), (0, 1, 2)] {
        let (tokens, issuer) = (tokens(&Cache::in_memory()), Issuer::default());
        let token = async || tokens.get_or_run("a", issuer.issue(seconds)).await.unwrap().unwrap().0;
        assert_eq!(token().await, 1);
        sleep(ms(pause)).await;
        assert_eq!(token().await, second, "a token of {seconds} s after {pause} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_fetched_with_a_token_outlives_it_unless_that_is_inherited() {
    for (is_inherited, loads) in [(false, 1), (true, 3)] {
        let (cache, issuer, loaded) = (Cache::in_memory(), Issuer::default(), AtomicU64::new(0));
        let (tokens, names) = (tokens(&cache).inherit(is_inherited), Names::new(&cache, "name"));
        let read = async || {
            let fetch = async {
                tokens.get_or_run("a", issuer.issue(2)).await.unwrap();
                Ok::<_, String>(Some(loaded.fetch_add(1, SeqCst).to_string()))
            };
            names.get_or_run(&1, fetch).await.unwrap();
        };
        read().await;
        tokens.purge("a").await.unwrap();
        read().await;
        sleep(secs(3)).await;
        read().await;
        assert_eq!(loaded.load(SeqCst), loads);
    }
}

#[tokio::test]
async fn an_absent_key_costs_no_load_and_figures_go_by_the_name() {
    let shops = Shops::new(Store::Memory, |names| names.absent_if(|id| *id > 99)).await;
    assert_eq!([shops.get(0, 100).await, shops.get(0, 1).await], ["missing", "v1"]);
    let stats = shops.fleet.caches[0].stats();
    let route = stats.routes.iter().find(|route| route.name == "shop").unwrap();
    assert_eq!((route.requests, route.misses, shops.db.calls()), (2, 1, 1));
}

#[tokio::test]
async fn a_disabled_cache_sends_every_call_to_its_origin() {
    let (cache, db) = (Cache::disabled(), Origin::versions());
    let names = Names::new(&cache, "name").absent_if(|id| *id > 99);
    names.put(&1, "put".into()).await.unwrap();
    cache.purge(Purge::all()).await.unwrap();
    for version in ["v1", "v2"] {
        assert_eq!(text(name(names.clone(), db.clone(), 1).await), version);
    }
    let listed =
        names.get_many([1, 100, 2], async |ids: Vec<u32>| Ok::<_, ()>([(1, format!("{ids:?}"))])).await;
    assert_eq!(listed.unwrap(), [Some(Arc::new("[1, 2]".into())), None, None]);
    assert_eq!(names.get(&1).await, None);

    let site = CacheLayer::new(&cache).layer(db);
    for version in ["v3", "v4"] {
        let answer = send(site.clone(), get("/")).await;
        assert_eq!(
            (answer.text().as_str(), answer.cache.unwrap().reason()),
            (version, Some(Reason::Disabled))
        );
    }
}

#[tokio::test]
async fn the_warning_for_a_failing_origin_gives_the_loaders_error() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap())).finish();
    let _listening = tracing::subscriber::set_default(subscriber);
    let names = Names::new(&Cache::in_memory(), "name");
    assert!(names.get_or_load(&1, || async { Err("the pool is closed") }).await.is_err());
    let logged = std::fs::read_to_string(log.path()).unwrap();
    assert!(logged.contains("the origin is failing") && logged.contains("the pool is closed"), "{logged}");
}

#[tokio::test(start_paused = true)]
async fn a_load_and_a_put_each_ask_for_the_ttl_once() {
    let asked = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&asked);
    let numbers = ValueCache::<u8, u8>::new(&Cache::in_memory(), "number").ttl_of(move |_, _| {
        counter.fetch_add(1, SeqCst);
        secs(60)
    });
    numbers.get_or_run(&1, async { Ok::<_, String>(Some(1)) }).await.unwrap();
    assert_eq!(asked.load(SeqCst), 1);
    numbers.put(&2, 2).await.unwrap();
    assert_eq!(asked.load(SeqCst), 2);
}
