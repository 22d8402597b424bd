//! A relay to a real Redis that measures commands and loses replies.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::Redis;

/// Redis carries out a command that holds this text, and the connection closes before the reply. The same command
/// gets its reply when it is sent again.
pub const LOSE_THE_REPLY: &str = "lose-the-reply";

pub struct Relay {
    pub url: String,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    largest: usize,
    unanswered: HashSet<Vec<u8>>,
}

impl Relay {
    pub async fn to(redis: &Redis) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { url: format!("redis://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let port = redis.port();
        let seen = Arc::clone(&relay.seen);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, port, Arc::clone(&seen)));
            }
        });
        relay
    }

    /// In bytes.
    #[cfg(feature = "values")]
    pub fn largest_command(&self) -> usize {
        self.seen.lock().largest
    }

    pub fn lost_replies(&self) -> usize {
        self.seen.lock().unanswered.len()
    }
}

impl Seen {
    /// Returns whether its reply is to be lost.
    fn note(&mut self, command: &[u8]) -> bool {
        self.largest = self.largest.max(command.len());
        String::from_utf8_lossy(command).contains(LOSE_THE_REPLY) && self.unanswered.insert(command.to_vec())
    }
}

async fn serve(mut client: TcpStream, port: u16, seen: Arc<Mutex<Seen>>) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let mut from_client = BufReader::new(from_client);
    let pass_commands = async {
        loop {
            let command = next_command(&mut from_client).await?;
            if seen.lock().note(&command) {
                return io::Result::Ok(command);
            }
            to_server.write_all(&command).await?;
        }
    };
    let last_command = tokio::select! {
        command = pass_commands => command?,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => return ended.map(drop),
    };
    // Redis closes its end only after it has run all that it has read.
    to_server.write_all(&last_command).await?;
    to_server.shutdown().await?;
    tokio::io::copy(&mut from_server, &mut tokio::io::sink()).await.map(drop)
}

async fn next_command(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut command = Vec::new();
    for _ in 0..next_length(from, &mut command).await? {
        let mut word = vec![0; next_length(from, &mut command).await? + "\r\n".len()];
        from.read_exact(&mut word).await?;
        command.append(&mut word);
    }
    Ok(command)
}

/// Reads a line such as `*3` or `$5`, and adds it to `command`.
async fn next_length(from: &mut (impl AsyncBufRead + Unpin), command: &mut Vec<u8>) -> io::Result<usize> {
    let mut line = String::new();
    from.read_line(&mut line).await?;
    command.extend(line.bytes());
    line.get(1..).unwrap_or_default().trim().parse().map_err(io::Error::other)
}
