//! Imitates another server: a relay to a real Redis that puts some Lua before every script.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::Redis;

/// Lua after which a script cannot run `command`.
pub fn refusing(command: &str) -> String {
    format!(
        "local server, no = redis, {{ err = 'ERR not here' }}
         local redis = setmetatable({{}}, {{ __index = server }})
         function redis.pcall(name, ...) return name == '{command}' and no or server.pcall(name, ...) end
         function redis.call(name, ...) return name == '{command}' and error(no) or server.call(name, ...) end
        "
    )
}

/// Returns the relay's URL. Redis never learns the digest of a script as it was sent, so each comes by `EVAL`.
pub async fn relay(redis: &Redis, prelude: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (port, prelude) = (redis.port(), prelude.to_owned());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, port, prelude.clone()));
        }
    });
    url
}

async fn serve(mut client: TcpStream, port: u16, prelude: String) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let mut from_client = BufReader::new(from_client);
    let commands = async {
        loop {
            to_server.write_all(&next_command(&mut from_client, &prelude).await?).await?;
        }
    };
    tokio::select! {
        ended = commands => ended,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}

async fn next_command(from: &mut (impl AsyncBufRead + Unpin), prelude: &str) -> io::Result<Vec<u8>> {
    let count = next_length(from).await?;
    let (mut command, mut is_script) = (format!("*{count}\r\n").into_bytes(), false);
    for position in 0..count {
        let mut line = vec![0; next_length(from).await? + 2];
        from.read_exact(&mut line).await?;
        if is_script {
            line = [prelude.as_bytes(), &line].concat();
        }
        is_script = position == 0 && line == b"EVAL\r\n";
        command.extend(format!("${}\r\n", line.len() - 2).bytes().chain(line));
    }
    Ok(command)
}

async fn next_length(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<usize> {
    let mut line = String::new();
    from.read_line(&mut line).await?;
    line.get(1..).unwrap_or_default().trim().parse().map_err(io::Error::other)
}
