//! Flags, variables and the file.

use std::process::Command;

use crate::caching::hours;
use crate::redis::Redis;
use crate::rig::*;

const CHECK: &str = "--check --upstream http://127.0.0.1:3000";

/// The one line that a refused command prints.
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let line = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), line.lines().count()), (Some(1), 1), "{command:?}: {line}");
    line
}

#[test]
fn a_wrong_flag_gets_one_line_that_names_it() {
    for (flags, expected) in [
        ("--tll 5s", "'--tll'"),
        ("--ttl", "--ttl"),
        ("--ttl soon", "--ttl: \"soon\" is not a duration"),
        ("--ttl 60", "--ttl: \"60\" is not a duration"),
        ("--ttl -1", "--ttl: \"-1\""),
        ("--ttl --stale 1m", "--ttl"),
        ("--max-body 1GiB", "--max-body: \"1GiB\" is over 256MiB"),
        ("--max-ttl 0", "--max-ttl: \"0\" would keep nothing"),
        ("--release=", "--release: \"\" is not a name"),
        ("--lease 0s", "--lease: "),
        ("--max-body big", "--max-body: \"big\" is not a size"),
        ("--wait 7d", "--wait: \"7d\" is over a day"),
        ("--identity-cookie session=", "--identity-cookie: \"session=\" is not one name"),
        ("--only-query-param *_id", "--only-query-param: \"*_id\" is not one name"),
        ("--jitter 1.5", "--jitter: "),
        ("--encodings a,b,c,d,e,f,g", "--encodings: it takes up to six"),
        ("--jitter NaN", "--jitter: "),
        ("--workers 0", "--workers: "),
        ("--strategy lru", "--strategy: \"lru\" is not one of single-flight, "),
        ("--listen 8080", "--listen: \"8080\""),
        ("--upstream localhost:3000", "--upstream: \"localhost:3000\""),
        ("--upstream http://127.0.0.1:3000/app", "--upstream: "),
        ("--listen 127.0.0.1:3000", "--upstream: it is the gateway's own"),
        ("--listen 0.0.0.0:80 --upstream http://localhost", "--upstream: it is the gateway's own"),
        ("--redis http://127.0.0.1", "--redis: "),
        ("--redis-key key.pem", "--redis-key: it needs --redis-cert"),
        ("--redis-login /dev/null", "--redis-login: the file must hold one line"),
        ("--redis rediss://127.0.0.1 --redis-cert /dev/null", "--redis-cert: "),
        ("--namespace a{b}", "--namespace: "),
        ("--grpc-method Get", "--grpc-method: "),
        ("--trusted-proxy lb", "--trusted-proxy: "),
        ("--ignore-host=maybe", "--ignore-host: "),
        ("--warmed-only --strategy single-flight", "--warmed-only: it needs the strategy logical-expiry"),
        ("--admin 0.0.0.0:9090", "--admin: a port beyond loopback needs --admin-token"),
        ("--upstream-ca missing.pem", "--upstream-ca: cannot read missing.pem"),
        ("--config missing.toml", "cannot read missing.toml"),
    ] {
        let check = if flags.contains("--upstream ") { "--check" } else { CHECK };
        let line = refusal(&mut program(&format!("{check} {flags}")));
        assert!(line.contains(expected), "{flags}: {line}");
    }
    assert!(refusal(&mut program("")).contains("--upstream is required"));
    assert!(refusal(program(CHECK).env("STAMPEDE_MAX_BODY", "big")).contains("STAMPEDE_MAX_BODY: \"big\""));
}

#[test]
fn an_error_in_the_file_names_its_line_and_key() {
    for (text, expected) in [
        ("\n\nttl = 'soon'", ":3: ttl: \"soon\" is not a duration"),
        ("\r\nttl = 60s\r\n", ":2: ttl: "),
        ("ttl = ['1s', '2s']", ":1: ttl: expected one value"),
        ("\nmax_bodi = '1MiB'", ":2: max_bodi: unknown key; is it max-body?"),
        ("max-body = 1\nmax_body = 2", ":2: max_body: it is set twice"),
        ("help = true", ":1: help: unknown key"),
        ("[cache]\nttl = '1s'", ":1: cache: "),
        ("[route]\nprefix = '/'", ":1: route: start each route with [[route]]"),
        ("\n[[route]]\nttl = '1s'", ":2: route: it needs a path, a prefix"),
        ("[[route]]\nprefix = '/a/*'", ":2: prefix: "),
        ("[[route]]\nprefix = '/a'\nlease = '1s'", ":3: lease: it cannot differ by route"),
        (
            "[[route]]\nprefix = '/a'\n[[route]]\nprefix = '/a/'",
            ":3: route: an earlier route has the same prefix",
        ),
        ("strategy = 'single-flight'\n[[route]]\npath = '/a'\nwarmed-only = true", ":4: warmed-only: "),
        ("\nadmin = '0.0.0.0:9090'", ":2: admin: a port beyond loopback"),
    ] {
        let config = file(text);
        let line = refusal(program(CHECK).arg("--config").arg(config.path()));
        assert!(line.contains(&format!("{}{expected}", config.path().display())), "{text}: {line}");
    }
}

