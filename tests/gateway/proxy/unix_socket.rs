//! An app on a Unix socket.

use futures_util::future::join_all;
use tokio::net::{UnixListener, UnixSocket};

use crate::rig::*;

fn answer_on(listener: UnixListener) {
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, async |request| {
                format!("{:?} {} {:?}", request.version(), request.uri(), request.headers().get("host"))
            }));
        }
    });
}

#[tokio::test]
async fn either_spelling_reaches_the_app_in_either_version() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("café app@1.sock");
    answer_on(UnixListener::bind(&path).unwrap());
    for (scheme, flags, text) in [
        ("unix:", "", r#"HTTP/1.1 /a Some("shop.test")"#),
        ("unix://", "--upstream-http2", "HTTP/2.0 http://shop.test/a None"),
    ] {
        let gateway = Gateway::start(&format!("{scheme}{}", path.display()), flags).await;
        assert_eq!(gateway.get("/a", &[]).await.text, text);
        assert!(raw(gateway.address, "GET /hostless HTTP/1.0\r\n\r\n").await.contains("200 OK"));
    }
}

#[tokio::test]
async fn a_missing_socket_is_502_and_named_until_the_app_starts() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("app.sock");
    let gateway = Gateway::start(&format!("unix:{}", path.display()), "").await;
    assert_eq!(gateway.get("/early", &[]).await.status, 502);
    assert!(
        gateway.logged("a request got no response").await["cause"].as_str().unwrap().contains("app.sock")
    );
    answer_on(UnixListener::bind(&path).unwrap());
    assert_eq!(gateway.get("/late", &[]).await.status, 200);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_backlog_is_waited_for() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("app.sock");
    let socket = UnixSocket::new_stream().unwrap();
    socket.bind(&path).unwrap();
    let listener = socket.listen(1).unwrap();
    let gateway = Gateway::start(&format!("unix:{}", path.display()), "").await;
    let posts = join_all((0..10).map(|_| send(gateway.address, request("POST", "/", &[], ""))));
    let start_late = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        answer_on(listener);
    };
    assert!(tokio::join!(posts, start_late).0.iter().all(|answer| answer.status == 200));
}

#[test]
fn a_bad_address_is_explained() {
    for (address, cause) in [
        ("unix:".into(), "unix:/run/app.sock"),
        ("unix:app.sock".into(), "absolute path"),
        ("unix://run/app.sock".into(), "absolute path"),
        ("unix:/run/".into(), "absolute path"),
        ("http://unix:/run/app.sock".into(), "unix:/run/app.sock, with no http://"),
        (format!("unix:/{}", "a".repeat(200)), "too long"),
    ] {
        let output = program(&format!("--check --upstream {address}")).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains("--upstream: ") && said.contains(cause), "{said}");
    }
}
