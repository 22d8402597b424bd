//! Reads the settings again, for a running server.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::admin::Reload;
use crate::config::Config;
use crate::router::Router;
use crate::text;

/// Settings with any fault change nothing.
pub async fn reload(running: &Config, router: &Arc<Router>) -> Reload {
    let (sender, loaded) = oneshot::channel();
    let router = router.clone();
    // Off the runtime, where checking a Redis URL connects nothing and many routes hold up no request.
    let thread = std::thread::Builder::new().spawn(move || {
        let config = Config::load().and_then(|config| config.check_server().map(drop).map(|()| config));
        let _ = sender.send(config.inspect(|config| router.reload(config)));
    });
    let loaded = match thread {
        Ok(_) => loaded.await.unwrap_or_else(|_| Err("reading them failed".into())),
        Err(error) => Err(error.to_string()),
    };
    match loaded {
        Ok(config) => {
            for warning in &config.warnings {
                tracing::warn!("{warning}");
            }
            let needing_restart = config.needing_restart(running);
            for key in &needing_restart {
                tracing::warn!("{key} has changed, and takes effect only after a restart");
            }
            tracing::info!(routes = config.routes.len(), "reloaded");
            Reload { failure: None, needing_restart }
        }
        Err(cause) => {
            tracing::error!(
                cause = text::printable(&cause),
                "the settings were not reloaded, and the old ones hold"
            );
            Reload::failed(&text::printable(&cause))
        }
    }
}
