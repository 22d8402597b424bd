//! The Lua scripts.
//!
//! Each returns an array that begins with an integer. fred takes an array that begins with
//! `message` or `subscribe` for pub/sub, and then hands later replies to the wrong callers.

use std::sync::LazyLock;

pub(super) struct Script {
    pub(super) name: &'static str,
    pub(super) source: &'static str,
    pub(super) sha1: String,
    /// It takes one more argument, last: the time in microseconds, or an empty word if it may ask for itself.
    pub(super) reads_clock: bool,
}

macro_rules! scripts {
    ($($name:ident = $file:literal;)*) => {$(
        pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            let source = include_str!(concat!("lua/", $file));
            Script { name: concat!("the script ", $file), source, sha1: sha1_smol::Sha1::from(source).digest().to_string(), reads_clock: source.contains("'TIME'") }
        });
    )*};
}

scripts! {
    ACQUIRE = "acquire.lua";
    RENEW = "renew.lua";
    COMMIT = "commit.lua";
    ANNOUNCE = "announce.lua";
    KEEP_CHUNKS = "keep_chunks.lua";
    ATTEND = "attend.lua";
    WAKE_FOLLOWERS = "wake_followers.lua";
    TOUCH = "touch.lua";
    SYNC = "sync.lua";
    FIND_MARKS = "find_marks.lua";
    LIST_WARMED = "list_warmed.lua";
    FIND_WARMED = "find_warmed.lua";
    UNLIST_WARMED = "unlist_warmed.lua";
    REPORT = "report.lua";
    ATTEMPT = "attempt.lua";
    PROBE = "probe.lua";
}
