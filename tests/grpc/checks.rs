//! Shadow mode and sampled checks of calls.

use tonic::Code;
use tower_stampede::Verdict;

use crate::rig::{GET_ITEM, Setup, Shop, ask, ask_with, failing, in_every_setup};
use crate::support::{Reply, until};

in_every_setup!(
    shadow_mode_answers_from_the_origin_and_counts_hits,
    a_code_that_goes_by_the_caller_is_personal
);

fn verdict(shop: &Shop) -> Option<Verdict> {
    shop.caches[0].checks().paths.iter().find(|row| row.path == GET_ITEM).map(|row| row.verdict)
}

async fn shadow_mode_answers_from_the_origin_and_counts_hits(setup: Setup) {
    let shop = Shop::with(setup, |layer| layer.grpc([GET_ITEM]).shadow(true)).await;
    shop.origin.set(|_| Reply::ok("new"));
    for (turn, id) in (1..).zip(["kettle", "pot", "kettle", "pot", "kettle"]) {
        assert_eq!(shop.item(0, ask(id)).await.text, format!("{id} new"));
        until("the call is judged", || shop.caches[0].checks().requests == turn).await;
    }
    until("it has a verdict", || verdict(&shop) == Some(Verdict::Same)).await;
    assert_eq!((shop.caches[0].checks().would_hit, shop.origin.calls()), (3, 5));
    assert_eq!(shop.total(|stats| stats.purges), 0);
}

async fn a_code_that_goes_by_the_caller_is_personal(setup: Setup) {
    let shop = Shop::new(setup, |layer| layer.verify(1.0)).await;
    shop.origin.set(|call| match call.header("x-real-ip") {
        "10.0.0.1" => Reply::ok("for staff"),
        _ => failing(Code::PermissionDenied),
    });
    let from = |address| ask_with("kettle", "x-real-ip", address);
    shop.item(0, from("10.0.0.1")).await;
    assert_eq!(shop.item(0, from("10.0.0.2")).await.text, "kettle for staff");
    shop.origin.called(3).await;
    shop.item(0, from("10.0.0.1")).await;
    until("it is personal", || verdict(&shop) == Some(Verdict::Personal)).await;
    assert_eq!(shop.item(0, from("10.0.0.2")).await.text, "PermissionDenied");
}
