//! Starts the contestants, each with its best settings.

use std::cell::OnceCell;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use redis::aio::ConnectionManager;
use tower_stampede::{Cache, CacheBuilder};

use crate::process::{Cores, Server};
use crate::report;
use crate::serve::Stack;

pub struct Lab {
    pub rounds: usize,
    pub pictures: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    gateway: OnceCell<PathBuf>,
}

impl Lab {
    pub fn new(
        rounds: usize,
        gateway: Option<PathBuf>,
        pictures: Option<PathBuf>,
        trace: Option<PathBuf>,
    ) -> Self {
        Self { rounds, pictures, trace, gateway: gateway.map(OnceCell::from).unwrap_or_default() }
    }

    pub async fn gateway(
        &self,
        cores: Cores,
        origin: SocketAddr,
        redis: &Redis,
        flags: &[&str],
    ) -> Result<Server> {
        self.lone_gateway(cores, origin, &[&["--redis", &redis.url()], flags].concat()).await
    }

    /// With the in-memory store, unless the flags name a Redis.
    pub async fn lone_gateway(&self, cores: Cores, origin: SocketAddr, flags: &[&str]) -> Result<Server> {
        if self.gateway.get().is_none() {
            let _ = self.gateway.set(build_gateway()?);
        }
        Server::start(|address, _| {
            let mut command = cores.command(self.gateway.get().context("no gateway")?);
            command.args(["--listen", &address.to_string(), "--upstream", &format!("http://{origin}")]);
            command.args(["--workers", "1"]).args(flags);
            Ok(command)
        })
        .await
    }
}

fn build_gateway() -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let this = env::current_exe()?;
    let target = this.ancestors().nth(3).context("this program is not in a target directory")?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--features", "gateway", "--target-dir"]).arg(target).current_dir(root);
    ensure!(cargo.status()?.success(), "the gateway does not build");
    Ok(target.join("release/stampede-gateway"))
}

pub struct Redis {
    pub server: Server,
    /// Kept, so that no handshake adds to the figures that it reads.
    observer: ConnectionManager,
}

impl Redis {
    pub async fn start(cores: Cores) -> Result<Self> {
        let server = Server::start(|address, home| {
            let mut command = cores.command("redis-server");
            command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
            command.current_dir(home);
            Ok(command)
        });
        let server = server.await?;
        let observer =
            redis::Client::open(format!("redis://{}", server.address))?.get_connection_manager().await?;
        Ok(Self { server, observer })
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.server.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// Numbers from `INFO`.
    pub async fn figures<const N: usize>(&self, names: [&str; N]) -> Result<[f64; N]> {
        let info: String = redis::cmd("INFO").query_async(&mut self.observer.clone()).await?;
        let mut figures = [0.0; N];
        for (figure, name) in figures.iter_mut().zip(names) {
            *figure = report::number_after(&info, &format!("{name}:"))?;
        }
        Ok(figures)
    }

    pub async fn connect(&self) -> Result<ConnectionManager> {
        Ok(redis::Client::open(self.url())?.get_connection_manager().await?)
    }

    /// A node in this process.
    pub async fn node(&self, settings: CacheBuilder) -> Result<Cache> {
        let cache = settings.redis(self.url()).build()?;
        cache.ready().await?;
        Ok(cache)
    }
}

pub async fn hyper(stack: Stack, redis: &Redis) -> Result<Server> {
    serve(Cores::Server, stack, redis, None).await
}

pub async fn proxy(stack: Stack, redis: &Redis, origin: &Server) -> Result<Server> {
    serve(Cores::Server, stack, redis, Some(origin.address)).await
}

/// It is on the load's core, so that a cache's own is left to the cache and its store.
pub async fn origin(redis: &Redis) -> Result<Server> {
    serve(Cores::Load, Stack::Bare, redis, None).await
}

async fn serve(cores: Cores, stack: Stack, redis: &Redis, origin: Option<SocketAddr>) -> Result<Server> {
    let stack = stack.to_possible_value().context("a stack has no name")?;
    Server::start(|address, _| {
        let mut command = cores.command(env::current_exe()?);
        command.args(["serve", stack.get_name(), &address.to_string(), &redis.url()]);
        command.args(origin.map(|origin| origin.to_string()));
        Ok(command)
    })
    .await
}

/// `sendfile` slows a small body and speeds a large one.
pub async fn nginx(origin: SocketAddr, sendfile: bool) -> Result<Server> {
    nginx_with(origin, sendfile, "").await
}

/// Without TLS, a port of nginx speaks either HTTP/1 or HTTP/2.
pub async fn nginx_on_http2(origin: SocketAddr) -> Result<Server> {
    nginx_with(origin, false, "http2").await
}

async fn nginx_with(origin: SocketAddr, sendfile: bool, protocol: &str) -> Result<Server> {
    Server::start(|address, home| {
        let config = include_str!("../conf/nginx.conf")
            .replace("@LISTEN@", &format!("{address} {protocol}"))
            .replace("@ORIGIN@", &origin.to_string())
            .replace("@SENDFILE@", if sendfile { "on" } else { "off" });
        fs::write(home.join("nginx.conf"), config)?;
        let mut command = Cores::Server.command("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(home);
        Ok(command)
    })
    .await
}

pub async fn varnish(origin: SocketAddr) -> Result<Server> {
    varnish_with(origin, 256, &["thread_pools=1"]).await
}

pub async fn varnish_with(origin: SocketAddr, mebibytes: usize, parameters: &[&str]) -> Result<Server> {
    Server::start(|address, home| {
        let mut command = Cores::Server.command("varnishd");
        command.args(["-j", "none", "-F", "-T", "none", "-s", &format!("malloc,{mebibytes}m")]);
        command.args(parameters.iter().flat_map(|parameter| ["-p", parameter]));
        command.args(["-a", &address.to_string(), "-b", &origin.to_string(), "-n"]).arg(home);
        Ok(command)
    })
    .await
}