#[tokio::test]
async fn a_flag_outranks_a_variable_which_outranks_the_file() {
    let origin = Origin::plain().await;
    let config = file("ttl = '1h'\njitter = 0\nbypass = true");
    for (flags, variable, expected) in [("", "", 1), ("", "2h", 2), ("--ttl 3h", "2h", 3)] {
        let mut command = program(&format!("--bypass=false {flags}"));
        command.env("STAMPEDE_CONFIG", config.path()).env("STAMPEDE_TTL", variable);
        assert_eq!(hours(&Gateway::launch(&origin.url, command).await, "/").await, expected);
    }
}

#[test]
fn the_sample_file_is_valid_as_windows_saves_it_too() {
    let sample = include_str!("../../deploy/stampede-gateway.toml");
    let windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [sample.into(), windows.into_bytes(), utf16] {
        let output = program("--check --config").arg(file(bytes).path()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(String::from_utf8_lossy(&output.stdout).contains("route for prefix /static/"));
    }
}

#[test]
fn a_limit_has_the_range_that_the_library_gives_it() {
    let accepts = |flags| program(&format!("{CHECK} {flags}")).output().unwrap().status.success();
    assert!(accepts("--max-waiting 0") && accepts("--max-fills 16777216"));
    assert!(!accepts("--max-fills 0") && !accepts("--max-fills 16777217"));
}

#[test]
fn settings_without_effect_get_a_warning() {
    let output = program(&format!("{CHECK} --stale 1m")).env("STAMPEDE_REDIS_URL", "x").output().unwrap();
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success());
    assert!(
        warnings.contains("STAMPEDE_REDIS_URL: no such setting") && warnings.contains("--stale: no effect")
    );
}

#[test]
fn a_likely_mistake_gets_one_warning_that_names_its_line() {
    for (text, warning) in [
        ("trust-without-redis = '1m'", ":1: trust-without-redis: no effect"),
        ("strip-cookie = 's*'\nbypass-cookie = 'Sid'\n[[route]]\npath = '/'", ":1: strip-cookie: it removes"),
        ("strip-cookie = 'user_id'\nidentity-cookie = 'user.id'", ":1: strip-cookie: it removes"),
        ("hide-header = 'Content-Encoding'", ":1: hide-header: without"),
        ("strategy = 'logical-expiry'\n[[route]]\npath = '/'", ":1: strategy: without a ttl"),
        ("soft-timeout = '1s'\n[[route]]\npath = '/'", ":1: soft-timeout: no effect without stale-if-error"),
        ("[[route]]\npath = '/'\nsoft-timeout = '1s'", ":3: soft-timeout: no effect without stale-if-error"),
        (
            "ttl = '1m'\nsoft-timeout = '1s'\n[[route]]\npath = '/'\nsoft-timeout = '2s'\nstale-if-error = '1m'",
            ":2: soft-timeout: no effect",
        ),
        ("jitter = 0.5", ":1: jitter: no effect without a ttl"),
        ("[[route]]\npath = '/'\nstale-if-error = '1m'", ":3: stale-if-error: without a ttl"),
        ("[[route]]\npath = '/'\nstrip-response-header = 'Cache-Control'", "so set a ttl"),
        ("[[route]]\npath = '/'\nstale = '1m'", ":3: stale: no effect"),
        ("[[route]]\npath = '/'\nforce-stale = true", ":3: force-stale: no effect"),
        ("[[route]]\npath = '/'\nmax-body = 8", ":3: max-body: 8 is taken as bytes"),
        ("[[route]]\nprefix = '/account, /cart'", "looks like several paths"),
        ("[[route]]\nprefix = '/users/:id'", "looks like a template"),
        ("[[route]]\nprefix = '/a/../b'", "matches nothing"),
    ] {
        let output = program(&format!("{CHECK} --config")).arg(file(text).path()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && said.contains(warning) && said.lines().count() == 1,
            "{text}: {said}"
        );
    }
    assert!(!program(&format!("{CHECK} --strip-response-header Vary")).output().unwrap().status.success());
}

