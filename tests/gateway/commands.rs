//! The `purge` and `warm` subcommands.

use std::process::Command;

use http::StatusCode;

use crate::rig::*;
use crate::settings::refusal;
use crate::upstream::dead_upstream;

/// Whether it succeeded, and all that it printed. The origin keeps running meanwhile.
pub async fn run(mut command: Command) -> (bool, String) {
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
    let checking = format!("--check purge --all --admin {} --admin-token secret", gateway.admin);
    assert!(refusal(&mut program(&checking)).contains("--check"));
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

#[tokio::test]
async fn purge_takes_every_target_of_every_kind() {
    let origin =
        Origin::start(async |request| [("surrogate-key", request.uri().path()[1..].to_owned())]).await;
    let gateway = Gateway::start(&origin.url, "").await;
    let pages = ["/a", "/b", "/c", "/d", "/e/1", "/f/1", "/kept"];
    for page in pages {
        gateway.get(page, &[]).await;
    }
    let targets = "--tag a --path /c --tag b --prefix /e --path /d --prefix /f";
    let (succeeded, printed) = run(program(&format!("purge --admin {} {targets}", gateway.admin))).await;
    assert_eq!((succeeded, &*printed), (true, "purged\n"));
    assert_eq!(gateway.logged("purged").await["targets"], 6);
    for page in pages {
        assert_eq!(gateway.get(page, &[]).await.is_hit(), page == "/kept", "{page}");
    }
}

#[tokio::test]
async fn purge_goes_on_after_a_failure_and_names_each() {
    let origin = Origin::plain().await;
    let (_port, dead) = dead_upstream();
    let gateway = Gateway::start(&origin.url, "").await;
    gateway.get("/a", &[]).await;
    let wrong = format!("purge --admin {} --path no-slash --path /a", gateway.admin);
    assert!(refusal(&mut program(&wrong)).contains("\"no-slash\" does not"));
    assert!(gateway.get("/a", &[]).await.is_hit());

    let flags = format!("purge --admin {dead} --admin {} --path /a", gateway.admin);
    let (succeeded, printed) = run(program(&flags)).await;
    assert!(!succeeded);
    for expected in [
        "error: cannot reach".into(),
        format!("purged at {}", gateway.admin),
        "error: 1 of 2 purges failed".into(),
    ] {
        assert!(printed.contains(&expected), "{expected} is not in:\n{printed}");
    }
    assert!(!gateway.get("/a", &[]).await.is_hit());
}

#[tokio::test]
async fn a_subcommand_calls_every_admin_port_on_either_side_of_its_name() {
    let origin = Origin::plain().await;
    let (one, two) = tokio::join!(Gateway::start(&origin.url, ""), Gateway::start(&origin.url, ""));
    let list = file("http://shop.test/a");
    let first = format!("--admin {}", one.admin);
    let second = format!("--admin {}", two.admin);
    for shape in ["NAME FIRST SECOND", "FIRST NAME SECOND", "FIRST SECOND NAME"] {
        for (name, is_hit) in
            [("purge --all".into(), false), (format!("warm {}", list.path().display()), true)]
        {
            let flags = shape.replace("FIRST", &first).replace("SECOND", &second).replace("NAME", &name);
            let (succeeded, printed) = run(program(&flags)).await;
            assert!(succeeded && !printed.contains("warning"), "{flags}: {printed}");
            for gateway in [&one, &two] {
                assert_eq!(gateway.get("/a", &[]).await.is_hit(), is_hit, "{flags}");
                if !is_hit {
                    gateway.admin("/purge", &[], r#"{"all": true}"#).await;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_subcommand_refuses_a_flag_that_is_on_both_sides_of_its_name() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--admin-token secret").await;
    let flags = format!("--admin-token hunter2 purge --all --admin {} --admin-token secret", gateway.admin);
    let printed = "error: --admin-token: it takes one value, and is given 2 times\n";
    assert_eq!(run(program(&flags)).await, (false, printed.into()));
}

#[tokio::test]
async fn warm_sends_every_value_of_a_repeated_header() {
    let origin = Origin::plain().await;
    let list = file("http://shop.test/a");
    let gateway = Gateway::start(&origin.url, "--ignore-credentials").await;
    let headers = "-H Accept:a/a -H Cookie:a=1 -H accept:b/b -H Accept:c/c -H Cookie:b=2";
    let flags = format!("warm {} --admin {} {headers}", list.path().display(), gateway.admin);
    assert!(run(program(&flags)).await.0);
    assert_eq!(Vec::from_iter(origin.last().headers.get_all("accept")), ["a/a", "b/b", "c/c"]);
    assert_eq!(origin.last().headers["cookie"], "a=1; b=2");
}
