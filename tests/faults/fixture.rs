//! Redis's keys as a release wrote them. A later release must go on serving and honouring them.

use std::fmt::Display;
use std::fs;
use std::io::Write;

use http::StatusCode;
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, CacheService, Outcome, Purge, Strategy, warm};

use crate::fleet::builder;
use crate::support::{Answer, Call, Origin, Redis, Reply, get, secs, send};

fn fixture(version: impl Display) -> String {
    format!("{}/tests/fixtures/redis-v{version}.txt", env!("CARGO_MANIFEST_DIR"))
}

/// Prints the commands that rebuild every key, as `redis-cli` reads them.
const EXPORT: &str = r#"
    local lines = {}
    local function line(...)
      local words = { ... }
      for i, word in ipairs(words) do
        local escaped = word:gsub('[^%w {}:/.,=_-]', function(byte) return ('\\x%02x'):format(byte:byte()) end)
        words[i] = '"' .. escaped .. '"'
      end
      lines[#lines + 1] = table.concat(words, ' ')
    end
    for _, key in ipairs(KEYS) do
      local kind = redis.call('TYPE', key).ok
      if kind == 'string' then
        line('SET', key, redis.call('GET', key))
      else
        line('HSET', key, unpack(redis.call('HGETALL', key)))
      end
    end
    return lines
"#;

pub struct Shop {
    pub cache: Cache,
    origin: Origin,
}

impl Shop {
    fn on(redis: &Redis, age: &'static str) -> Self {
        Self::with(builder(&redis.url()).build().unwrap(), age)
    }

    pub fn with(cache: Cache, age: &'static str) -> Self {
        let origin = Origin::new(move |call: &Call| {
            let path = call.head.uri.path();
            let reply = Reply::ok(format!("{age} {path} {}", call.header("x-tier")).trim().to_owned());
            let reply = reply.header("surrogate-key", path.replace('/', "tag-"));
            if path == "/varied" { reply.header("vary", "x-tier") } else { reply }
        });
        Self { cache, origin }
    }

    /// Its entries stay fresh for 50 years.
    fn service(&self, strategy: Strategy) -> CacheService<Origin> {
        let layer = CacheLayer::new(&self.cache).ttl(secs(50 * 365 * 86_400)).jitter(0.0);
        layer.strategy(strategy).layer(self.origin.clone())
    }

    pub async fn get(&self, path: &str, tier: &str) -> Answer {
        send(self.service(Strategy::logical_expiry()), get(path).header("x-tier", tier)).await
    }

    async fn get_warmed(&self, path: &str) -> Answer {
        send(self.service(Strategy::warmed_only()), get(path)).await
    }
}

pub fn restored(version: impl Display) -> Redis {
    let redis = Redis::start();
    let loaded = redis.cli_with_input(&[], &fs::read(fixture(version)).unwrap());
    assert!(loaded.lines().all(|reply| reply == "OK" || reply.parse::<u32>().is_ok()), "{loaded}");
    // A log from another server may lack purges, and would void every entry.
    redis.cli(&["hdel", "shop:{log}:head", "server"]);
    redis
}

/// It takes two chunks.
fn long_text() -> String {
    (0..270_000).map(|at| if at % 1000 == 0 { 'b' } else { 'a' }).collect()
}

fn files(cache: &Cache, origin: &Origin) -> CacheService<Origin> {
    let layer = CacheLayer::new(cache).ttl(secs(50 * 365 * 86_400)).jitter(0.0);
    layer.max_body(300_000).slice(4).layer(origin.clone())
}

#[tokio::test]
async fn chunks_and_slices_of_each_format_are_served() {
    for version in [2, 3, 4] {
        serves_chunks_and_slices(&restored(version)).await;
    }
}

async fn serves_chunks_and_slices(redis: &Redis) {
    let origin = Origin::new(|_| Reply::Error);
    let files = files(&builder(&redis.url()).build().unwrap(), &origin);
    assert!(send(files.clone(), get("/chunked")).await.text() == long_text());
    let part = send(files, get("/sliced").header("range", "bytes=2-6")).await;
    assert_eq!(
        (part.text().as_str(), part.header("content-range"), origin.calls()),
        ("00444", "bytes 2-6/9000000", 0)
    );
}

#[tokio::test]
async fn keys_written_by_each_release_are_served_and_its_purges_hold() {
    for version in ["1", "3", "4", "4-inboxes"] {
        serves_and_keeps_purges(&restored(version)).await;
    }
}

async fn serves_and_keeps_purges(redis: &Redis) {
    let shop = Shop::on(redis, "new");

    assert_eq!(shop.get("/kept", "").await.text(), "old /kept");
    for tier in ["gold", "tin"] {
        assert_eq!(shop.get("/varied", tier).await.text(), format!("old /varied {tier}"));
    }
    assert_eq!(shop.get_warmed("/warmed").await.text(), "old /warmed");
    assert_eq!(shop.get_warmed("/never-warmed").await.status, StatusCode::NOT_FOUND);
    assert_eq!(shop.origin.calls(), 0);

    for path in ["/by-path", "/by-tag", "/by-prefix/1", "/by-write"] {
        assert_eq!(shop.get(path, "").await.text(), format!("new {path}"));
    }
    let softly_purged = shop.get("/softly", "").await;
    assert_eq!((softly_purged.text().as_str(), softly_purged.outcome()), ("old /softly", Outcome::Stale));
    // Only their listings are left of these two.
    assert_eq!(shop.get_warmed("/evicted").await.text(), "new /evicted");
    shop.cache.purge(Purge::tag("tag-evicted-then-purged")).await.unwrap();
    assert_eq!(shop.get_warmed("/evicted-then-purged").await.status, StatusCode::NOT_FOUND);
}

#[tokio::test]
async fn a_purge_by_url_or_host_reaches_what_the_first_release_stored() {
    for purge in [Purge::url("https://shop.test/kept"), Purge::host("shop.test")] {
        let redis = restored(1);
        let shop = Shop::on(&redis, "new");
        shop.cache.purge(purge).await.unwrap();
        assert_eq!(shop.get("/kept", "").await.text(), "new /kept");
    }
}

#[tokio::test]
async fn a_writes_groups_reach_what_each_release_stored() {
    for version in [1, 3, 4] {
        let redis = restored(version);
        let shop = Shop::on(&redis, "new");
        let origin = Origin::new(|_| Reply::ok("").header("cache-group-invalidation", "\"tag-kept\""));
        send(CacheLayer::new(&shop.cache).layer(origin), get("/items").method("POST")).await;
        assert_eq!(shop.get("/kept", "").await.text(), "new /kept");
        assert_eq!(shop.get("/varied", "tin").await.text(), "old /varied tin");
    }
}

#[tokio::test]
async fn a_write_reaches_what_each_format_stored() {
    for version in 1..=4 {
        let redis = restored(version);
        let path = if version == 2 { "/chunked" } else { "/kept" };
        let (writer, reader) = (Shop::on(&redis, "new"), Shop::on(&redis, "new"));
        let read = async |shop: &Shop| match version {
            2 => send(files(&shop.cache, &shop.origin), get(path)).await.outcome(),
            _ => shop.get(path, "").await.outcome(),
        };
        assert_eq!(read(&writer).await, Outcome::Hit, "format {version}");
        send(files(&writer.cache, &writer.origin), get(path).method("POST")).await;
        reader.cache.ready().await.unwrap();
        assert_eq!(read(&reader).await, Outcome::Miss, "format {version}");
    }
}

/// A released fixture never changes. For a new format, write a new file and keep a test of the old ones.
#[tokio::test]
#[ignore = "writes the fixture"]
async fn write_the_fixture() {
    let redis = Redis::start();
    store_pages_and_purges(&redis).await;
    store_chunks_and_slices(&redis).await;
    let keys = redis.keys();
    let count = keys.len().to_string();
    let export: Vec<_> =
        ["eval", EXPORT, &count].into_iter().chain(keys.iter().map(String::as_str)).collect();
    let mut file = fs::File::create_new(fixture("4-inboxes")).unwrap();
    writeln!(file, "{}", redis.cli(&export)).unwrap();
}

async fn store_pages_and_purges(redis: &Redis) {
    let shop = Shop::on(redis, "old");
    let warm_up = async |path| {
        let request = get(path).body(String::new()).unwrap();
        assert!(warm(shop.service(Strategy::warmed_only()), [request], 1).await[0].is_cached());
    };
    warm_up("/evicted").await;
    warm_up("/evicted-then-purged").await;
    for key in redis.keys().iter().filter(|key| key.ends_with(":records")) {
        redis.cli(&["del", key]);
    }
    warm_up("/warmed").await;
    for path in ["/kept", "/by-path", "/by-tag", "/by-prefix/1", "/by-write", "/softly"] {
        shop.get(path, "").await;
    }
    shop.get("/varied", "gold").await;
    shop.get("/varied", "tin").await;
    let purges = [
        Purge::path("/by-path"),
        Purge::tag("tag-by-tag"),
        Purge::prefix("/by-prefix/"),
        Purge::path("/softly").soft(),
    ];
    for purge in purges {
        shop.cache.purge(purge).await.unwrap();
    }
    send(shop.service(Strategy::single_flight()), get("/by-write").method("PUT")).await;
}

async fn store_chunks_and_slices(redis: &Redis) {
    let origin =
        Origin::new(|call: &Call| match (call.head.uri.path(), call.header("range").chars().nth(6)) {
            ("/sliced", Some(first)) => {
                let range = format!("{}/9000000", call.header("range").replace('=', " "));
                Reply::ok(first.to_string().repeat(4))
                    .status(206)
                    .header("content-range", range)
                    .header("etag", "\"a\"")
            }
            _ => Reply::ok(long_text()),
        });
    let files = files(&builder(&redis.url()).build().unwrap(), &origin);
    send(files.clone(), get("/chunked")).await;
    send(files, get("/sliced").header("range", "bytes=2-6")).await;
}
