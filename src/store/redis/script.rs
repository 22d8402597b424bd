//! The Lua scripts.
//!
//! Each returns an array that begins with an integer. fred takes an array that begins with
//! `message` or `subscribe` for pub/sub, and then hands later replies to the wrong callers.

use std::sync::LazyLock;

use crate::store::{CLOCK_SLACK, MAX_VARIANTS, RECORD_ID_LEN, YIELD};

pub(super) struct Script {
    pub(super) name: &'static str,
    pub(super) source: String,
    pub(super) sha1: String,
    /// It takes one more argument, last: the time in microseconds, or an empty word if it may ask for itself.
    pub(super) reads_clock: bool,
}

impl Script {
    fn new(name: &'static str, code: &str) -> Self {
        let numbers =
            format!("{RECORD_ID_LEN}, {MAX_VARIANTS}, {}, {}", CLOCK_SLACK.as_micros(), YIELD.as_millis());
        let source =
            format!("local RECORD_ID_LEN, MAX_VARIANTS, CLOCK_SLACK_MICROS, YIELD_MILLIS = {numbers} {code}");
        let sha1 = sha1_smol::Sha1::from(&source).digest().to_string();
        Self { name, source, sha1, reads_clock: code.contains("'TIME'") }
    }
}

macro_rules! scripts {
    ($($name:ident = $file:literal $(after $shared:literal)?;)*) => {$(
        pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            let code = concat!($(include_str!(concat!("lua/", $shared)),)? include_str!(concat!("lua/", $file)));
            Script::new(concat!("the script ", $file), code)
        });
    )*};
}

scripts! {
    ACQUIRE = "acquire.lua" after "lease.lua";
    RENEW = "renew.lua" after "lease.lua";
    COMMIT = "commit.lua" after "lease.lua";
    RELEASE = "release.lua" after "lease.lua";
    REMOVE = "remove.lua";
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
