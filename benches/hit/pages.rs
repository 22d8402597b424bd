//! The memory that pages take without Redis, beside what the near cache counts for them.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::{Layer, Service, service_fn};
use tower_stampede::{Cache, CacheLayer};

const PAGES: usize = 2000;

/// The allocator's rounding, on average.
const ALLOCATION_OVERHEAD: i64 = 8;

pub(super) fn measure_all() {
    for size in [100, 1 << 10, 8 << 10] {
        // A store this small keeps next to nothing, so the near cache is all that differs.
        let (with, counted) = hold(size, 32 << 10, 64 << 20);
        let near = with - hold(size, 32 << 10, 0).0;
        let both = hold(size, 64 << 20, 64 << 20).0 - hold(size, 32 << 10, 0).0;
        let name = format!("a page of {size} bytes");
        println!("{name:<28}{near:>6.0} bytes, counted as {counted:.0}; {both:.0} with the store's record");
        assert!((0.9..1.1).contains(&(near / counted)), "{name} is miscounted");
        assert!(both - near < 400.0, "{name} is held twice");
    }
}

/// For each page, the bytes that are allocated and those that the near cache counts.
fn hold(size: usize, store_bytes: u64, near_bytes: u64) -> (f64, f64) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut kept = None;
    let allocated = allocation_counter::measure(|| {
        runtime.block_on(async {
            let cache = Cache::builder().memory_store(store_bytes).near_cache(near_bytes).build().unwrap();
            let mut site = CacheLayer::new(&cache).layer(service_fn(move |_: Request<String>| {
                let page = Response::builder().header("content-type", "text/plain");
                ready(Ok::<_, Infallible>(page.body(Full::new(Bytes::from(vec![b'x'; size]))).unwrap()))
            }));
            for page in 0..PAGES {
                let request = super::get(&format!("/pages/{page}")).body(String::new()).unwrap();
                let Ok(response) = site.call(request).await;
                assert!(response.status().is_success());
            }
            kept = Some(cache);
        });
    });
    let bytes = allocated.bytes_current + ALLOCATION_OVERHEAD * allocated.count_current;
    (bytes as f64 / PAGES as f64, kept.unwrap().stats().near_bytes as f64 / PAGES as f64)
}
