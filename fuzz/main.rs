//! Feeds libFuzzer's inputs to the target that `FUZZ_TARGET` names.

#![no_main]

mod gateway;
mod input;

use std::sync::LazyLock;

use tower_stampede::fuzz as library;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("bans") => gateway::bans::check,
    Ok("cache-control") => library::cache_control::check,
    Ok("cookies") => library::cookies::check,
    Ok("encodings") => library::encodings::check,
    Ok("forwarded") => library::forwarded::check,
    Ok("query") => library::query::check,
    Ok("ranges") => library::ranges::check,
    Ok("records-v1") => |input| library::records::check(1, input),
    Ok("records-v2") => |input| library::records::check(2, input),
    Ok("records-v3") => |input| library::records::check(3, input),
    Ok("redis-url") => library::redis_url::check,
    Ok("routes") => gateway::routes::check,
    other => panic!("FUZZ_TARGET names no target: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
