//! A node whose app fails its probe holds up no other node.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use http::StatusCode;

use crate::redis::Redis;
use crate::rig::*;

#[tokio::test]
async fn a_node_takes_the_fleets_lease_only_while_its_app_passes_the_probe() {
    let passes = Arc::new(AtomicBool::new(false));
    let health = passes.clone();
    let hanging = Origin::start(move |request| {
        let status = if health.load(SeqCst) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        async move { if request.uri() == "/health" { status } else { pending().await } }
    })
    .await;
    let working = Origin::plain().await;
    let redis = Redis::start();
    let flags = format!("--redis {} --redis-timeout 10s --upstream-probe /health", redis.url());
    let sick = Gateway::start(&hanging.url, &flags).await;
    let healthy = Gateway::start(&working.url, &flags).await;
    // The lease that healthy nodes seek is named after its URL. Sick nodes share another.
    let is_shared = |key: &str| key.split_once("}:lease:").is_some_and(|(url, name)| url.ends_with(name));
    let is_held = |key: &&String| is_shared(key) && redis.cli(&["hexists", key, "holder"]).trim() == "1";
    let leases = || redis.keys().iter().filter(is_held).count();

    sick.logged("the upstream fails its probe").await;
    let _first = connect_and_write(sick.address, "GET /a HTTP/1.1\r\nhost: shop.test\r\n\r\n").await;
    until(async || hanging.has_seen("/a")).await;
    assert_eq!(leases(), 0);
    assert_eq!(healthy.get("/a", &[]).await.text, "/a");

    passes.store(true, SeqCst);
    sick.logged("the upstream passes its probe").await;
    let _second = connect_and_write(sick.address, "GET /b HTTP/1.1\r\nhost: shop.test\r\n\r\n").await;
    until(async || hanging.has_seen("/b")).await;
    until(async || leases() == 1).await;
}

#[tokio::test]
async fn the_app_is_probed_without_an_admin_port() {
    let origin = Origin::plain().await;
    let redis = Redis::start();
    let flags = format!(
        "--listen 127.0.0.1:0 --upstream {} --redis {} --upstream-probe /health",
        origin.url,
        redis.url()
    );
    let check = program(&flags).arg("--check").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&check.stderr), "");

    let mut command = tokio::process::Command::from(program(&flags));
    let _gateway = command.arg("--log-level=error").kill_on_drop(true).spawn().unwrap();
    until(async || origin.has_seen("/health")).await;
}
