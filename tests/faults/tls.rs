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
    let (dir, port) = (TempDir::new().unwrap(), free_port());
    let mut config = format!("tls-port {port}\ntls-auth-clients no\n");
    let files = [("cert", certificate.pem()), ("key", key.serialize_pem()), ("ca-cert", ca.pem())];
    for (name, pem) in files {
        let path = dir.path().join(name);
        fs::write(&path, pem).unwrap();
        config += &format!("tls-{name}-file {path:?}\n");
    }
    (Redis::start_from(&config, arguments), port, ca.pem())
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
    for (host, ca) in [("localhost", new_ca().pem()), ("127.0.0.1", ca)] {
        let fleet = Fleet::new(|| builder(&format!("rediss://{host}:{port}")).redis_ca(ca.clone()));
        assert!(fleet.reaches(RedisState::Rejected).await.contains("certificate of Redis"));
        fleet.works_apart("/shop").await;
    }
    assert!(redis.keys().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_does_not_fall_back_to_plaintext() {
    let (redis, _, ca) = start(&[]);
    let fleet = Fleet::new(|| builder(&format!("rediss://localhost:{}", redis.port())).redis_ca(ca.clone()));
    fleet.reaches(RedisState::Down).await;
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
