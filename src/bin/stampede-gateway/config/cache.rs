//! Builds the cache, with the files that let it into Redis: certificates, and a login that may change.

use std::path::PathBuf;
use std::time::Duration;

use tower::BoxError;
use tower_stampede::{Cache, CacheBuilder};

use super::Config;

const LOGIN_INTERVAL: Duration = Duration::from_secs(5);

impl Config {
    /// Outside a runtime, this connects nothing.
    pub fn cache(&self) -> Result<Cache, String> {
        let flags = &self.flags.cache;
        let mut builder = Cache::builder()
            .namespace(&flags.namespace)
            .near_cache(flags.near_cache as u64)
            .memory_store(flags.memory_store as u64)
            .body_memory(flags.body_memory as u64)
            .trust_without_redis(flags.trust_without_redis)
            .replica_lag(flags.replica_lag)
            .lease(flags.lease)
            .redis_timeout(flags.redis_timeout)
            .max_refreshes(flags.max_refreshes)
            .max_waiting(flags.max_waiting);
        if let Some(calls) = flags.max_passes {
            builder = builder.max_passes(calls);
        }
        if let Some(url) = &self.flags.redis {
            builder = builder.redis(&url.0);
        }
        // Every other setting was checked when it was parsed.
        self.with_redis_access(builder)?.build().map_err(|error| error.to_string())
    }

    fn with_redis_access(&self, mut builder: CacheBuilder) -> Result<CacheBuilder, String> {
        let flags = &self.flags.cache;
        if let Some(path) = &flags.redis_ca {
            let pem = self.read("redis-ca", path)?;
            builder = self.checked("redis-ca", builder, |builder| builder.redis_ca(pem.clone()))?;
        }
        if let Some(path) = &flags.redis_cert {
            let pem = self.read("redis-cert", path)?;
            let key = self.read("redis-key", flags.redis_key.as_ref().unwrap_or(path))?;
            let add = |builder: CacheBuilder| builder.redis_client_certificate(pem.clone(), key.clone());
            builder = self.checked("redis-cert", builder, add)?;
        } else if flags.redis_key.is_some() {
            return Err(self.fault("redis-key", "it needs --redis-cert"));
        }
        if let Some(path) = &flags.redis_login {
            parse_login(&self.read("redis-login", path)?)
                .map_err(|cause| self.fault("redis-login", cause))?;
            builder = self.checked("redis-login", builder, |builder| {
                let path = path.clone();
                builder.redis_login(LOGIN_INTERVAL, move || read_login(path.clone()))
            })?;
        }
        Ok(builder)
    }

    /// Adds a setting after trying it with those before it, so that a refusal names the right one.
    fn checked(
        &self,
        key: &str,
        builder: CacheBuilder,
        add: impl FnOnce(CacheBuilder) -> CacheBuilder,
    ) -> Result<CacheBuilder, String> {
        let builder = add(builder);
        // A thread outside the runtime connects nothing.
        let trial =
            std::thread::scope(|scope| scope.spawn(|| builder.clone().build().map(drop::<Cache>)).join());
        match trial {
            Ok(Err(error)) => Err(self.fault(key, &error.to_string())),
            _ => Ok(builder),
        }
    }
}

async fn read_login(path: PathBuf) -> Result<(String, String), BoxError> {
    let reading = move || {
        let login = match std::fs::read(&path) {
            Ok(contents) => parse_login(&contents).map_err(str::to_owned),
            Err(error) => Err(error.to_string()),
        };
        login.map_err(|cause| format!("{}: {cause}", path.display()))
    };
    Ok(tokio::task::spawn_blocking(reading).await??)
}

/// No error quotes the file.
fn parse_login(contents: &[u8]) -> Result<(String, String), &'static str> {
    let text = str::from_utf8(contents).map_err(|_| "the file is not UTF-8")?.trim_start_matches('\u{feff}');
    match text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>()[..] {
        [password] => Ok((String::new(), password.into())),
        [user, password] => Ok((user.into(), password.into())),
        _ => Err("the file must hold one line, the password, or two: the user name and the password"),
    }
}
