use super::*;

on_both_stores!(
    chunks_stay_as_long_as_they_are_kept,
    a_chunk_wakes_its_followers,
    reports_last_as_long_as_the_writers_do,
);

async fn chunks_stay_as_long_as_they_are_kept(a: &Node, b: &Node) {
    let body = BodyId::new(digest("/file"));
    for index in 0..3 {
        a.put_chunk(&body, index, index.to_string().into(), LONG, false).await.unwrap();
    }
    assert!(b.keep_chunks(&body, 0..3, Keep::AtLeast(BRIEF)).await.unwrap());
    assert!(b.keep_chunks(&body, 0..1, Keep::Exactly(Duration::ZERO)).await.unwrap());
    assert!(b.keep_chunks(&body, 1..2, Keep::Exactly(BRIEF)).await.unwrap());
    sleep(BRIEF * 2).await;
    for (index, chunk) in [(0, None), (1, None), (2, Some("2".into()))] {
        assert_eq!(b.read_chunk(&body, index).await.unwrap(), chunk);
    }
    assert!(!a.keep_chunks(&body, 1..3, Keep::AtLeast(LONG)).await.unwrap());
}

async fn a_chunk_wakes_its_followers(a: &Node, b: &Node) {
    let body = BodyId::new(digest("/file"));
    let watch = b.signals.watch(body.digest());
    a.attend(&body, Report { node: 0, index: 0, lead: 0, beat: 0 }, Some(LONG)).await.unwrap();
    b.attend(&body, Report { node: 1, index: 0, lead: 0, beat: 0 }, None).await.unwrap();
    a.put_chunk(&body, 0, "chunk".into(), LONG, true).await.unwrap();
    soon(watch.rung()).await;
    assert_eq!(b.read_chunk(&body, 0).await.unwrap().unwrap(), "chunk");
}

async fn reports_last_as_long_as_the_writers_do(a: &Node, b: &Node) {
    let (body, report) =
        (BodyId::new(digest("/file")), |node, index| Report { node, index, lead: 0, beat: 7 });
    assert_eq!(b.attend(&body, report(u64::MAX, 1), None).await.unwrap(), []);
    assert_eq!(a.attend(&body, report(0, 5), Some(LONG)).await.unwrap(), [report(0, 5)]);
    b.attend(&body, report(u64::MAX, 2), None).await.unwrap();
    let mut reports = a.attend(&body, report(0, 6), Some(BRIEF)).await.unwrap();
    reports.sort_by_key(|report| report.node);
    assert_eq!(reports, [report(0, 6), report(u64::MAX, 2)]);
    sleep(BRIEF * 2).await;
    assert_eq!(b.attend(&body, report(u64::MAX, 3), None).await.unwrap(), []);
}
