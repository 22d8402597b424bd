//! The gateways' processes, and a client for each.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::item::{Item, MAX_BODY, SLICE};
use crate::redis::free_port;

pub const NODES: usize = 3;

/// A request that takes longer has failed.
const PATIENCE: Duration = Duration::from_secs(20);

const HOST: &str = "shop.test";

/// As much of an answer as came.
#[derive(Default)]
pub struct Download {
    /// A body that fails at once may take its head with it.
    pub head: Option<Parts>,
    pub body: Vec<u8>,
    pub cut: Option<BoxError>,
}

pub struct Recipe {
    pub binary: PathBuf,
    pub upstream: String,
    pub redis: String,
    pub near_cache: String,
}

pub struct Fleet {
    recipe: Recipe,
    nodes: Mutex<Vec<Arc<Gateway>>>,
}

impl Fleet {
    pub async fn start(recipe: Recipe) -> Self {
        let mut nodes = Vec::new();
        for _ in 0..NODES {
            nodes.push(Gateway::start(&recipe).await);
        }
        Self { recipe, nodes: Mutex::new(nodes) }
    }

    pub fn node(&self, index: usize) -> Arc<Gateway> {
        Arc::clone(&self.nodes.lock()[index])
    }

    /// Frozen nodes count as living.
    pub fn any_living(&self) -> Arc<Gateway> {
        let living: Vec<_> = self.nodes.lock().iter().filter(|node| !node.was_killed()).cloned().collect();
        fastrand::choice(living).expect("the first node is never killed")
    }

    pub async fn restart(&self, index: usize) {
        let gateway = Gateway::start(&self.recipe).await;
        self.nodes.lock()[index] = gateway;
    }
}

/// Killed on drop.
pub struct Gateway {
    pub pid: u32,
    pub public: String,
    pub admin: String,
    child: Mutex<Child>,
    killed: AtomicBool,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Gateway {
    async fn start(recipe: &Recipe) -> Arc<Self> {
        let [public, admin] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let child = Command::new(&recipe.binary)
            .args(["--listen", &public, "--admin", &admin, "--upstream", &recipe.upstream])
            .args(["--redis", &recipe.redis, "--near-cache", &recipe.near_cache, "--workers", "2"])
            .args(["--max-body", MAX_BODY, "--slice", SLICE])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("{} does not start: {error}", recipe.binary.display()));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(2))
            .build_http();
        let gateway =
            Self { pid: child.id(), public, admin, child: child.into(), killed: false.into(), client };
        while !gateway.ask_admin("/healthz").await.is_ok_and(|health| health.status() == StatusCode::OK) {
            let exit = gateway.child.lock().try_wait().unwrap();
            assert!(exit.is_none(), "the gateway exits at its start: {exit:?}");
            sleep(Duration::from_millis(50)).await;
        }
        Arc::new(gateway)
    }

    pub fn request(&self, method: &str, item: Item) -> http::request::Builder {
        let url = format!("http://{}{}", self.public, item.path());
        Request::builder().method(method).uri(url).header("host", HOST)
    }

    /// Fails only if the answer stalls.
    pub async fn download(&self, request: Request<Full<Bytes>>) -> Result<Download, BoxError> {
        let mut download = Download::default();
        let exchange = async {
            let (head, mut body) = self.client.request(request).await?.into_parts();
            download.head = Some(head);
            while let Some(frame) = body.frame().await {
                download.body.extend_from_slice(&frame?.into_data().unwrap_or_default());
            }
            Ok(())
        };
        download.cut = timeout(PATIENCE, exchange).await?.err();
        Ok(download)
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>, BoxError> {
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        timeout(PATIENCE, exchange).await?
    }

    pub async fn ask_admin(&self, path: &str) -> Result<Response<Bytes>, BoxError> {
        self.send(Request::get(format!("http://{}{path}", self.admin)).body(Full::default())?).await
    }

    pub fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.pid);
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    pub fn kill(&self) {
        self.killed.store(true, SeqCst);
        let mut child = self.child.lock();
        // Either fails only if the process has ended already.
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn was_killed(&self) -> bool {
        self.killed.load(SeqCst)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
    }
}
