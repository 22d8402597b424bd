//! A user name and password that change, such as a cloud's token.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::BoxError;

use super::fault::{Fault, Kind};
use super::word::{Words, words};

/// A token may come from another service.
const PATIENCE: Duration = Duration::from_secs(10);

type Ask = dyn Fn() -> BoxFuture<'static, Result<(String, String), BoxError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct LoginSource {
    /// The builder that holds it is promised to be unwind safe, and its panics are caught here.
    ask: Arc<AssertUnwindSafe<Box<Ask>>>,
    pub(crate) interval: Duration,
}

/// It holds the password, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub(crate) struct Login {
    pub(crate) user: Option<String>,
    pub(crate) password: String,
}

impl Login {
    pub(super) fn command(&self) -> Words {
        let mut command = words!["AUTH"];
        command.extend(self.user.iter().chain([&self.password]));
        command
    }
}

impl LoginSource {
    pub(crate) fn new<F>(interval: Duration, ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, String), BoxError>> + Send + 'static,
    {
        Self { ask: Arc::new(AssertUnwindSafe(Box::new(move || ask().boxed()))), interval }
    }

    pub(super) async fn login(&self) -> Result<Login, Fault> {
        let asking = AssertUnwindSafe(async { (self.ask.0)().await }).catch_unwind();
        let cause = match tokio::time::timeout(PATIENCE, asking).await {
            Ok(Ok(Ok((user, password)))) => {
                return Ok(Login { user: Some(user).filter(|user| !user.is_empty()), password });
            }
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(_)) => "its function panicked".into(),
            Err(_) => format!("its function took over {} s", PATIENCE.as_secs()),
        };
        Err(Fault::new(Kind::Rejected, format!("the login for Redis cannot be had: {cause}")))
    }
}
