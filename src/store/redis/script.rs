//! The Lua scripts.
//!
//! Each returns an array that begins with an integer. fred takes an array that begins with
//! `message` or `subscribe` for pub/sub, and then hands later replies to the wrong callers.

use std::sync::LazyLock;

use crate::store::{CLOCK_SLACK, MAX_VARIANTS, RECORD_ID_LEN};

/// A lease holds its token, whose first hyphen is its mark. The first release never changes that, and takes a
/// marked lease for any other token. `BLANK` is `UNAWAITED`, and also says that the URL has had no record since.
const MARKS: &str = "local AWAITED, UNAWAITED, BLANK = '-', ':', '.'";

pub(super) struct Script {
    pub(super) name: &'static str,
    pub(super) source: String,
    pub(super) sha1: String,
    /// It takes one more argument, last: the time in microseconds, or an empty word if it may ask for itself.
    pub(super) reads_clock: bool,
}

impl Script {
    /// The constants share the first line, so that an error's line number is the file's.
    fn new(name: &'static str, file: &str) -> Self {
        let numbers = format!("{RECORD_ID_LEN}, {MAX_VARIANTS}, {}", CLOCK_SLACK.as_micros());
        let source =
            format!("{MARKS} local RECORD_ID_LEN, MAX_VARIANTS, CLOCK_SLACK_MICROS = {numbers} {file}");
        let sha1 = sha1_smol::Sha1::from(&source).digest().to_string();
        Self { name, source, sha1, reads_clock: file.contains("'TIME'") }
    }
}

macro_rules! scripts {
    ($($name:ident = $file:literal;)*) => {$(
        pub(super) static $name: LazyLock<Script> =
            LazyLock::new(|| Script::new(concat!("the script ", $file), include_str!(concat!("lua/", $file))));
    )*};
}

scripts! {
    OPEN = "open.lua";
    ACQUIRE = "acquire.lua";
    RENEW = "renew.lua";
    COMMIT = "commit.lua";
    RELEASE = "release.lua";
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
