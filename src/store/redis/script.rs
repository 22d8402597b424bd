//! The Lua scripts.

use std::sync::LazyLock;

use crate::model::log::{BUCKET_DEPTH, BUCKETS};
use crate::model::time::CLOCK_SLACK;
use crate::store::{LOG_TAIL, LOG_WINDOW, MAX_VARIANTS, PUSH_BURST, PUSH_PAUSE, RECORD_ID_LEN, YIELD};

pub(super) struct Script {
    pub(super) name: &'static str,
    pub(super) source: String,
    pub(super) sha1: String,
    /// It takes one more argument, last: the time in microseconds, or an empty word if it may ask for itself.
    pub(super) reads_clock: bool,
}

impl Script {
    fn new(name: &'static str, code: &str) -> Self {
        let constants = [
            ("RECORD_ID_LEN", RECORD_ID_LEN as u128),
            ("MAX_VARIANTS", MAX_VARIANTS as u128),
            ("CLOCK_SLACK_MICROS", CLOCK_SLACK.as_micros()),
            ("YIELD_MILLIS", YIELD.as_millis()),
            ("BUCKETS", BUCKETS as u128),
            ("BUCKET_DEPTH", BUCKET_DEPTH as u128),
            ("LOG_TAIL", LOG_TAIL as u128),
            ("LOG_WINDOW", LOG_WINDOW as u128),
            ("PUSH_PAUSE_MICROS", PUSH_PAUSE.as_micros()),
            ("PUSH_BURST", PUSH_BURST.into()),
        ];
        let used = constants.iter().filter(|(name, _)| code.contains(name));
        let source: String =
            used.map(|(name, value)| format!("local {name} = {value} ")).chain([code.to_owned()]).collect();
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
    TOUCH = "touch.lua";
    SYNC = "sync.lua" after "buckets.lua";
    MIGRATE_LOG = "migrate_log.lua" after "buckets.lua";
    LIST_WARMED = "list_warmed.lua";
    FIND_WARMED = "find_warmed.lua";
    UNLIST_WARMED = "unlist_warmed.lua";
    REPORT = "report.lua";
    ATTEMPT = "attempt.lua";
    PROBE = "probe.lua";
}
