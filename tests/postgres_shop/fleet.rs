//! Three processes of the example, with a database and a Redis of their own.

use std::env;
use std::process::Stdio;
use std::time::{Duration, Instant};

use reqwest::{Method, StatusCode};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, NoTls};
use tower_stampede::Cache;

use crate::redis::Redis;

/// Well under the TTL of 60 s, so that an expiry cannot pass for a purge.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Fleet {
    /// The first one is the listener.
    pub processes: Vec<Process>,
    /// A connection from outside the shop, so the trigger announces its writes.
    pub database: Client,
    database_url: String,
    redis: Redis,
}

impl Fleet {
    pub async fn start() -> Self {
        Self::of_releases(["1"; 3]).await
    }

    pub async fn of_releases(releases: [&str; 3]) -> Self {
        let server = env::var("DATABASE_URL").expect("run these tests with scripts/test-postgres");
        // The owner is no superuser, since a superuser would skip the policy that slows queries.
        let name = format!("shop_{}", uuid::Uuid::new_v4().simple());
        let admin = connect(&server).await;
        admin.batch_execute(&format!("CREATE ROLE {name} LOGIN")).await.unwrap();
        admin.batch_execute(&format!("CREATE DATABASE {name} OWNER {name}")).await.unwrap();

        let database_url = format!("{server} dbname={name}");
        let database = connect(&database_url).await;
        let redis = Redis::start();
        let mut processes = Vec::new();
        for release in releases {
            let (process, listening) =
                Process::start(&format!("{database_url} user={name}"), &redis, release).await;
            if processes.is_empty() {
                timeout(PATIENCE, listening).await.unwrap().unwrap();
            }
            processes.push(process);
        }
        Self { processes, database, database_url, redis }
    }

    pub async fn connect(&self) -> Client {
        connect(&self.database_url).await
    }

    /// One more node of the shop's cache, as an operator's tool would be. It is patient, since it shares a
    /// thread with the crowd.
    pub fn cache(&self) -> Cache {
        Cache::builder().redis(self.redis.url()).namespace("shop").redis_timeout(PATIENCE).build().unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        self.database.batch_execute(statements).await.unwrap();
    }

    /// A write that the trigger takes for the shop's own, and so does not announce.
    pub async fn execute_unannounced(&self, statement: &str) {
        self.execute(&format!("BEGIN; SET LOCAL application_name = 'shop'; {statement}; COMMIT")).await;
    }

    pub async fn number(&self, query: &str) -> i64 {
        self.database.query_one(&format!("SELECT ({query})::bigint"), &[]).await.unwrap().get(0)
    }

    pub async fn stock(&self, product: usize) -> i64 {
        self.number(&format!("SELECT stock FROM products WHERE id = {product}")).await
    }

    pub async fn until_a_query_waits_for_a_lock(&self) {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("a query waits for a lock", async || self.number(waiting).await > 0).await;
    }

    /// Waits until each process serves the page from its cache, with this text in it.
    pub async fn until_all_have_cached(&self, path: &str, text: &str) {
        for process in &self.processes {
            eventually(&format!("{path} is a hit with {text:?}"), async || {
                let page = process.get(path).await;
                page.is_hit && page.text.contains(text)
            })
            .await;
        }
    }
}

pub struct Page {
    pub status: StatusCode,
    pub is_hit: bool,
    pub text: String,
}

/// Killed on drop.
pub struct Process {
    child: Child,
    url: String,
    client: reqwest::Client,
}

impl Process {
    /// The receiver learns when the process has become the listener.
    async fn start(database_url: &str, redis: &Redis, release: &str) -> (Self, oneshot::Receiver<()>) {
        let mut child =
            Command::new(env::current_exe().unwrap().with_file_name("..").join("examples/postgres_shop"))
                .env("DATABASE_URL", database_url)
                .env("REDIS_URL", redis.url())
                .env("ADDRESS", "127.0.0.1:0")
                .env("RELEASE", release)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()
                .expect("scripts/test-postgres builds the example");

        let (sender, listening) = oneshot::channel();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            let mut sender = Some(sender);
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("{line}");
                if let Some(sender) = sender.take_if(|_| line.contains("listening for writes")) {
                    let _ = sender.send(());
                }
            }
        });

        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let greeting = output.next_line().await.unwrap().expect("the shop starts");
        let url = greeting.strip_prefix("listening on ").unwrap().to_owned();
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(60)).build().unwrap();
        (Self { child, url, client }, listening)
    }

    pub async fn get(&self, path: &str) -> Page {
        self.send(Method::GET, path, None).await.unwrap()
    }

    pub async fn account(&self, customer: &str) -> Page {
        self.send(Method::GET, "/account", Some(customer)).await.unwrap()
    }

    pub async fn buy(&self, customer: &str, product: usize) -> reqwest::Result<StatusCode> {
        Ok(self.send(Method::POST, &format!("/purchases/{product}"), Some(customer)).await?.status)
    }

    pub async fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &command]).status().await.unwrap().success());
    }

    async fn send(&self, method: Method, path: &str, customer: Option<&str>) -> reqwest::Result<Page> {
        // The host is part of a page's key, and a load balancer would give each process the same one.
        let mut request =
            self.client.request(method, format!("{}{path}", self.url)).header("host", "shop.test");
        if let Some(customer) = customer {
            request = request.bearer_auth(format!("{customer}-token"));
        }
        let response = request.send().await?;
        let cache_status = response.headers().get("cache-status");
        let is_hit = cache_status.is_some_and(|status| status.to_str().unwrap().contains("; hit"));
        Ok(Page { status: response.status(), is_hit, text: response.text().await? })
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
