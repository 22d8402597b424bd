//! NTLM and Negotiate, which sign in a connection.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use http::{Request, StatusCode, Version};
use hyper::body::Incoming;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

const HELLO: &[(&str, &str)] = &[("authorization", "NTLM hello")];
const PROOF: &[(&str, &str)] = &[("authorization", "NTLM proof")];
const TICKET: &[(&str, &str)] = &[("authorization", "Negotiate ticket")];

#[derive(Clone, Copy, PartialEq)]
enum State {
    Guest,
    Challenged,
    SignedIn,
}

/// Signs a connection in for a ticket, or for a hello and then a proof. Its pages are all `public`.
struct App {
    url: String,
    connections: Arc<AtomicUsize>,
}

impl App {
    async fn start() -> Self {
        let (listener, url) = bind().await;
        let connections = Arc::<AtomicUsize>::default();
        let open = connections.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let open = open.clone();
                let state = Mutex::new(State::Guest);
                open.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    serve(stream, move |request| {
                        std::future::ready(page(&mut state.lock().unwrap(), &request))
                    })
                    .await;
                    open.fetch_sub(1, SeqCst);
                });
            }
        });
        Self { url, connections }
    }

    async fn until_open(&self, count: usize) {
        until(async || self.connections.load(SeqCst) == count).await;
    }
}

fn page(state: &mut State, request: &Request<Incoming>) -> impl axum::response::IntoResponse + use<> {
    for line in request.headers().get_all("authorization") {
        *state = match line.to_str().unwrap().split_whitespace().last() {
            Some("hello") => State::Challenged,
            Some("proof") if *state == State::Challenged => State::SignedIn,
            Some("ticket") => State::SignedIn,
            _ => State::Guest,
        };
    }
    let (status, text) = match state {
        State::Guest => (StatusCode::OK, "guest"),
        State::Challenged => (StatusCode::UNAUTHORIZED, "challenge"),
        State::SignedIn => (StatusCode::OK, "user"),
    };
    let connection = if request.uri().path() == "/close" { "close" } else { "keep-alive" };
    (status, [("cache-control", "public, max-age=60"), ("connection", connection)], text)
}

async fn signed_in(gateway: &Gateway) -> Client {
    let mut client = Client::connect(gateway.address, Version::HTTP_11).await;
    assert_eq!(client.get("/me", HELLO).await.status, 401);
    assert_eq!(client.get("/me", PROOF).await.text, "user");
    client
}

#[tokio::test]
async fn a_signed_in_connection_serves_its_client_on_every_route_and_no_guest() {
    let config = file("[[route]]\nprefix = '/static'\nignore-credentials = true");
    for flags in ["", "--upstream-http2"] {
        let app = App::start().await;
        let gateway =
            Gateway::start(&app.url, &format!("--config {} {flags}", config.path().display())).await;
        let mut user = signed_in(&gateway).await;
        for target in ["/me", "/pay", "/static/a"] {
            assert_eq!(user.get(target, &[]).await.text, "user", "{flags} {target}");
            assert_eq!(gateway.get(target, &[]).await.text, "guest", "{flags} {target}");
            assert_eq!(user.get(target, &[]).await.text, "user", "{flags} {target}");
            assert!(gateway.get(target, &[]).await.is_hit(), "{flags} {target}");
        }
    }
}

#[tokio::test]
async fn every_spelling_of_a_sign_in_ties_a_connection_until_its_client_leaves() {
    let app = App::start().await;
    let gateway = Gateway::start(&app.url, "").await;
    for lines in
        [&["ntlm ticket"][..], &["NEGOTIATE\tticket"], &["Kerberos ticket"], &["Basic a", "NTLM ticket"]]
    {
        let headers: Vec<_> = lines.iter().map(|line| ("authorization", *line)).collect();
        let mut user = Client::connect(gateway.address, Version::HTTP_11).await;
        user.get("/me", &headers).await;
        assert_eq!(user.get("/pay", &[]).await.text, "user", "{lines:?}");
        drop(user);
        app.until_open(0).await;
    }
}

