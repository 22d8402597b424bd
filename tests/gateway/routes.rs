//! Routes by host, list and extension, and the mistakes that draw a word.

use crate::commands::run;
use crate::rig::*;

async fn check(flags: &str, config: &str) -> (bool, String) {
    let config = file(config);
    run(program(&format!(
        "--check --upstream http://127.0.0.1:1 --config {} {flags}",
        config.path().display()
    )))
    .await
}

#[tokio::test]
async fn a_route_matches_hosts_lists_and_extensions_and_may_empty_a_list() {
    let config = file(
        "keep-cookie = ['session']\n[[route]]\nhost = 'Admin.Test'\nbypass = true\n\
         [[route]]\nprefix = ['/cart', '/checkout']\nbypass = true\nkeep-cookie = []\n[[route]]\nextension = ['.PHP']\nbypass = true\n",
    );
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, &format!("--config {}", config.path().display())).await;
    for (host, target, is_cached) in [
        ("shop.test", "/a", true),
        ("admin.test:80", "/a", false),
        ("shop.test", "/checkout/1", false),
        ("shop.test", "/x/y.php", false),
    ] {
        let headers = [("host", host), ("cookie", "_ga=1")];
        gateway.get(target, &headers).await;
        assert_eq!(gateway.get(target, &headers).await.is_hit(), is_cached, "{host}{target}");
        assert_eq!(origin.last().headers.contains_key("cookie"), target == "/checkout/1");
    }
}

#[tokio::test]
async fn a_likely_mistake_draws_a_warning_and_a_sure_one_an_error() {
    for (flags, config, is_valid, said) in [
        (
            "",
            "[[route]]\nprefix = '/(admin|login)'",
            true,
            ":2: prefix: \"/(admin|login)\" looks like a regular expression",
        ),
        ("--near-cache 512", "", true, "--near-cache: 512 is taken as bytes"),
        ("--force-stale", "", true, "--force-stale: no effect"),
        ("--purge-on-write false --ignore-host no", "", true, "valid"),
        (
            "--purge-on-write url",
            "[[route]]\nprefix = '/a'\nstrip-response-header = 'Set-Cookie'",
            true,
            "valid",
        ),
        ("--strip-response-header set-cookie", "", false, "only in a [[route]]"),
        ("--purge-on-write=all", "", false, "true, false, url or soft"),
        ("--lifetime-header Expires", "", false, "X-Accel-Expires"),
        ("--metrics-token a", "", false, "without --admin-token"),
        ("", "[[route]]\nhost = '*.shop.test'", false, "no port or wildcard"),
        ("", "[[route]]\nextension = 'css|js'", false, "use a list"),
        ("", "[[route]]\nprefix = []", false, "the list is empty"),
        (
            "",
            "[[route]]\nprefix = ['/a', '/b']\n[[route]]\nprefix = '/b/'",
            false,
            "an earlier route has the same prefix /b/",
        ),
    ] {
        let (passed, output) = check(flags, config).await;
        assert!(passed == is_valid && output.contains(said), "{flags} {config}: {output}");
    }
}

#[tokio::test]
async fn every_sample_is_valid_and_draws_no_warning() {
    for name in ["stampede-gateway", "wagtail", "wordpress", "drupal"] {
        let sample =
            std::fs::read_to_string(format!("{}/deploy/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let (passed, output) = check("", &sample).await;
        assert!(passed && !output.contains("warning"), "{name}: {output}");
    }
}

#[tokio::test]
async fn a_path_parameter_escapes_no_bypass_and_reaches_no_log() {
    let origin = Origin::plain().await;
    let config = file("keep-cookie = 'a'\n[[route]]\nprefix = '/account'\nbypass = true\nkeep-cookie = []");
    let flags = format!("--access-log --log-level trace --config {}", config.path().display());
    let gateway = Gateway::start(&origin.url, &flags).await;
    for _ in 0..2 {
        assert!(!gateway.get("/account;jsessionid=hunter2", &[("cookie", "b=1")]).await.is_hit());
        assert_eq!(origin.last().headers["cookie"], "b=1");
    }
    gateway.get("/page;jsessionid=hunter2", &[("host", "ann:hunter2@shop.test")]).await;
    until(async || gateway.log().matches(r#""message":"request""#).count() == 3).await;
    assert!(!gateway.log().contains("hunter2"), "{}", gateway.log());
}
