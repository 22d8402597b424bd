//! A race between calls in this process, on one thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join_all};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tower::Service;

use crate::client::{BROWSER_HEADERS, SITE};
use crate::{page, report};

const SPELL: Duration = Duration::from_millis(40);

/// Calls that are under way at once wherever Redis is asked, as in a busy server.
pub const CROWD: usize = 32;

/// The values are static, so that a copy of a request costs little beside the call that is timed.
static HEADERS: LazyLock<HeaderMap> = LazyLock::new(|| {
    let lines = BROWSER_HEADERS.iter().filter_map(|line| line.split_once(": ")).chain([("Host", SITE)]);
    let name_of = |name: &str| HeaderName::from_static(name.to_lowercase().leak());
    lines.map(|(name, value)| (name_of(name), HeaderValue::from_static(value))).collect()
});

pub type Ask = Request<Full<Bytes>>;

/// Gets the number of calls at once, and returns how many it has made.
type Turn<'a> = Box<dyn Fn(usize) -> LocalBoxFuture<'a, Result<usize>> + 'a>;

pub struct Work<'a> {
    name: &'a str,
    /// For each call. A run fails if there are more or fewer.
    origin_calls: usize,
    turn: Turn<'a>,
}

impl<'a> Work<'a> {
    /// `call` gets a new number each time, counting from 0.
    pub fn new(name: &'a str, origin_calls: usize, call: impl AsyncFn(usize) -> Result<()> + 'a) -> Self {
        let shared = Rc::new((call, Cell::new(0)));
        let turn = move |at_once| {
            let shared = Rc::clone(&shared);
            async move {
                let (call, next) = &*shared;
                let start = Instant::now();
                let runs = try_join_all((0..at_once).map(|_| repeat(call, next, start))).await?;
                Ok(runs.into_iter().sum())
            }
            .boxed_local()
        };
        Self { name, origin_calls, turn: Box::new(turn) }
    }

    /// Stores the answers to `asks`, and then goes round them. Each comes with the page that it must bring.
    pub async fn hits(name: &'a str, site: impl Site + 'a, asks: &'a [(Ask, Bytes)]) -> Result<Self> {
        let site = RefCell::new(site);
        for (ask, page) in asks.iter().chain(asks) {
            let mut body = Vec::new();
            read(&site, ask.clone(), |data| body.extend_from_slice(&data)).await.context(name.to_owned())?;
            ensure!(body.ends_with(page), "{name} has the wrong body for {}", ask.uri());
        }
        Ok(Self::new(name, 0, async move |number| measure(&site, asks[number % asks.len()].clone()).await))
    }

    /// Each request must reach the origin, so a cache gets none twice.
    pub fn misses(
        name: &'a str,
        site: impl Site + 'a,
        ask: impl Fn(usize) -> Result<(Ask, Bytes)> + 'a,
    ) -> Self {
        let site = RefCell::new(site);
        Self::new(name, 1, async move |number| measure(&site, ask(number)?).await)
    }
}

/// The clock is read after ever longer runs, since a reading takes as long as a good part of a hit.
async fn repeat(
    call: &impl AsyncFn(usize) -> Result<()>,
    next: &Cell<usize>,
    start: Instant,
) -> Result<usize> {
    let mut done = 0;
    while start.elapsed() < SPELL {
        let run = done / 8 + 1;
        for _ in 0..run {
            call(next.replace(next.get() + 1)).await?;
        }
        done += run;
    }
    // Whatever the calls have left to other tasks is a part of their cost.
    tokio::task::yield_now().await;
    Ok(done)
}

/// Prints the time of a call for each work, and how many times as fast the first is as each of the others.
pub async fn race<const N: usize>(
    title: &str,
    rounds: usize,
    at_once: usize,
    works: [Work<'_>; N],
) -> Result<()> {
    let mut rates = [const { Vec::new() }; N];
    for turn in report::turns(rounds, N) {
        let Work { name, origin_calls, turn: take_turn } = &works[turn];
        let calls_before = page::calls();
        let start = Instant::now();
        let done = take_turn(at_once).await.with_context(|| format!("{title}: {name}"))?;
        rates[turn].push(done as f64 / start.elapsed().as_secs_f64());
        let calls = page::calls() - calls_before;
        ensure!(calls == (done * origin_calls) as u64, "{title}: {name} made {calls} origin calls in {done}");
    }
    println!("{title}");
    for (work, rates) in works.iter().zip(&rates) {
        report::line(
            &format!("  {}", work.name),
            format_args!("{:.2?}", Duration::from_secs_f64(1.0 / report::median(rates))),
        );
    }
    for (work, theirs) in works.iter().zip(&rates).skip(1) {
        report::ratio(&format!("  rate / that of {}", work.name), &rates[0], theirs);
    }
    Ok(())
}

/// Any cache layer around a handler. All that are measured are always ready.
pub trait Site: Service<Ask, Response = Response<Self::Body>> {
    type Body: Body<Data = Bytes>;
}

impl<S: Service<Ask, Response = Response<B>>, B: Body<Data = Bytes>> Site for S {
    type Body = B;
}

/// A browser's request for the page with this key, and that page.
pub fn get(size: usize, key: usize) -> Result<(Ask, Bytes)> {
    let path = page::path(size, key);
    let mut request = Request::get(&path).body(Full::default())?;
    *request.headers_mut() = HEADERS.clone();
    Ok((request, page::body(&path).context("the site has too few pages")?))
}

/// A timed answer is only checked for its length.
async fn measure(site: &RefCell<impl Site>, (ask, page): (Ask, Bytes)) -> Result<()> {
    let mut length = 0;
    read(site, ask, |data| length += data.len()).await?;
    ensure!(length >= page.len(), "a body has only {length} bytes");
    Ok(())
}

async fn read(site: &RefCell<impl Site>, ask: Ask, mut take: impl FnMut(Bytes)) -> Result<()> {
    let answer = site.borrow_mut().call(ask);
    let response = answer.await.map_err(|_| anyhow!("a request failed"))?;
    ensure!(response.status() == 200, "a request is answered {}", response.status());
    let mut body = std::pin::pin!(response.into_body());
    while let Some(frame) = body.frame().await {
        take(frame.map_err(|_| anyhow!("a body is cut"))?.into_data().unwrap_or_default());
    }
    Ok(())
}
