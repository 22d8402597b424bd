//! Responses with many headers, or long ones.

use http::HeaderMap;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::rig::*;

async fn relayed(headers: &HeaderMap, flags: &str) -> Answer {
    let headers = headers.clone();
    let origin = Origin::start(move |_| std::future::ready((headers.clone(), "page"))).await;
    let gateway = Gateway::start(&origin.url, flags).await;
    let stream = TokioIo::new(TcpStream::connect(gateway.address).await.unwrap());
    let (sender, connection) = http1::Builder::new().max_headers(2000).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    Client::Http1(sender).get("/", &[]).await
}

fn links(count: usize) -> HeaderMap {
    (0..count).map(|n| (http::header::LINK, format!("</{n}.js>; rel=preload").parse().unwrap())).collect()
}

#[tokio::test]
async fn a_thousand_lines_pass() {
    for flags in ["", "--upstream-http2"] {
        let answer = relayed(&links(1000), flags).await;
        assert_eq!((answer.text.as_str(), answer.headers.get_all("link").iter().count()), ("page", 1000));
    }
}

#[tokio::test]
async fn a_line_of_4096_tags_passes() {
    let tags = (0..4096).map(|n| format!("product-{n:032}")).collect::<Vec<_>>().join(" ");
    for flags in ["", "--upstream-http2"] {
        let answer = relayed(&header_map(&[("x-tags", &tags)]), flags).await;
        assert_eq!(answer.status, 200, "{flags}");
        assert!(answer.headers["x-tags"] == tags);
    }
}

#[tokio::test]
async fn a_head_over_the_limits_is_502() {
    assert_eq!(relayed(&links(1100), "").await.status, 502);
    for flags in ["", "--upstream-http2"] {
        assert_eq!(relayed(&header_map(&[("x-tags", &"a".repeat(600 << 10))]), flags).await.status, 502);
    }
}
