//! `warm --sitemap` with sitemaps as sites really serve them.

use axum::response::IntoResponse;
use http::StatusCode;

use crate::rig::*;

/// Warms from `/map`. A file that starts with `->` is a redirect, and any other path is a page.
async fn warm(files: &'static [(&str, &[u8])]) -> (Origin, Option<i32>, String) {
    let origin = Origin::start(move |request| {
        let path = request.uri().path();
        let moved = |to: &str| (StatusCode::MOVED_PERMANENTLY, [("location", to.to_owned())]).into_response();
        std::future::ready(match files.iter().find(|(name, _)| *name == path) {
            Some((_, [b'-', b'>', to @ ..])) => moved(str::from_utf8(to).unwrap()),
            Some((_, contents)) => contents.into_response(),
            None if path.starts_with("/endless") => moved(&format!("{path}s")),
            None if path == "/gone" => StatusCode::NOT_FOUND.into_response(),
            None => "page".into_response(),
        })
    })
    .await;
    let gateway = Gateway::start(&origin.url, "").await;
    let mut command = program(&format!("warm --admin {} --sitemap http://shop.test/map", gateway.admin));
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    (origin, output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn redirects_relative_urls_and_the_text_form_are_read() {
    let (origin, code, printed) = warm(&[
        ("/map", b"->https://www.shop.test/moved"),
        ("/moved", b"->/maps/index"),
        ("/maps/index", b"<sitemapindex><sitemap><loc>text</loc></sitemap></sitemapindex>"),
        ("/maps/text", b"\xef\xbb\xbf https://www.shop.test/a \r\n\r\n# sale\r\n/b\rc"),
    ])
    .await;
    assert!(code == Some(0) && printed.contains("3 of 3 URLs"), "{printed}");
    assert!(["/a", "/b", "/maps/c"].iter().all(|page| origin.has_seen(page)));
    assert_eq!(origin.last().headers["host"], "www.shop.test");
    assert_eq!(origin.last().headers["x-forwarded-proto"], "https");
}

#[tokio::test]
async fn all_that_can_be_read_is_warmed_and_the_rest_is_listed() {
    let (origin, code, printed) = warm(&[
        (
            "/map",
            b"<sitemapindex><s><loc>/gone</loc></s><s><loc>/away</loc></s><s><loc>/loop</loc></s>\
              <s><loc>/endless</loc></s><s><loc>/broken</loc></s><s><loc>/text</loc></s></sitemapindex>",
        ),
        ("/away", b"->http://other.test/theirs"),
        ("/loop", b"->/loop"),
        ("/broken", b"<urlset><url><loc>/a?x=1&y=2</loc></url><!-- <loc>/old</loc> --><url><loc>/cut"),
        ("/text", b"/two words\n/caf\xe9\nhttp://shop.test/caf\xe9\n/b\n"),
    ])
    .await;
    assert_eq!(code, Some(1), "{printed}");
    for said in [
        "404",
        "another site",
        "a loop",
        "10 other redirects",
        "not XML",
        "two words",
        "UTF-8",
        "2 of 2",
        "8 flaws",
    ] {
        assert!(printed.contains(said), "{said} is not in:\n{printed}");
    }
    assert!(origin.has_seen("/a") && origin.has_seen("/b") && !origin.has_seen("/theirs"));
}
