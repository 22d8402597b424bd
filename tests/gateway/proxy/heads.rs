//! The size and syntax of heads.

use http::Version;
use tokio::io::AsyncWriteExt;

use crate::rig::*;

#[tokio::test]
async fn a_request_head_may_have_64_kib_and_not_a_byte_more() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    let head = |padding| format!("GET / HTTP/1.1\r\nhost: a\r\nx: {}\r\n\r\n", "y".repeat(padding));
    for (length, status) in
        [(64 << 10, "200"), ((64 << 10) + 1, "431"), (70 << 10, "431"), (100 << 10, "431")]
    {
        let answer = raw(gateway.address, &head(length - head(0).len())).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{length}: {answer}");
    }
}

#[tokio::test]
async fn a_large_head_on_http2_gets_431_and_spares_its_connection() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    let mut client = Client::connect(gateway.address, Version::HTTP_2).await;
    for (kib, status) in [(65, 431), (100, 431), (140, 431), (63, 200)] {
        // HPACK does not shorten this letter.
        let answer = client.get("http://shop.test/", &[("x", &"Z".repeat(kib << 10))]).await;
        assert_eq!(answer.status, status, "{kib} KiB");
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn only_a_valid_host_reaches_the_app() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    let names = [
        "", "a b", "a/b", "a?b", "a#b", "a\\b", "u@a", "a,b", "a<b", "ä.test", ":80", "a:b", "a:1:2",
        "a:65536",
    ];
    for host in names.into_iter().chain(["::1", "[::1", "[a.test]", "[::1]x", "[]"]) {
        let answer = raw(gateway.address, &format!("GET / HTTP/1.1\r\nhost: {host}\r\n\r\n")).await;
        assert!(answer.starts_with("HTTP/1.1 400"), "{host}: {answer}");
    }
    for head in [
        "GET http://a/ HTTP/1.1",
        "GET http://a/ HTTP/1.1\r\nhost: a b",
        "GET http://a,b/ HTTP/1.1\r\nhost: a",
    ] {
        assert!(raw(gateway.address, &format!("{head}\r\n\r\n")).await.starts_with("HTTP/1.1 400"), "{head}");
    }
    assert_eq!(gateway.get("http://a,b/", &[]).await.status, 400);
    assert_eq!(origin.calls(), 0);
    for host in
        ["Shop.test.", "my_app:8080", "a:", "192.0.2.1:65535", "[::1]", "[fe80::1%25eth0]:80", "%2Frun%2Fapp"]
    {
        assert_eq!(gateway.get("/", &[("host", host)]).await.status, 200, "{host}");
    }
}

#[tokio::test]
async fn a_space_before_a_colon_is_removed_from_a_response_and_refused_in_a_request() {
    let (listener, url) = bind().await;
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        read_head(&mut stream).await;
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nx-powered-by : PHP\r\ncontent-length\t: 4\r\n\r\npage")
            .await
            .unwrap();
    });
    let gateway = Gateway::start(&url, "").await;
    let answer = gateway.get("/", &[]).await;
    assert_eq!(answer.text, "page");
    assert_eq!(answer.headers["x-powered-by"], "PHP");
    assert!(
        raw(gateway.address, "GET / HTTP/1.1\r\nhost: a\r\nx : y\r\n\r\n").await.starts_with("HTTP/1.1 400")
    );
}
