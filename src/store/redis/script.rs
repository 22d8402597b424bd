//! The Lua scripts.
//!
//! Each returns an array that begins with an integer. fred takes an array that begins with
//! `message` or `subscribe` for pub/sub, and then hands later replies to the wrong callers.

use std::sync::LazyLock;

pub(super) struct Script {
    pub(super) source: &'static str,
    pub(super) sha1: String,
    /// It takes one more argument, last: the time in microseconds, or an empty word if it may ask for itself.
    pub(super) reads_clock: bool,
}

macro_rules! scripts {
    ($($name:ident = $file:literal;)*) => {$(
        pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            let source = include_str!($file);
            Script { source, sha1: fred::util::sha1_hash(source), reads_clock: source.contains("'TIME'") }
        });
    )*};
}

scripts! {
    ACQUIRE = "lua/acquire.lua";
    RENEW = "lua/renew.lua";
    COMMIT = "lua/commit.lua";
    ANNOUNCE = "lua/announce.lua";
    KEEP_CHUNKS = "lua/keep_chunks.lua";
    ATTEND = "lua/attend.lua";
    SYNC = "lua/sync.lua";
    LIST_WARMED = "lua/list_warmed.lua";
    FIND_WARMED = "lua/find_warmed.lua";
    UNLIST_WARMED = "lua/unlist_warmed.lua";
    ATTEMPT = "lua/attempt.lua";
    PROBE = "lua/probe.lua";
}