#[test]
fn a_strategy_gets_no_warning_once_a_ttl_is_chosen() {
    for flags in ["--ttl 0", "--ttl 1m", "--warmed-only", "--grpc-method /shop.Shops/Get"] {
        let output = program(&format!("{CHECK} --strategy logical-expiry {flags}")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{flags}");
    }
}

#[test]
fn a_soft_timeout_gets_no_warning_once_a_window_for_errors_is_chosen() {
    for text in [
        "soft-timeout = '1s'\nstale-if-error = '1m'",
        "soft-timeout = '1s'\nstale-if-error = 0",
        "soft-timeout = '1s'\n[[route]]\npath = '/'\nstale-if-error = '1m'",
        "stale-if-error = '1m'\n[[route]]\npath = '/'\nsoft-timeout = '1s'",
        "[[route]]\npath = '/'\nsoft-timeout = 0",
    ] {
        let output = program(&format!("{CHECK} --ttl 1m --config")).arg(file(text).path()).output().unwrap();
        assert!(output.status.success(), "{text}");
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{text}");
    }
}

#[test]
fn a_repeated_flag_is_an_error_that_shows_no_value() {
    let config = file("");
    let path = config.path().display().to_string();
    for (flag, value) in [
        ("--listen", "127.0.0.1:1"),
        ("--admin", "127.0.0.1:2"),
        ("--redis", "redis://:hunter2@127.0.0.1"),
        ("--ttl", "1s"),
        ("--bypass", "false"),
        ("--config", &path),
    ] {
        let lists = "--identity-cookie a --identity-cookie b";
        let line = refusal(&mut program(&format!("{CHECK} {lists} {flag}={value} {flag}={value}")));
        assert_eq!(line, format!("error: {flag}: it takes one value, and is given 2 times\n"));
    }
}

#[test]
fn the_manual_lists_every_flag() {
    let manual = include_str!("../../docs/gateway-reference.md");
    let helps =
        ["--help", "purge --help", "warm --help"].map(|flags| program(flags).output().unwrap().stdout);
    let help = String::from_utf8(helps.concat()).unwrap();
    let flags =
        help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|word| word.starts_with("--"));
    let is_listed = |flag: &&str| [' ', '`'].iter().any(|end| manual.contains(&format!("`{flag}{end}")));
    let (listed, missing): (Vec<_>, Vec<_>) = flags.partition(is_listed);
    assert!(listed.len() > 40 && missing.is_empty(), "{missing:?}");
}

#[test]
fn the_short_help_fits_one_screen_and_names_real_flags() {
    let [short, long, purge] = ["-h", "--help", "purge -h"].map(|flags| {
        let output = program(flags).output().unwrap();
        assert!(output.status.success(), "{flags}");
        String::from_utf8(output.stdout).unwrap()
    });
    assert!(short.lines().count() <= 24, "{short}");
    assert!(short.lines().all(|line| line.chars().count() <= 80), "{short}");
    let flags: Vec<_> = short.split_whitespace().filter(|word| word.starts_with("--")).collect();
    assert!(flags.contains(&"--upstream") && flags.contains(&"--help"), "{short}");
    for flag in flags {
        assert!(long.split([' ', '[', '\n']).any(|word| word == flag), "{flag}");
    }
    assert!(long.contains("--max-connections") && !short.contains("--max-connections"));
    assert!(purge.contains("--prefix"), "{purge}");
}

#[test]
fn help_and_errors_show_no_secret() {
    let broken = file("admin-token = hunter2\n");
    for flags in [
        "--help".into(),
        CHECK.into(),
        "--redis ftp://:hunter2@127.0.0.1".into(),
        "--redis redis://:hunter2@127.0.0.1:port".into(),
        "--redis :hunter2@127.0.0.1".into(),
        "redis://:hunter2@127.0.0.1".into(),
        "--upstream redis://:hunter2@127.0.0.1".into(),
        "--upstream admin:hunter2@app:3000".into(),
        "--admin-token hunter2é".into(),
        format!("--config {}", broken.path().display()),
    ] {
        let secrets = [("STAMPEDE_REDIS", "redis://:hunter2@127.0.0.1"), ("STAMPEDE_ADMIN_TOKEN", "hunter2")];
        let output = program(&flags).envs(secrets).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.is_empty() && !text.contains("hunter2"), "{flags}: {text}");
    }
}

#[tokio::test]
async fn a_rejected_password_is_reported_but_never_shown() {
    let origin = Origin::plain().await;
    let redis = Redis::start_with(&["--requirepass", "other"]);
    let flags = format!(
        "--redis redis://:hunter2@127.0.0.1:{} --admin-token hunter2 --log-level trace",
        redis.port()
    );
    let gateway = Gateway::start(&origin.url, &flags).await;
    until(async || gateway.admin("/healthz", &[], "").await.json()["redis"] == "rejected").await;
    assert_eq!(gateway.get("/a", &[]).await.text, "/a");
    let stats = gateway.admin("/stats", &[("authorization", "Bearer hunter2")], "").await;
    assert!(stats.json()["redis"]["problem"].is_string());
    let purge = [("authorization", "Bearer hunter2"), ("content-type", "application/json")];
    gateway.admin("/purge", &purge, r#"{"path": "/reset?token=hunter2"}"#).await;
    assert_eq!(gateway.logged("purged").await["path"], "/reset");
    assert!(!stats.text.contains("hunter2") && !gateway.log().contains("hunter2"));
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let (listener, _) = bind().await;
    let flags = format!("--upstream http://127.0.0.1:3000 --listen {}", listener.local_addr().unwrap());
    assert!(refusal(&mut program(&flags)).contains("--listen: cannot listen on"));
}
