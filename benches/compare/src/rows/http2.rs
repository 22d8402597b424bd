//! Hits on one key over HTTP/2, under `h2load`.

use anyhow::{Context, Result, ensure};

use crate::client::{self, SITE};
use crate::lab::{self, Lab, Redis};
use crate::page::{self, SMALL};
use crate::process::{Cores, Server};
use crate::report::{self, number_after};
use crate::serve::Stack;

pub async fn measure(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let contestants = [
        ("gateway", lab.gateway(Cores::Server, origin.address, &redis, &[]).await?),
        ("bare hyper", lab::hyper(Stack::BareHttp2, &redis).await?),
        ("nginx", lab::nginx_on_http2(origin.address).await?),
    ];
    let check_all = || contestants.iter().try_for_each(|(name, server)| check(server).context(*name));

    check_all()?;
    let calls = client::origin_calls(origin.address).await?;
    let rates: [_; 3] = report::interleave(lab.rounds, |turn| rate(&contestants[turn].1))?;
    check_all()?;
    ensure!(client::origin_calls(origin.address).await? == calls, "a hit has called the origin");

    for ((name, _), rates) in contestants.iter().zip(&rates) {
        report::line(name, format_args!("{:.0} requests a second", report::median(rates)));
    }
    let [gateway, bare, nginx] = rates;
    report::ratio("gateway / bare hyper", &gateway, &bare);
    report::ratio("gateway / nginx", &gateway, &nginx);
    report::ratio("bare hyper / nginx", &bare, &nginx);
    Ok(())
}

fn check(server: &Server) -> Result<()> {
    client::check_body(&page::path(SMALL, 0), run("nghttp", &[], server)?.into())
}

fn rate(server: &Server) -> Result<f64> {
    let text = run("h2load", &["-c8", "-m16", "--duration=1"], server)?;
    let is_clean = text.contains(" 0 failed, 0 errored") && text.contains(" 0 3xx, 0 4xx, 0 5xx");
    ensure!(is_clean, "requests failed:\n{text}");
    number_after(text.lines().find(|line| line.starts_with("finished in")).unwrap_or_default(), ",")
}

fn run(program: &str, options: &[&str], server: &Server) -> Result<String> {
    let mut command = Cores::Load.command(program);
    command.args(options).args(["-H", &format!(":authority: {SITE}")]);
    let output = command.arg(format!("http://{}{}", server.address, page::path(SMALL, 0))).output()?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
