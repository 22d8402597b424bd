//! The log under a reader that stalls, and warnings that could flood it.

use std::io::{BufRead, BufReader, Lines};
use std::net::SocketAddr;
use std::process::{Child, ChildStderr, Command, Stdio};

use http::Version;
use serde_json::Value;

use crate::rig::*;

/// With these, the access log outgrows the pipe, the queue and what the writer holds.
const LONG_PATH: usize = 30_000;
const FLOOD: u64 = 320;

/// A gateway whose standard error is read only when the test asks.
struct Unread {
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
    address: SocketAddr,
    admin: SocketAddr,
}

impl Unread {
    fn start(origin: &Origin) -> Self {
        let flags =
            "--listen 127.0.0.1:0 --admin 127.0.0.1:0 --log-format json --access-log --ttl 60s --upstream";
        let mut child = program(flags).arg(&origin.url).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let listening = entries(&mut lines).find(|entry| entry["message"] == "listening").unwrap();
        let address = |name: &str| listening[name].as_str().unwrap().parse().unwrap();
        Self { child, lines, address: address("address"), admin: address("admin") }
    }

    async fn serve(&self, requests: u64) {
        let path = format!("/{}", "p".repeat(LONG_PATH));
        let mut client = Client::connect(self.address, Version::HTTP_11).await;
        for _ in 0..requests {
            assert_eq!(client.get(&path, &[]).await.status, 200);
        }
        // The last line is queued by the time that its connection takes another request.
        client.get("/last", &[]).await;
    }

    async fn admin(&self, target: &str) -> Answer {
        send(self.admin, request("GET", target, &[("host", &self.admin.to_string())], "")).await
    }

    fn terminate(&self) {
        let kill = format!("kill {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn entries(lines: &mut Lines<BufReader<ChildStderr>>) -> impl Iterator<Item = Value> {
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

fn count(log: &[Value], message: &str) -> u64 {
    log.iter().filter(|entry| entry["message"] == message).count() as u64
}

#[tokio::test]
async fn a_stalled_reader_stops_no_request_and_is_told_what_it_missed() {
    let origin = Origin::start(async |_| "page").await;
    let mut gateway = Unread::start(&origin);
    gateway.serve(FLOOD).await;
    assert_eq!(gateway.admin("/healthz").await.status, 200);
    let dropped = gateway.admin("/stats").await.json()["log_lines_dropped"].as_u64().unwrap();
    assert!(dropped > 0);
    let series = format!("\nstampede_log_lines_dropped_total {dropped}\n");
    assert!(gateway.admin("/metrics").await.text.contains(&series));

    gateway.terminate();
    let log: Vec<_> = entries(&mut gateway.lines).collect();
    let reports: Vec<_> = log.iter().filter_map(|entry| entry["lines"].as_u64()).collect();
    assert_eq!(reports, [dropped]);
    assert_eq!(count(&log, "request") + dropped, FLOOD + 1);
}

#[tokio::test]
async fn an_exit_writes_every_queued_line() {
    let origin = Origin::start(async |_| "page").await;
    let mut gateway = Unread::start(&origin);
    gateway.serve(100).await;
    gateway.terminate();
    let log: Vec<_> = entries(&mut gateway.lines).collect();
    assert_eq!(count(&log, "request"), 101);
    assert_eq!(count(&log, "stopped"), 1);
}

#[tokio::test]
async fn an_exit_does_not_wait_for_a_stalled_reader() {
    let origin = Origin::start(async |_| "page").await;
    let mut gateway = Unread::start(&origin);
    gateway.serve(100).await;
    gateway.terminate();
    until(async || gateway.child.try_wait().unwrap().is_some()).await;
    assert!(gateway.child.wait().unwrap().success());
}

#[tokio::test]
async fn refused_connections_and_failed_purges_are_logged_once() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--max-connections 1 --purge-from 127.0.0.1").await;
    let mut only = Client::connect(gateway.address, Version::HTTP_11).await;
    for _ in 0..20 {
        let purge = request("PURGE", "/(a|b)+c", &[("x-purge-method", "regex")], "");
        assert_eq!(read(only.open(purge).await).await.status, 400);
        assert!(raw(gateway.address, "").await.starts_with("HTTP/1.1 503"));
    }
    gateway.terminate();
    gateway.logged("stopped").await;
    for warning in ["refused a connection", "purge failed"] {
        assert_eq!(gateway.log().matches(warning).count(), 1, "{warning}");
    }
}

#[tokio::test]
async fn too_few_descriptors_for_the_connections_get_a_warning_at_the_start() {
    let origin = Origin::plain().await;
    for (connections, warns) in [("1000", true), ("100", false)] {
        let mut command = Command::new("/bin/sh");
        command.env_clear().args(["-c", r#"ulimit -n 1000 && exec "$0" "$@""#]);
        command.args([env!("CARGO_BIN_EXE_stampede-gateway"), "--max-connections", connections]);
        let log = Gateway::launch(&origin.url, command).await.log();
        assert_eq!(log.contains("the limit on open files is too low"), warns, "{log}");
    }
}
