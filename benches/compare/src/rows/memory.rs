//! The memory that a gateway needs for its pages.

use std::net::SocketAddr;

use anyhow::{Result, ensure};

use crate::client::{self, Connection};
use crate::lab::{self, Lab, Redis};
use crate::page::{self, SMALL};
use crate::process::{Cores, Server, free_address};
use crate::report;

const PAGES: usize = 10_000;

pub async fn measure(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let url = redis.url();
    for (name, store) in [("on Redis", &["--redis", &url][..]), ("in memory", &[])] {
        let origin = lab::origin(&redis).await?;
        let admin = free_address()?;
        let address = admin.to_string();
        let flags = [store, &["--admin", &address]].concat();
        let gateway = lab.lone_gateway(Cores::Server, origin.address, &flags).await?;
        print(&format!("{name}, idle"), &gateway, admin).await?;
        // The second time shows that every page was kept.
        for _ in 0..2 {
            client::check_all(gateway.address, &page::paths(SMALL, PAGES)).await?;
        }
        let calls = client::origin_calls(origin.address).await?;
        ensure!(calls == PAGES as f64, "{PAGES} pages have cost {calls} origin calls");
        print(&format!("{name}, 10,000 pages"), &gateway, admin).await?;
    }
    Ok(())
}

pub async fn print(label: &str, gateway: &Server, admin: SocketAddr) -> Result<()> {
    let stats = Connection::open(admin).await?.get_from("localhost", "/stats").await?;
    let near = report::number_after(str::from_utf8(&stats)?, "\"near_bytes\":")? / f64::from(1 << 20);
    let resident = gateway.resident_mebibytes()?;
    report::line(label, format_args!("{resident:.1} MiB resident, {near:.1} MiB in the near cache"));
    Ok(())
}