#[tokio::test]
async fn a_tied_clients_write_purges_as_its_route_says() {
    let config = file("[[route]]\npath = '/kept'\npurge-on-write = false");
    let app = App::start().await;
    let gateway = Gateway::start(&app.url, &format!("--config {}", config.path().display())).await;
    let mut user = signed_in(&gateway).await;
    for (target, stays) in [("/purged", false), ("/kept", true)] {
        gateway.get(target, &[]).await;
        assert_eq!(read(user.open(request("PUT", target, &[], "new")).await).await.text, "user");
        assert_eq!(gateway.get(target, &[]).await.is_hit(), stays, "{target}");
    }
}

#[tokio::test]
async fn a_tied_connection_that_the_app_closed_is_replaced_by_another_tied_one() {
    let app = App::start().await;
    let gateway = Gateway::start(&app.url, "").await;
    let mut user = signed_in(&gateway).await;
    user.get("/close", &[]).await;
    app.until_open(0).await;
    assert_eq!(user.get("/me", &[]).await.text, "guest");
    user.get("/me", HELLO).await;
    assert_eq!(user.get("/me", PROOF).await.text, "user");
    assert_eq!(gateway.get("/me", &[]).await.text, "guest");
}

#[tokio::test]
async fn the_next_leg_waits_for_the_end_of_the_challenges_body() {
    let (listener, url) = bind().await;
    let gateway = Gateway::start(&url, "").await;
    let leg = |step| format!("GET / HTTP/1.1\r\nhost: a\r\nauthorization: NTLM {step}\r\n\r\n");
    let mut client = connect_and_write(gateway.address, &leg("hello")).await;
    let (mut app, _) = soon(listener.accept()).await.unwrap();
    read_head(&mut app).await;
    app.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 2\r\n\r\na").await.unwrap();
    assert!(read_head(&mut client).await.starts_with("HTTP/1.1 401"));
    assert_eq!(soon(client.read_u8()).await.unwrap(), b'a');

    client.write_all(leg("proof").as_bytes()).await.unwrap();
    app.write_all(b"b").await.unwrap();
    assert!(read_head(&mut app).await.contains("NTLM proof"));
}

#[tokio::test]
async fn on_http2_a_sign_in_covers_one_stream() {
    for flags in ["", "--upstream-http2"] {
        let app = App::start().await;
        let gateway = Gateway::start(&app.url, flags).await;
        let mut balancer = Client::connect(gateway.address, Version::HTTP_2).await;
        assert_eq!(balancer.get("http://shop.test/me", TICKET).await.text, "user", "{flags}");
        app.until_open(0).await;
        assert_eq!(balancer.get("http://shop.test/me", &[]).await.text, "guest", "{flags}");
        assert!(balancer.get("http://shop.test/me", &[]).await.is_hit(), "{flags}");
        assert_eq!(balancer.get("http://shop.test/me", TICKET).await.text, "user", "{flags}");
    }
}

#[tokio::test]
async fn a_grpc_call_that_signs_in_leaves_no_connection_behind() {
    let app = App::start().await;
    let gateway = Gateway::start(&app.url, "").await;
    let call = async |headers: &[(&str, &str)]| {
        let headers = [headers, &[("content-type", "application/grpc")]].concat();
        send(gateway.address, request("POST", "http://shop.test/a.B/C", &headers, "")).await.text
    };
    assert_eq!([call(TICKET).await, call(&[]).await], ["user", "guest"]);
}

#[tokio::test]
async fn a_warm_up_that_signs_in_stores_nothing_and_leaves_no_connection_behind() {
    let app = App::start().await;
    let gateway = Gateway::start(&app.url, "").await;
    let urls = ["http://shop.test/me", "http://shop.test/pay"];
    let order = json!({ "urls": urls, "headers": { "Authorization": "Negotiate ticket" } });
    assert_eq!(gateway.admin("/warm", &[], &order.to_string()).await.json()["cached"], 0);
    app.until_open(0).await;
    assert_eq!(gateway.get("/me", &[]).await.text, "guest");
}
