//! What the integration tests share: a scripted origin, a fleet of nodes and a real Redis.

#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses its own part")]

pub mod fleet;
pub mod origin;
pub mod redis;

use std::time::Duration;

pub use self::fleet::{Answer, Fleet, Herd, Store, get, send, send_body};
pub use self::origin::{Call, Origin, Reply};
pub use self::redis::Redis;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Waits for a state that has no gate of its own, such as a figure or a key in Redis.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + secs(30);
    while !holds() {
        assert!(tokio::time::Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(ms(1)).await;
    }
}

/// Makes two tests of each `async fn(Store)`: in memory on a paused clock, and on a real Redis.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {
        mod in_memory {
            $(#[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test($crate::support::Store::Memory).await;
            })+
        }
        mod on_redis {
            $(#[tokio::test]
            async fn $test() {
                super::$test($crate::support::Store::Redis).await;
            })+
        }
    };
}
pub(crate) use on_both_stores;
