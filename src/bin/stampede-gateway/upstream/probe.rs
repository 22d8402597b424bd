//! Asks the upstream whether it is well.

use std::time::Duration;

use http::Request;
use http::header::USER_AGENT;
use http::uri::PathAndQuery;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::pool::Pool;
use super::upload::Upload;
use crate::text::causes;

impl Pool {
    /// One GET, which passes with a 2xx or 3xx. Its host is the upstream's own.
    pub async fn probe(&self, path: &PathAndQuery, http2: bool, limit: Duration) -> Result<(), String> {
        let request = Request::get(path.clone()).header(USER_AGENT, "stampede-gateway");
        let request = request.body(Upload::default()).map(Box::new).map_err(|error| error.to_string())?;
        let deadline = Instant::now() + limit;
        let sent = async {
            if http2 { self.send_http2(request, limit).await } else { self.send_http1(request).await }
        };
        let late = |_| format!("the upstream did not answer within {}", humantime::format_duration(limit));
        let response = timeout_at(deadline, sent).await.map_err(late)?.map_err(|failure| causes(&failure))?;
        let status = response.status();
        let mut body = response.into_body();
        // Reading it keeps the connection, and spares the app a broken pipe in its log.
        let read = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = timeout_at(deadline, read).await;
        if status.is_success() || status.is_redirection() {
            Ok(())
        } else {
            Err(format!("the upstream answered {} with {}", path.path(), status.as_u16()))
        }
    }
}
