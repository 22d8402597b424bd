//! What people type for a Redis URL.

use tower_stampede::{Cache, RedisState};

use crate::fleet::{Fleet, builder};
use crate::support::Redis;

fn refusal(url: &str) -> String {
    Cache::builder().redis(url).build().expect_err(url).to_string()
}

#[test]
fn a_bad_url_is_refused_by_cause_and_never_quoted() {
    let cases = [
        ("", "unknown scheme"),
        ("127.0.0.1:6379", "unknown scheme"),
        ("secret:secret@127.0.0.1", "unknown scheme"),
        ("http://:secret@127.0.0.1", "unknown scheme"),
        ("redis-clustre://:secret@127.0.0.1", "unknown scheme"),
        ("redis://", "no host"),
        ("redis://:secret@127.0.0.1:0", "port 0"),
        ("redis://:secret@127.0.0.1:65536", "invalid port"),
        ("redis://:secret/secret@127.0.0.1", "%2F"),
        ("redis://user:12/secret@127.0.0.1", "%2F"),
        ("redis://user:12#secret@127.0.0.1", "%23"),
        ("redis://user:12?secret@127.0.0.1", "unknown parameter"),
        ("redis://:secret%ff@127.0.0.1", "not UTF-8"),
        ("redis://secret@127.0.0.1", "without a password"),
        ("redis://127.0.0.1/secret", "not a database"),
        ("redis://127.0.0.1/256", "not a database"),
        ("redis://127.0.0.1?password=secret", "unknown parameter"),
        ("redis://127.0.0.1?node=127.0.0.1:6380", "unknown parameter"),
        ("redis+unix://secret.sock", "full path"),
        ("redis+unix://run/secret.sock", "full path"),
        ("redis+unix:///redis.sock?db=secret", "not a database"),
        ("rediss+unix:///secret.sock", "unknown scheme"),
        ("redis-cluster://127.0.0.1/1", "only 0"),
        ("redis-cluster://127.0.0.1?node=127.0.0.1:secret", "HOST:PORT"),
        ("redis-sentinel://:secret@127.0.0.1", "sentinelServiceName"),
        (
            "redis-sentinel://127.0.0.1?sentinelServiceName=main&sentinelUsername=secret",
            "without a sentinelPassword",
        ),
    ];
    for (url, cause) in cases {
        let refusal = refusal(url);
        assert!(refusal.contains(cause) && !refusal.contains("secret"), "{url}: {refusal}");
    }
}

#[test]
#[cfg(not(feature = "tls"))]
fn tls_without_its_feature_is_refused_and_not_sent_in_plaintext() {
    for scheme in ["rediss", "REDISS", "valkeys", "rediss-cluster"] {
        assert!(refusal(&format!("{scheme}://127.0.0.1")).contains("feature `tls`"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn case_spaces_and_line_ends_make_no_difference() {
    let redis = Redis::start();
    let port = redis.port();
    for url in [
        format!(" REDIS://127.0.0.1:{port}\r\n"),
        format!("\u{feff}redis://127.0.0.1:{port}/"),
        format!("Valkey://LOCALHOST:{port}/0"),
    ] {
        Fleet::healthy(&url).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_path_chooses_a_database() {
    let redis = Redis::start();
    Fleet::healthy(&format!("{}/3", redis.url())).await.works_as_one("/shop").await;
    assert!(redis.keys().is_empty());
    assert_ne!(redis.cli(&["-n", "3", "dbsize"]), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_that_does_not_fit_the_server_is_reported() {
    let redis = Redis::start();
    for url in [format!("{}/99", redis.url()), redis.url().replace("redis:", "redis-cluster:")] {
        let problem = Fleet::new(|| builder(&url)).reaches(RedisState::Rejected).await;
        assert!(problem.contains("does not fit"), "{url}: {problem}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unix_socket_takes_a_password_and_a_database() {
    let dir = tempfile::TempDir::new().unwrap();
    let path = format!("{}/a b.sock", dir.path().display());
    let url = format!("redis+unix://:pass@{}?db=2", path.replace(' ', "%20"));
    let fleet = Fleet::new(|| builder(&url));
    let problem = fleet.reaches(RedisState::Down).await;
    assert!(problem.starts_with(&format!("{path}: there is no such socket")), "{problem}");

    let redis = Redis::start_with(&["--unixsocket", &path, "--requirepass", "pass"]);
    fleet.works_as_one("/shop").await;
    assert_ne!(redis.cli(&["-a", "pass", "-n", "2", "dbsize"]), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_connection_is_explained_with_its_address() {
    let mut redis = Redis::start();
    redis.kill();
    let address = format!("127.0.0.1:{}", redis.port());
    for scheme in ["redis", "redis-cluster"] {
        let problem =
            Fleet::new(|| builder(&format!("{scheme}://{address}"))).reaches(RedisState::Down).await;
        let cure = "check that Redis is running at this address";
        assert_eq!(problem, format!("{address}: the connection was refused; {cure}"));
    }
}
