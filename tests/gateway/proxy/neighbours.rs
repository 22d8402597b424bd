//! Calls that share an HTTP/2 connection with others that are cancelled or unread.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::grpc_call;
use crate::rig::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Reads up to the next frame of this kind, and gives its stream.
async fn next_of(wanted: u8, socket: &mut TcpStream) -> u32 {
    loop {
        let mut head = [0; 9];
        soon(socket.read_exact(&mut head)).await.unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        socket.read_exact(&mut payload).await.unwrap();
        assert_ne!(head[3], GOAWAY, "{}", String::from_utf8_lossy(&payload));
        if head[3] == wanted {
            return u32::from_be_bytes(head[5..].try_into().unwrap());
        }
    }
}

#[tokio::test]
async fn a_client_may_cancel_all_its_streams_at_once() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    // In HPACK, this is GET http://a/.
    let get = |stream| frame(HEADERS, END_HEADERS | END_STREAM, stream, b"\x82\x86\x84\x01\x01a");
    let cancel = |stream| frame(RST_STREAM, 0, stream, &u32::from(h2::Reason::CANCEL).to_be_bytes());
    let streams = (1..512).step_by(2);
    let mut burst = [PREFACE, &frame(SETTINGS, 0, 0, &[])].concat();
    burst.extend(streams.clone().flat_map(get).chain(streams.flat_map(cancel)).chain(get(513)));
    let mut socket = TcpStream::connect(gateway.address).await.unwrap();
    socket.write_all(&burst).await.unwrap();
    while next_of(DATA, &mut socket).await != 513 {}
}

/// A call whose client grants next to no window.
async fn call_and_stall(address: SocketAddr) -> impl Sized {
    let socket = TcpStream::connect(address).await.unwrap();
    let mut builder = h2::client::Builder::new();
    let (mut client, connection) =
        builder.initial_window_size(100).handshake::<_, &[u8]>(socket).await.unwrap();
    tokio::spawn(connection);
    client.send_request(grpc_call("Watch", "").map(drop), true).unwrap()
}

#[tokio::test]
async fn unread_small_messages_end_no_other_call() {
    let (listener, url) = bind().await;
    let gateway = Gateway::start(&url, "").await;
    let bystander = tokio::spawn(send(gateway.address, grpc_call("Watch", "")));
    let (mut app, _) = soon(listener.accept()).await.unwrap();
    app.read_exact(&mut [0; PREFACE.len()]).await.unwrap();
    app.write_all(&[frame(SETTINGS, 0, 0, &[]), frame(SETTINGS, ACK, 0, &[])].concat()).await.unwrap();
    let first = next_of(HEADERS, &mut app).await;

    // Together these frames are over h2's own budget. After a length and large frames, h2 is left to hold them.
    let mut stalled = Vec::new();
    for _ in 0..2 {
        stalled.push(call_and_stall(gateway.address).await);
        let stream = next_of(HEADERS, &mut app).await;
        let large = frame(DATA, 0, stream, &[0; 1000]).repeat(4);
        app.write_all(
            &[
                frame(HEADERS, END_HEADERS, stream, b"\x88\x0f\x0d\x06500000"),
                large,
                frame(DATA, 0, stream, b"m").repeat(280_000),
            ]
            .concat(),
        )
        .await
        .unwrap();
    }
    app.write_all(&frame(PING, 0, 0, &[0; 8])).await.unwrap();
    next_of(PING, &mut app).await;

    let messages: Vec<_> =
        (0..5000).map(|n| format!("{n},").repeat(if n % 100 == 99 { 200 } else { 1 })).collect();
    let mut answer = frame(HEADERS, END_HEADERS, first, b"\x88");
    answer.extend(messages.iter().flat_map(|message| frame(DATA, 0, first, message.as_bytes())));
    answer.extend(frame(HEADERS, END_HEADERS | END_STREAM, first, b"\0\x0bgrpc-status\x010"));
    app.write_all(&answer).await.unwrap();
    let answer = bystander.await.unwrap();
    assert_eq!(answer.trailers["grpc-status"], "0", "{}", gateway.log());
    assert!(answer.text == messages.concat());
}

#[tokio::test]
async fn a_stream_of_small_messages_outlasts_its_window_and_ends_with_its_client() {
    let (feeds, mut fed) = tokio::sync::mpsc::unbounded_channel();
    let origin = Origin::start(move |_| {
        let (feed, body) = fed_body();
        feeds.send(feed).unwrap();
        async { body }
    })
    .await;
    let gateway = Gateway::start(&origin.url, "").await;
    let mut body = open(gateway.address, grpc_call("Watch", "")).await.into_body();
    let feed = fed.recv().await.unwrap();
    for _ in 0..3 {
        put(&feed, "one");
        assert_eq!(next_data(&mut body).await, "one");
    }
    let mut due = 2 << 20;
    put(&feed, vec![0; due]);
    while due > 0 {
        due -= next_data(&mut body).await.len();
    }
    drop(body);
    soon(feed.closed()).await;
}
