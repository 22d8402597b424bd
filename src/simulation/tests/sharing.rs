//! A refusal, a cookie or a private variant costs a herd one more call, and no more.

use futures_util::future::join_all;
use http::StatusCode;
use tokio::time::{Instant, sleep};

use super::{FILL, PAGE, SOON, two_nodes};
use crate::engine::Limits;
use crate::simulation::history::{Reply, Trouble};
use crate::simulation::link::TIMEOUT;
use crate::simulation::process::{Process, Settings};
use crate::simulation::secs;
use crate::simulation::site::{Ask, Form, Page};

/// Five requests to each node, sent now.
fn herd(nodes: [&Process; 2], ask: Ask) -> impl Future<Output = Vec<Reply>> + use<> {
    join_all(nodes.repeat(5).into_iter().map(|node| node.begin(ask)))
}

fn calls_behind(replies: Vec<Reply>) -> Vec<usize> {
    replies.iter().filter_map(|reply| reply.call).collect()
}

#[tokio::test(start_paused = true)]
async fn a_refused_leaders_waiters_share_the_next_fill() {
    // The other node learns only from the store's index that the second page varies.
    for page in [Page::Public, Page::Translated] {
        let (world, a, b) = two_nodes(Settings::default()).await;
        let blocked = a.begin(Ask { blocked: true, ..page.anonymously() });
        sleep(SOON).await;
        assert_eq!(calls_behind(herd([&a, &b], page.anonymously()).await), [1; 10], "{page:?}");
        assert_eq!((blocked.await.status, world.calls()), (Some(StatusCode::FORBIDDEN), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cookie_goes_to_its_leader_and_the_waiters_share_the_next_fill() {
    for page in [Page::Public, Page::Translated] {
        let (world, a, b) = two_nodes(Settings::default()).await;
        *world.cookie_odds.lock() = Some(1);
        let leader = a.begin(page.anonymously());
        sleep(SOON).await;
        *world.cookie_odds.lock() = None;
        let replies = herd([&a, &b], page.anonymously()).await;
        assert!(replies.iter().all(|reply| reply.session.is_none()));
        assert_eq!((calls_behind(replies), leader.await.session), (vec![1; 10], Some(0)), "{page:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_refusal_after_another_variants_fill_marks_nothing() {
    let (_, a, _) = two_nodes(Settings::default()).await;
    let german = Ask { language: "de", ..Page::Translated.anonymously() };
    let _english = a.begin(Page::Translated.anonymously());
    let blocked = a.begin(Ask { blocked: true, ..german });
    let _waiter = a.begin(german);
    assert_eq!(blocked.await.status, Some(StatusCode::FORBIDDEN));
    sleep(SOON).await;
    assert_eq!(calls_behind(herd([&a, &a], german).await), [2; 10]);
}

/// The leader's read fails, so it meets the purged entry only when it asks for the lease.
#[tokio::test(start_paused = true)]
async fn a_purged_entry_that_turns_up_late_does_not_count_as_a_fill() {
    let (world, a, _) = two_nodes(Settings::default()).await;
    assert_eq!(a.serves().await, 0);
    assert!(a.purge_page(PAGE).await);
    world.inflict(Trouble::CutOff(a.pid), SOON);
    let _blocked = a.begin(Ask { blocked: true, ..PAGE.anonymously() });
    // A herd that came sooner would read in the leader's place.
    sleep(TIMEOUT - SOON).await;
    assert_eq!(calls_behind(herd([&a, &a], PAGE.anonymously()).await), [2; 10]);
}

#[tokio::test(start_paused = true)]
async fn a_private_variant_goes_side_by_side_while_the_others_share_a_fill() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let (english, start) = (Page::Offer.anonymously(), Instant::now());
    herd([&a, &b], Ask { language: "fr", ..english }).await;
    assert_eq!(world.calls(), 10);
    assert!(start.elapsed() < 2 * FILL + SOON, "{:?}", start.elapsed());
    assert_eq!(calls_behind(herd([&a, &b], english).await), [10; 10]);
}

#[tokio::test(start_paused = true)]
async fn a_head_or_a_range_leaves_no_part_of_a_page_for_others() {
    // The HEAD goes alone, so the herd needs a call of its own. The range fills the whole.
    for (form, user, call) in [(Form::Head, Some(1), 1), (Form::Range, None, 0)] {
        let (_, a, b) = two_nodes(Settings::default()).await;
        let ask = Ask { form, user, ..PAGE.anonymously() };
        assert_eq!(a.get(ask).await.body, ask.body(0, true));
        assert_eq!(calls_behind(herd([&a, &b], PAGE.anonymously()).await), [call; 10], "{form:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_that_failed_reads_have_missed_sends_nobody_alone() {
    for near_bytes in [0, Limits::default().near_bytes] {
        let limits = Limits { near_bytes, ..Limits::default() };
        let (world, a, b) = two_nodes(Settings { limits, ..Settings::default() }).await;
        // A node that has found one key in the store reads the next before it asks for the lease.
        for node in [&a, &b] {
            assert_eq!(node.get(Page::Greeting.anonymously()).await.call, Some(0));
        }
        world.inflict(Trouble::Deaf(a.pid), secs(1));
        assert!(b.purge(crate::Purge::path(PAGE.path()), vec![PAGE], true).await);

        // While the herd's first read is timing out, the node that has not heard of the purge fills the page.
        world.inflict(Trouble::LosesReads(b.pid), 3 * TIMEOUT);
        let replies = herd([&b, &b], PAGE.anonymously());
        sleep(SOON).await;
        world.set_origin_latency(SOON);
        assert_eq!(a.serves().await, 1);
        world.set_origin_latency(FILL);

        assert_eq!(calls_behind(replies.await), [2; 10], "with a near cache of {near_bytes} bytes");
        assert_eq!(world.calls(), 3);
    }
}
