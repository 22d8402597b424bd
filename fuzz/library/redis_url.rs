//! Redis URLs. They are only parsed: nothing here connects.

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::input::mentions;
use crate::store::redis::config::{Config, Server};
use crate::store::redis::{Certificates, url};

/// In lower case, as a host would be.
const SECRET: &str = "hunter2";

/// What goes before and after a password.
const FORMS: [(&str, &str); 4] = [
    ("redis://user:", "@cache.test:7000/3"),
    ("redis-cluster://:", "@cache.test?node=other.test"),
    ("redis-sentinel://user:", "@cache.test?sentinelServiceName=main"),
    ("redis+unix://:", "@/run/redis.sock"),
];

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Some(config) = parse(text) {
        // This build has no TLS, so it must refuse whatever asks for it.
        let scheme = text.split(':').next().unwrap_or_default().as_bytes();
        assert!(!mentions(scheme, "rediss") && !mentions(scheme, "valkeys"));
        for server in config.servers.all() {
            assert!(!server.host().is_empty() && !matches!(server, Server::Tcp { port: 0, .. }));
        }
    }
    for (before, after) in FORMS {
        let password = format!("{text}{SECRET}");
        let escaped = percent_encode(password.as_bytes(), NON_ALPHANUMERIC);
        let config = parse(&format!("{before}{escaped}{after}")).expect("an escaped password is accepted");
        assert_eq!(config.login.map(|login| login.password), Some(password.clone()));

        // Servers are named in logs and errors, so a password that is not escaped must not become one.
        if let Some(config) =
            parse(&format!("{before}{password}{after}")).filter(|_| !mentions(input, SECRET))
        {
            let servers = config.servers.all();
            assert!(servers.iter().all(|server| !server.host().contains(SECRET)), "{servers:?}");
        }
    }
}

fn parse(text: &str) -> Option<Config> {
    let parsed = url::parse(text, &Certificates::default());
    parsed.inspect_err(|error| assert!(!mentions(format!("{error:?}").as_bytes(), SECRET), "{error}")).ok()
}
