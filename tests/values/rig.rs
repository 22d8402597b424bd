//! A cached function on three nodes. Its database is the scripted origin, which is asked for `/ID`.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tower_stampede::{LoadError, ValueCache};

use crate::support::{Fleet, Origin, Store, get, send};

pub type Names = ValueCache<u32, String>;
pub type Loaded = Result<Option<Arc<String>>, LoadError<String>>;

pub struct Shops {
    pub fleet: Fleet,
    pub db: Origin,
    pub nodes: Vec<Names>,
}

/// A 404 is a missing item, and any other failure is an error.
pub async fn query(db: Origin, target: String) -> Result<Option<String>, String> {
    let answer = send(db, get(&target)).await;
    match answer.status.as_u16() {
        200 => Ok(Some(answer.text())),
        404 => Ok(None),
        status => Err(format!("error {status}")),
    }
}

pub async fn name(names: Names, db: Origin, id: u32) -> Loaded {
    names.get_or_load(&id, move || query(db, format!("/{id}"))).await
}

pub fn text(loaded: Loaded) -> String {
    match loaded {
        Ok(name) => name.map_or("missing".into(), |name| name.to_string()),
        Err(error) => error.to_string(),
    }
}

impl Shops {
    pub async fn new(store: Store, settings: impl Fn(Names) -> Names) -> Self {
        Self::over(Fleet::new(store, Origin::versions(), |layer| layer).await, settings)
    }

    pub fn over(fleet: Fleet, settings: impl Fn(Names) -> Names) -> Self {
        let node =
            |cache| settings(Names::new(cache, "shop").jitter(0.0).tags(|id, _| [format!("shop-{id}")]));
        Self {
            nodes: fleet.caches.iter().cycle().take(3).map(node).collect(),
            db: fleet.origin.clone(),
            fleet,
        }
    }

    pub async fn get(&self, node: usize, id: u32) -> String {
        text(name(self.nodes[node].clone(), self.db.clone(), id).await)
    }

    pub async fn everywhere(&self, id: u32) -> [String; 3] {
        [self.get(0, id).await, self.get(1, id).await, self.get(2, id).await]
    }

    pub fn start(&self, node: usize, id: u32) -> JoinHandle<Loaded> {
        tokio::spawn(name(self.nodes[node].clone(), self.db.clone(), id))
    }

    /// Holds a leader on node 0 at the database's gate, with `waiters` behind it over all nodes.
    pub async fn gather(&self, waiters: usize) -> (JoinHandle<Loaded>, Vec<JoinHandle<Loaded>>) {
        self.db.hold();
        let call = self.db.calls() + 1;
        let leader = self.start(0, 1);
        self.db.called(call).await;
        let herd = (0..waiters).map(|caller| self.start(caller % 3, 1)).collect();
        self.fleet.until_waiting(waiters as u64).await;
        (leader, herd)
    }
}

pub async fn texts(herd: Vec<JoinHandle<Loaded>>) -> Vec<String> {
    futures_util::future::try_join_all(herd).await.unwrap().into_iter().map(text).collect()
}
