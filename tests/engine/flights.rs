//! Callers whose futures are kept and not polled, as in a `buffered` stream whose consumer is busy.

use std::mem::ManuallyDrop;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use http::{Request, Response};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tower::{BoxError, Layer, service_fn};
use tower_stampede::{Cache, CacheLayer};

use crate::pods::{PAGE, Pods};
use crate::support::{get, ms, send};

#[tokio::test]
async fn a_leader_that_is_not_polled_holds_up_no_other_caller() {
    for is_stored in [true, false] {
        let pods = Pods::new().await;
        if is_stored {
            pods.get(1).await;
        }
        let mut leader = pin!(pods.fleet.get(0, PAGE));
        assert!(leader.as_mut().now_or_never().is_none());
        assert_eq!(pods.get(0).await.text(), "page");
        assert_eq!(leader.await.text(), "page");
        assert_eq!(pods.calls(), 1);
    }
}

#[tokio::test]
async fn callers_that_are_not_polled_hold_up_no_later_one_however_many_they_are() {
    let pods = Pods::new().await;
    pods.get(1).await;
    let mut idle: Vec<_> = (0..200).map(|_| Box::pin(pods.fleet.get(0, PAGE))).collect();
    for caller in &mut idle {
        assert!(caller.now_or_never().is_none());
    }
    assert_eq!(pods.get(0).await.text(), "page");
}

/// Each failure is retried by a waiter, behind which the next caller waits.
#[test]
fn a_waiter_that_is_not_polled_keeps_no_later_failures_alive() {
    const FAILURES: usize = 20_000;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _inside = runtime.enter();
    let gate = Arc::new(Semaphore::new(0));
    let failures = Arc::new(AtomicUsize::new(0));
    let app = service_fn({
        let gate = Arc::clone(&gate);
        let failures = Arc::clone(&failures);
        move |_: Request<String>| fail_at(Arc::clone(&gate), Arc::clone(&failures))
    });
    let node = CacheLayer::new(&Cache::in_memory()).layer(app);
    // The clock is paused, so a sleep ends when every task is idle.
    let arrive = async || {
        tokio::spawn(send(node.clone(), get(PAGE)));
        sleep(ms(1)).await;
    };
    let fail = async |times| {
        for _ in 0..times {
            arrive().await;
            gate.add_permits(1);
            // Calls that keep failing are spaced out.
            sleep(ms(201)).await;
        }
    };

    // Dropping a long list would overflow the stack, and so abort every other test.
    let mut idle = ManuallyDrop::new(Box::pin(send(node.clone(), get(PAGE))));
    runtime.block_on(async {
        arrive().await;
        assert!(idle.as_mut().now_or_never().is_none());
        fail(100).await;
    });
    let kept = allocation_counter::measure(|| runtime.block_on(fail(FAILURES))).bytes_current;
    assert!(failures.load(Relaxed) >= FAILURES, "{failures:?} failures");
    assert!(kept < 100_000, "{kept} bytes are kept");
    drop(ManuallyDrop::into_inner(idle));
}

async fn fail_at(gate: Arc<Semaphore>, failures: Arc<AtomicUsize>) -> Result<Response<String>, BoxError> {
    gate.acquire().await?.forget();
    failures.fetch_add(1, Relaxed);
    Err("the origin failed".into())
}
