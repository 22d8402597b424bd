//! What a gateway with no `--ttl` stores, and how it says why.

use http::StatusCode;

use crate::rig::*;

async fn app() -> Origin {
    Origin::start(async |request| match request.uri().path() {
        "/marked" => (StatusCode::OK, header_map(&[("cache-control", "max-age=60")])),
        "/missing" => (StatusCode::NOT_FOUND, header_map(&[])),
        _ => (StatusCode::OK, header_map(&[])),
    })
    .await
}

#[tokio::test]
async fn an_unmarked_response_is_stored_only_under_a_ttl_that_was_given() {
    let origin = app().await;
    for (flags, expected) in [
        ("", [true, false, false]),
        ("--ttl 0", [true, false, false]),
        ("--negative-ttl 1m", [true, false, true]),
        ("--ttl 1m", [true, true, true]),
        ("--ttl 1m --negative-ttl 0", [true, true, false]),
    ] {
        let gateway = Gateway::launch(&origin.url, program(flags)).await;
        for (target, is_stored) in ["/marked", "/unmarked", "/missing"].into_iter().zip(expected) {
            gateway.get(target, &[]).await;
            assert_eq!(gateway.get(target, &[]).await.is_hit(), is_stored, "{target} with {flags}");
        }
    }
}

#[tokio::test]
async fn a_warmed_only_route_needs_no_ttl_and_the_cure_elsewhere_names_it() {
    let origin = app().await;
    let config = file("[[route]]\nprefix = '/sale'\nwarmed-only = true");
    let flags = format!("--config {}", config.path().display());
    let gateway = Gateway::launch(&origin.url, program(&flags)).await;
    let order = r#"{"urls": ["http://shop.test/sale", "http://shop.test/other"]}"#;
    let report = gateway.admin("/warm", &[], order).await.json();
    assert!(gateway.get("/sale", &[]).await.is_hit());
    assert!(report["results"][1]["detail"].as_str().unwrap().contains("--ttl"), "{report}");

    for _ in 0..3 {
        gateway.get("/other", &[]).await;
    }
    let costliest = &gateway.admin("/top", &[], "").await.json()["paths"][0];
    assert!(costliest["cure"].as_str().unwrap().starts_with("Without --ttl"), "{costliest}");
}

#[tokio::test]
async fn a_header_that_is_new_on_each_request_is_named_with_its_cure() {
    let origin = app().await;
    let gateway = Gateway::start(&origin.url, "").await;
    for visit in 0..8 {
        gateway.get("/unmarked", &[("x-visit", &visit.to_string())]).await;
    }
    let costliest = &gateway.admin("/top", &[], "").await.json()["paths"][0];
    assert_eq!(costliest["culprits"][0], "x-visit");
    assert!(costliest["cure"].as_str().unwrap().contains("--ignore-vary"), "{costliest}");
}
