//! Prints each node's memory, minute by minute.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::gateway::{Fleet, Gateway, NODES};

const MIB: f64 = (1 << 20) as f64;

/// Early in each minute's last calm spell, when every node is running.
const SAMPLED_AT: Duration = Duration::from_secs(50);

pub async fn watch(fleet: &Fleet, minutes: u64) {
    println!("MiB resident (MiB in the near cache). The first node lives throughout.");
    let start = Instant::now();
    for minute in 0..minutes {
        sleep_until(start + Duration::from_secs(minute * 60) + SAMPLED_AT).await;
        let cells = join_all((0..NODES).map(async |index| sample(&fleet.node(index)).await)).await;
        let row: String =
            cells.iter().map(|cell| format!("{:>16}", cell.as_deref().unwrap_or("down"))).collect();
        println!("minute {:>3}{row}", minute + 1);
    }
}

async fn sample(node: &Gateway) -> Option<String> {
    let stats: Value = serde_json::from_slice(node.ask_admin("/stats").await.ok()?.body()).ok()?;
    let near = stats["near_bytes"].as_f64().expect("/stats has near_bytes");
    let status = Command::new("ps").args(["-o", "rss=", "-p", &node.pid.to_string()]).output();
    let kib: f64 = String::from_utf8_lossy(&status.expect("the soak needs ps").stdout).trim().parse().ok()?;
    Some(format!("{:.1} ({:.1})", kib * 1024.0 / MIB, near / MIB))
}
