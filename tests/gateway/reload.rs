//! SIGHUP, and what a load balancer is told.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use http::{StatusCode, Version};

use crate::rig::*;

#[tokio::test]
async fn a_reload_keeps_connections_and_entries_and_a_bad_file_changes_nothing() {
    let origin = Origin::plain().await;
    let config = file("");
    let gateway = Gateway::start(&origin.url, &format!("--config {}", config.path().display())).await;
    let mut client = Client::connect(gateway.address, Version::HTTP_11).await;
    for path in ["/kept", "/live"] {
        client.get(path, &[]).await;
    }
    for (text, logged) in [
        ("lease = '9s'\n[[route]]\npath = '/live'\nbypass = true", "reloaded"),
        ("ttl = = broken", "the settings were not reloaded, and the old ones hold"),
    ] {
        std::fs::write(config.path(), text).unwrap();
        gateway.signal("HUP");
        gateway.logged(logged).await;
        assert_eq!(
            [client.get("/kept", &[]).await.is_hit(), client.get("/live", &[]).await.is_hit()],
            [true, false]
        );
    }
    until(async || gateway.admin("/metrics", &[], "").await.text.contains("\nstampede_reload_failed 1\n"))
        .await;
    gateway.logged("lease has changed, and takes effect only after a restart").await;
    assert_eq!(gateway.log().matches("after a restart").count(), 1);
}

#[tokio::test]
async fn a_reload_can_change_the_release_and_cap_what_is_stored() {
    let origin = Origin::plain().await;
    let route = "[[route]]\npath = '/api'\nrelease = 'any'\nmax-ttl = 'never'";
    let config = file(format!("release = 1\n{route}"));
    let gateway = Gateway::start(&origin.url, &format!("--config {}", config.path().display())).await;
    let hits = async || [gateway.get("/", &[]).await.is_hit(), gateway.get("/api", &[]).await.is_hit()];
    hits().await;
    let steps =
        [("release = '2'", false), ("release = ' 1 '", true), ("release = 1\nmax-ttl = '1ms'", false)];
    for (done, (text, is_hit)) in steps.into_iter().enumerate() {
        std::fs::write(config.path(), format!("{text}\n{route}")).unwrap();
        gateway.signal("HUP");
        until(async || gateway.log().matches("reloaded").count() > done).await;
        assert_eq!(hits().await, [is_hit, true], "{text}");
    }
}

#[tokio::test]
async fn readiness_follows_the_probe_and_ends_before_the_service_does() {
    let is_well = Arc::new(AtomicBool::new(true));
    let health = is_well.clone();
    let origin = Origin::start(move |_| {
        std::future::ready(if health.load(SeqCst) { StatusCode::OK } else { StatusCode::BAD_GATEWAY })
    })
    .await;
    let mut gateway =
        Gateway::start(&origin.url, "--upstream-probe /health --drain-delay 1h --admin-token secret").await;
    for well in [true, false, true] {
        is_well.store(well, SeqCst);
        until(async || gateway.admin("/readyz", &[], "").await.status == if well { 200 } else { 503 }).await;
    }
    assert_eq!(origin.last().uri, "/health");

    gateway.terminate();
    until(async || gateway.admin("/readyz", &[], "").await.text.contains("draining")).await;
    assert_eq!(
        [gateway.get("/", &[]).await.status, gateway.admin("/healthz", &[], "").await.status],
        [200; 2]
    );
    gateway.terminate();
    assert!(gateway.exits_cleanly().await);
}
