//! Many requests for one cold key, over three gateways.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use http::Request;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tower::service_fn;

use crate::client::Connection;
use crate::lab::{Lab, Redis};
use crate::process::Cores;
use crate::report::{self, median, quantile};
use crate::{page, serve};

const NODES: usize = 3;
const ORIGIN_TIME: Duration = Duration::from_millis(200);

/// When the origin gave each of its answers.
type Answers = Arc<Mutex<Vec<Instant>>>;

pub async fn measure(lab: &Lab) -> Result<()> {
    let (redis, answers) = (Redis::start(Cores::Both).await?, Answers::default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let origin = listener.local_addr()?;
    let noted = Arc::clone(&answers);
    let handler = service_fn(move |request| answer_slowly(request, Arc::clone(&noted)));
    let serving = tokio::spawn(serve::accept(listener, handler));
    let nodes = try_join_all((0..NODES).map(|_| lab.gateway(Cores::Both, origin, &redis, &[]))).await?;

    let commands_so_far =
        async || redis.figures(["total_commands_processed"]).await.map(|[commands]| commands);
    let mut keys = 0..;
    for herd in [NODES, 300, 3000] {
        let mut clients = Vec::new();
        for node in nodes.iter().cycle().take(herd) {
            clients.push(Connection::open(node.address).await?);
        }
        let (mut calls, mut commands, mut delays) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys.by_ref().take(lab.rounds) {
            let (path, commands_before) = (page::path(page::SMALL, key), commands_so_far().await?);
            try_join_all(clients.iter_mut().map(|client| client.check(&path))).await?;
            let done = Instant::now();
            let answers = std::mem::take(&mut *answers.lock().unwrap_or_else(PoisonError::into_inner));
            delays.push((done - *answers.first().context("the origin was not called")?).as_secs_f64() * 1e3);
            calls.push(answers.len() as f64);
            commands.push(commands_so_far().await? - commands_before);
        }
        report::line(&format!("herd of {herd}: origin calls, at most"), quantile(&calls, 1.0));
        report::line("  Redis commands, those in scripts too", median(&commands));
        report::line("  last answer after the origin's", format_args!("{:.2} ms", median(&delays)));
    }
    serving.abort();
    Ok(())
}

async fn answer_slowly<B>(request: Request<B>, answers: Answers) -> Result<page::Page, Infallible> {
    sleep(ORIGIN_TIME).await;
    answers.lock().unwrap_or_else(PoisonError::into_inner).push(Instant::now());
    Ok(page::lasting(request.uri().path()))
}
