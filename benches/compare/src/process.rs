//! A server that lives as long as its handle.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::report::number_after;

/// Where a process runs.
#[derive(Clone, Copy)]
pub enum Cores {
    Server,
    Load,
    Both,
}

impl Cores {
    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        let list = match self {
            Self::Server => "0",
            Self::Load => "1",
            Self::Both => "0,1",
        };
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", list]).arg(program);
        command
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

pub struct Server {
    pub address: SocketAddr,
    child: Child,
    _home: TempDir,
}

impl Server {
    /// `command` gets a free address on loopback, and a directory for the server's files.
    pub async fn start(command: impl FnOnce(SocketAddr, &Path) -> Result<Command>) -> Result<Self> {
        let (address, home) = (free_address()?, TempDir::new()?);
        let (mut command, log_path) = (command(address, home.path())?, home.path().join("log"));
        let log = File::create(&log_path)?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn().context("cannot run taskset")?;
        let mut server = Self { address, child, _home: home };
        for _ in 0..3000 {
            if TcpStream::connect(address).await.is_ok() {
                return Ok(server);
            } else if server.child.try_wait()?.is_some() {
                break;
            }
            sleep(Duration::from_millis(10)).await;
        }
        bail!("{command:?} does not listen:\n{}", fs::read_to_string(log_path)?)
    }

    /// The time that its threads have run for, in the kernel too.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanoseconds = 0.0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            nanoseconds += number_after(&fs::read_to_string(thread?.path().join("schedstat"))?, "")?;
        }
        Ok(Duration::from_nanos(nanoseconds as u64))
    }

    pub fn resident_mebibytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kibibytes = number_after(&status, "VmRSS:")?;
        Ok(kibibytes / 1024.0)
    }
}

/// Varnish's worker ends with its manager.
impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
