//! Purges for writes that bypass the shop, such as a script's. The trigger in schema.sql announces them.

use std::convert::Infallible;
use std::future::poll_fn;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client, Config, NoTls};
use tower::BoxError;
use tower_stampede::{Cache, Purge};

use crate::shop::DATABASE_TAG;

const HEARTBEAT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_TAGS_AT_ONCE: usize = 1000;

/// Every process runs this, and one at a time listens.
pub async fn purge_outside_writes(database: Config, cache: Cache) {
    loop {
        let Err(error) = connect_and_listen(&database, &cache).await;
        tracing::warn!(?error, "the connection for LISTEN is lost");
        sleep(HEARTBEAT).await;
    }
}

/// The connection is its own, since a pool would lend it to others and drop its notifications.
async fn connect_and_listen(database: &Config, cache: &Cache) -> Result<Infallible, BoxError> {
    let (client, mut connection) = timeout(PATIENCE, database.connect(NoTls)).await??;
    let (sender, mut receiver) = mpsc::channel(MOST_TAGS_AT_ONCE);
    let receive = async {
        loop {
            let message = poll_fn(|cx| connection.poll_message(cx)).await.ok_or("it was closed")??;
            if let AsyncMessage::Notification(notification) = message {
                sender.send(notification.payload().to_owned()).await?;
            }
        }
    };
    let forward = async {
        let mut tags = Vec::new();
        while receiver.recv_many(&mut tags, MOST_TAGS_AT_ONCE).await > 0 {
            purge(cache, tags.drain(..).map(Purge::tag).collect()).await;
        }
    };
    tokio::select! {
        lost = receive => lost,
        lost = listen(&client, cache) => lost,
        () = forward => Err("nothing is received".into()),
    }
}

async fn listen(client: &Client, cache: &Cache) -> Result<Infallible, BoxError> {
    // If this process hangs, the server ends its session, which frees the lock for another.
    timeout(PATIENCE, client.batch_execute("SET idle_session_timeout = '10s'")).await??;
    let take_turn = "SELECT pg_try_advisory_lock(hashtext('listener'))";
    while !timeout(PATIENCE, client.query_one(take_turn, &[])).await??.get::<_, bool>(0) {
        sleep(HEARTBEAT).await;
    }

    // PostgreSQL keeps nothing for a listener that is away. The purge follows LISTEN, so that no write falls between.
    timeout(PATIENCE, client.batch_execute("LISTEN purges")).await??;
    purge(cache, vec![Purge::tag(DATABASE_TAG)]).await;
    tracing::info!("listening for writes that bypass the shop");

    // A dead connection looks like a quiet one until it is asked something.
    loop {
        sleep(HEARTBEAT).await;
        timeout(PATIENCE, client.batch_execute("SELECT")).await??;
    }
}

async fn purge(cache: &Cache, purges: Vec<Purge>) {
    if let Err(error) = cache.purge_many(purges).await {
        tracing::warn!(%error, "Redis has not confirmed a purge");
    }
}
