//! TLS, with a CA made for the test.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tower_stampede::RedisState;

use crate::fleet::{Fleet, builder};
use crate::support::redis::{Redis, free_port};

fn new_ca() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "a test's CA");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Returns a server whose certificate names only `localhost`, its TLS port and its CA.
fn start(arguments: &[&str]) -> (Redis, u16, String) {
    let (ca, key) = (new_ca(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    let (redis, port) = start_with([certificate.pem(), key.serialize_pem(), ca.pem()], arguments);
    (redis, port, ca.pem())
}

/// Takes the server's certificate, its key and the CA of its clients.
fn start_with(pems: [String; 3], arguments: &[&str]) -> (Redis, u16) {
    let (dir, port) = (TempDir::new().unwrap(), free_port());
    let mut config = format!("tls-port {port}\ntls-auth-clients no\n");
    for (name, pem) in ["cert", "key", "ca-cert"].into_iter().zip(pems) {
        let path = dir.path().join(name);
        fs::write(&path, pem).unwrap();
        config += &format!("tls-{name}-file {path:?}\n");
    }
    (Redis::start_from(&config, arguments), port)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_ca_is_trusted_however_its_file_was_saved() {
    let (_redis, port, ca) = start(&[]);
    let bundle = format!("\u{feff}{ca}\n# another\n{}", new_ca().pem()).replace('\n', "\r\n");
    for (path, pem) in [("/plain", ca), ("/bundle", bundle)] {
        let fleet = Fleet::new(|| builder(&format!("rediss://localhost:{port}")).redis_ca(pem.clone()));
        fleet.works_as_one(path).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_nodes_known_by_address_are_checked_against_the_name_in_the_url() {
    let bus = free_port().to_string();
    let cluster = ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", &bus];
    let (redis, port, ca) = start(&[&cluster[..], &["--cluster-announce-ip", "127.0.0.1"]].concat());
    assert_eq!(redis.cli(&["cluster", "addslotsrange", "0", "16383"]), "OK");
    let fleet = Fleet::new(|| builder(&format!("rediss-cluster://localhost:{port}")).redis_ca(ca.clone()));
    fleet.works_as_one("/shop").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_certificate_is_reported() {
    let (redis, port, ca) = start(&[]);
    for (host, ca, cure) in
        [("localhost", new_ca().pem(), "as the Redis CA"), ("127.0.0.1", ca, "use a name")]
    {
        let fleet = Fleet::new(|| builder(&format!("rediss://{host}:{port}")).redis_ca(ca.clone()));
        let problem = fleet.reaches(RedisState::Rejected).await;
        assert!(problem.starts_with(&format!("{host}:{port}: the certificate of Redis")), "{problem}");
        assert!(problem.contains(cure) && !problem.contains(['{', '(']), "{problem}");
        fleet.works_apart("/shop").await;
    }
    assert!(redis.keys().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_does_not_fall_back_to_plaintext() {
    let (redis, _, ca) = start(&[]);
    let fleet = Fleet::new(|| builder(&format!("rediss://localhost:{}", redis.port())).redis_ca(ca.clone()));
    let problem = fleet.reaches(RedisState::Down).await;
    assert!(problem.contains("TLS port"), "{problem}");
    fleet.works_apart("/shop").await;
    assert!(redis.keys().is_empty());
}

#[test]
fn a_ca_that_cannot_be_used_is_refused() {
    let key = KeyPair::generate().unwrap().serialize_pem();
    let cases = [
        ("rediss", String::new(), "no certificate"),
        ("rediss", key.clone(), "no certificate"),
        ("rediss", key.replace("PRIVATE KEY", "CERTIFICATE"), "cannot be used"),
        ("redis", new_ca().pem(), "must begin with rediss"),
    ];
    for (scheme, pem, cause) in cases {
        let refusal =
            builder(&format!("{scheme}://localhost")).redis_ca(pem).build().unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

/// As `openssl req -x509` makes it: marked as an authority, and naming no host.
fn self_signed(last_year: i32) -> [String; 3] {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let pem = params.self_signed(&key).unwrap().pem();
    [pem.clone(), key.serialize_pem(), pem]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_self_signed_certificate_is_trusted_only_if_it_is_named_and_unexpired() {
    let fleet =
        |port: u16, ca: &str| Fleet::new(|| builder(&format!("rediss://localhost:{port}")).redis_ca(ca));
    let (current, expired) = (self_signed(2999), self_signed(2001));
    let (_redis, port) = start_with(current.clone(), &[]);
    fleet(port, &current[0]).works_as_one("/shop").await;
    let problem = fleet(port, &self_signed(2999)[0]).reaches(RedisState::Rejected).await;
    assert!(problem.contains("self-signed"), "{problem}");

    let (_redis, port) = start_with(expired.clone(), &[]);
    let problem = fleet(port, &expired[0]).reaches(RedisState::Rejected).await;
    assert!(problem.contains("has expired"), "{problem}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_certificate_is_shown_to_a_server_that_asks() {
    let ([own, own_key, _], clients) = (self_signed(2999), new_ca());
    let (_redis, port) = start_with([own.clone(), own_key, clients.pem()], &["--tls-auth-clients", "yes"]);
    let bare = || builder(&format!("rediss://localhost:{port}")).redis_ca(own.clone());
    let key = KeyPair::generate().unwrap();
    let signed_by = |ca| CertificateParams::default().signed_by(&key, ca).unwrap().pem();
    let showing = |pem: &str| Fleet::new(|| bare().redis_client_certificate(pem, key.serialize_pem()));

    showing(&signed_by(&clients)).works_as_one("/shop").await;
    let problem = Fleet::new(bare).reaches(RedisState::Rejected).await;
    assert!(problem.contains("asks for a client certificate"), "{problem}");
    let strangers = new_ca();
    let problem = showing(&signed_by(&strangers)).reaches(RedisState::Rejected).await;
    assert!(problem.contains("refuses the client certificate"), "{problem}");

    for (pem, cause) in
        [(KeyPair::generate().unwrap().serialize_pem(), "another certificate"), (own.clone(), "PEM form")]
    {
        let refusal = bare().redis_client_certificate(signed_by(&clients), pem).build().unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}
