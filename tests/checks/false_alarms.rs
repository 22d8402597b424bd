//! Differences that are no fault, in shadow mode and with every hit checked.

use http::request::Builder;
use tokio::time::{Instant, sleep};
use tower_stampede::{Purge, Verdict};

use crate::rig::{alarms, as_agent, browse, by_agent, public, verdict};
use crate::support::{Call, Fleet, Origin, Reply, Store, ms, secs};

async fn in_both_modes(origin: impl Fn() -> Origin, expected: Verdict, visit: impl AsyncFn(&Fleet)) {
    for is_shadow in [false, true] {
        let lagging = |cache: tower_stampede::CacheBuilder| cache.replica_lag(secs(4));
        let fleet =
            Fleet::with(Store::Memory, origin(), lagging, |it| it.shadow(is_shadow).verify(1.0)).await;
        visit(&fleet).await;
        sleep(secs(20)).await;
        assert_eq!(
            (verdict(&fleet.caches[0], "/"), alarms(&fleet)),
            (Some(expected), 0),
            "shadow: {is_shadow}"
        );
    }
}

async fn is_found(reply: impl Fn(&Call) -> Reply + Clone + Send + 'static, expected: Verdict) {
    let request =
        |turn: usize| -> Builder { as_agent("/", turn % 3).header("x-request-id", format!("req-{turn:04}")) };
    in_both_modes(
        || Origin::new(reply.clone()),
        expected,
        async |fleet| drop(browse(fleet, 200, request).await),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn new_headers_are_the_same_page() {
    is_found(|call| public("page").header("x-request-id", call.number.to_string()), Verdict::Same).await;
}

#[tokio::test(start_paused = true)]
async fn a_variant_is_compared_with_its_own_kind() {
    is_found(|call| by_agent(call).header("vary", "user-agent"), Verdict::Same).await;
}

#[tokio::test(start_paused = true)]
async fn a_nonce_a_request_id_or_a_clock_in_the_body_is_volatile() {
    is_found(|call| public(format!("nonce {}", call.number)), Verdict::Volatile).await;
    is_found(|call| public(call.header("x-request-id").to_owned()), Verdict::Volatile).await;
    let start = Instant::now();
    is_found(move |_| public(start.elapsed().as_secs().to_string()), Verdict::Volatile).await;
}

#[tokio::test(start_paused = true)]
async fn a_gzip_stream_counts_by_its_content() {
    // The header has a time stamp. Then comes a stored block, and the CRC-32 and length of "page".
    let gzipped = |call: &Call| {
        let header = [0x1f, 0x8b, 8, 0, (call.number / 60) as u8, 0, 0, 0, 0, 3];
        let block = [&[1, 4, 0, 0xfb, 0xff][..], b"page"].concat();
        let body = [&header[..], &block, &0x140a_b620_u32.to_le_bytes(), &4_u32.to_le_bytes()].concat();
        let reply = if call.number % 7 == 6 {
            public("page")
        } else {
            public(body).header("content-encoding", "gzip")
        };
        reply.header("vary", "accept-encoding")
    };
    is_found(gzipped, Verdict::Same).await;
}

#[tokio::test(start_paused = true)]
async fn a_failing_origin_says_nothing_of_the_page() {
    let flaky = |call: &Call| match call.header("user-agent") {
        _ if call.number == 1 => public("page"),
        "agent0" => public("page"),
        "agent1" => public("slow down").status(429),
        _ => Reply::cut("pa"),
    };
    is_found(flaky, Verdict::Same).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_is_explained_by_a_purge_that_comes_late_or_a_replica_that_lags() {
    let edit = async |fleet: &Fleet| {
        for version in 1..30 {
            let purge = async || fleet.purge(Purge::tag(format!("v{}", version - 1))).await;
            let is_lagging = version % 2 == 0;
            if is_lagging {
                purge().await;
                browse(fleet, 4, |turn| as_agent("/", turn)).await;
            }
            fleet.origin.set(move |_| {
                public(format!("{}", version % 2)).header("surrogate-key", format!("v{version}"))
            });
            if !is_lagging {
                browse(fleet, 20, |turn| as_agent("/", turn % 2)).await;
                purge().await;
            }
            browse(fleet, 100, |_| as_agent("/", version % 2)).await;
            sleep(ms(4000)).await;
        }
    };
    let origin = || Origin::new(|_| public("0").header("surrogate-key", "v0"));
    let visit = async |fleet: &Fleet| {
        browse(fleet, 3, |turn| as_agent("/", turn)).await;
        edit(fleet).await;
    };
    in_both_modes(origin, Verdict::Same, visit).await;
}

#[tokio::test(start_paused = true)]
async fn an_answer_without_a_body_does_not_make_a_nonce_look_steady() {
    let origin = Origin::new(|call| public(format!("nonce {}", call.number)));
    let fleet = Fleet::new(Store::Memory, origin, |layer| layer.shadow(true).ttl(secs(1))).await;
    fleet.send(0, as_agent("/", 0).method("HEAD")).await;
    sleep(secs(700)).await;
    browse(&fleet, 100, |turn| as_agent("/", turn % 3)).await;
    assert_eq!((verdict(&fleet.caches[0], "/"), alarms(&fleet)), (Some(Verdict::Volatile), 0));
}

#[tokio::test(start_paused = true)]
async fn a_page_may_repeat_a_parameter_that_the_cache_would_strip() {
    let origin = Origin::new(|call| public(call.head.uri.to_string()));
    let fleet = Fleet::new(Store::Memory, origin, |it| it.shadow(true).strip_query_params(["ad"])).await;
    browse(&fleet, 100, |turn| as_agent(["/", "/?ad=1", "/?ad=2"][turn % 3], 0)).await;
    assert_eq!((verdict(&fleet.caches[0], "/"), alarms(&fleet)), (Some(Verdict::Same), 0));
}

#[tokio::test(start_paused = true)]
async fn replicas_that_differ_and_take_turns_are_volatile() {
    for replicas in [2, 3] {
        let origin = Origin::new(move |call| public(format!("replica {}", call.number % replicas)));
        let fleet = Fleet::new(Store::Memory, origin, |layer| layer.verify(1.0)).await;
        browse(&fleet, 200, |turn| as_agent("/", turn % replicas)).await;
        assert_eq!((verdict(&fleet.caches[0], "/"), alarms(&fleet)), (Some(Verdict::Volatile), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_goes_back_and_forth_for_everyone_is_not_personal() {
    for (gap, period) in [(1, 7), (15, 40), (60, 170)] {
        let start = Instant::now();
        let origin = Origin::new(move |_| public(format!("{}", start.elapsed().as_secs() / period % 2)));
        let fleet = Fleet::new(Store::Memory, origin, |layer| layer.verify(1.0)).await;
        let mut random = fastrand::Rng::with_seed(gap);
        for _ in 0..300 {
            fleet.send(0, as_agent("/", random.usize(..5))).await;
            sleep(secs(gap)).await;
        }
        assert_eq!(verdict(&fleet.caches[0], "/"), Some(Verdict::Stale), "{gap} s apart");
    }
}
