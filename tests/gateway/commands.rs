//! The `purge` and `warm` subcommands.

use std::process::Command;

use http::StatusCode;

use crate::rig::*;
use crate::settings::refusal;

/// Whether it succeeded, and all that it printed. The origin keeps running meanwhile.
async fn run(mut command: Command) -> (bool, String) {
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn purge_takes_its_address_and_token_from_the_gateways_file() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--admin-token secret").await;
    gateway.get("/a", &[]).await;
    assert!(refusal(&mut program(&format!("purge --all --admin {}", gateway.admin))).contains("401"));
    assert!(
        refusal(&mut program(&format!("purge --all --tag t --admin {}", gateway.admin))).contains("--tag")
    );
    assert!(gateway.get("/a", &[]).await.is_hit());

    let config = file(format!("admin = '{}'\nadmin-token = 'secret'", gateway.admin));
    let purge = program(&format!("purge --path /a --config {}", config.path().display()));
    assert_eq!(run(purge).await, (true, "purged\n".into()));
    assert!(!gateway.get("/a", &[]).await.is_hit());
}

#[tokio::test]
async fn warm_reads_standard_input_as_windows_writes_it() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    let urls: String = (0..300).map(|i| format!(" http://shop.test/{i} \r\n\r\n")).collect();
    let list = file(format!("\u{feff}# the sale\r\n{urls}"));
    let mut warm = program(&format!("warm --admin {} -H Accept-Encoding:gzip", gateway.admin));
    warm.stdin(list.reopen().unwrap());
    assert_eq!(run(warm).await, (true, "300 of 300 URLs are cached\n256/300\n300/300\n".into()));
    assert_eq!(origin.last().headers["accept-encoding"], "gzip");
    assert!(gateway.get("/299", &[]).await.is_hit());
}

#[tokio::test]
async fn warm_names_what_failed_and_exits_non_zero() {
    let origin = Origin::start(
        async |request| if request.uri() == "/gone" { StatusCode::NOT_FOUND } else { StatusCode::OK },
    )
    .await;
    let gateway = Gateway::start(&origin.url, "").await;
    let warm = |list: &tempfile::NamedTempFile| {
        program(&format!("warm {} --admin {}", list.path().display(), gateway.admin))
    };

    assert!(refusal(&mut warm(&file("http://shop.test/a\n\nshop.test/b\n"))).contains(":3: \"shop.test/b\""));
    assert!(refusal(&mut warm(&file("\n"))).contains("has no URLs"));
    assert_eq!(origin.calls(), 0);

    let list = file("http://shop.test/a\nhttp://shop.test/gone\n");
    let (succeeded, printed) = run(warm(&list)).await;
    assert!(!succeeded && printed.starts_with("http://shop.test/gone: not stored: 404"), "{printed}");
}
