//! A real Redis for one test, on a free loopback port. `REDIS_SERVER` names another server binary.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(30);

/// Killed on drop. Its methods block, but briefly.
#[derive(Debug)]
pub struct Redis {
    child: Child,
    port: u16,
    arguments: Vec<String>,
    dir: TempDir,
}

/// A loopback port that nothing listens on. It is below the range that the system hands to
/// outgoing connections, so that it is still free when a killed server restarts.
pub fn free_port() -> u16 {
    let mut candidates = std::iter::repeat_with(|| 10_000 + uuid::Uuid::new_v4().as_fields().1 % 22_000);
    candidates.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Takes further arguments of `redis-server`, such as `["--requirepass", "secret"]`.
    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_from("", arguments)
    }

    /// Also takes the text of a configuration file, which a sentinel needs.
    pub fn start_from(config: &str, arguments: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("redis.conf"), config).unwrap();
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        // Another test can take the port between the choice and the start.
        for _ in 0..3 {
            let port = free_port();
            if let Some(child) = launch(dir.path(), port, &arguments) {
                return Self { child, port, arguments, dir };
            }
        }
        panic!("Redis does not start:\n{}", log(dir.path()));
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs `redis-cli` and returns what it prints, trimmed. An error reply is printed like any other.
    pub fn cli(&self, words: &[&str]) -> String {
        self.cli_with_input(words, &[])
    }

    /// With no words, `input` holds one command a line. With `-x`, it is the last argument.
    pub fn cli_with_input(&self, words: &[&str], input: &[u8]) -> String {
        let mut cli = Command::new("redis-cli")
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string()])
            .args(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("the tests need redis-cli");
        cli.stdin.take().unwrap().write_all(input).unwrap();
        String::from_utf8_lossy(&cli.wait_with_output().unwrap().stdout).trim().to_owned()
    }

    /// Every key, sorted.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.cli(&["keys", "*"]).lines().map(str::to_owned).collect();
        keys.sort();
        keys
    }

    /// A number from `INFO`, such as `connected_clients` or `total_commands_processed`.
    pub fn info(&self, field: &str) -> u64 {
        let info = self.cli(&["info"]);
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {field}: {info}")).trim().parse().unwrap()
    }

    /// Stops the process. Its connections stay open, and nothing answers.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    pub fn kill(&mut self) {
        // Either fails only if the process has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills the server if it is running, and starts it on the same port, empty unless it ran `SAVE`.
    pub fn restart(&mut self) {
        self.kill();
        let child = launch(self.dir.path(), self.port, &self.arguments);
        self.child = child.unwrap_or_else(|| panic!("Redis does not restart:\n{}", log(self.dir.path())));
    }

    fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns the server once it answers, or nothing if it exits.
fn launch(dir: &Path, port: u16, arguments: &[String]) -> Option<Child> {
    let server = env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned());
    let mut child = Command::new(&server)
        .args(["redis.conf", "--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
        .args(arguments)
        .current_dir(dir)
        .stdout(fs::File::create(dir.join("redis.log")).unwrap())
        .spawn()
        .unwrap_or_else(|error| panic!("the tests need {server}: {error}"));
    let deadline = Instant::now() + PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        if answers(port) {
            return Some(child);
        }
        thread::sleep(Duration::from_millis(5));
    }
    let _ = child.kill();
    let _ = child.wait();
    None
}

/// Any reply will do, since the server may want a password.
fn answers(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port))
        .and_then(|mut socket| {
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.write_all(b"PING\r\n")?;
            socket.read_exact(&mut [0])
        })
        .is_ok()
}

fn log(dir: &Path) -> String {
    fs::read_to_string(dir.join("redis.log")).unwrap_or_default()
}
