use std::collections::HashMap;

use super::*;
use crate::model::entry::Scope;
use crate::model::ids::{Stamp, Target};

on_both_stores!(
    a_listing_outlives_an_epoch,
    a_listing_gives_way_to_none_from_earlier_in_its_epoch,
    pages_cover_the_list,
    dropping_needs_the_current_listing,
    dropping_spares_a_record_that_expires
);

async fn a_listing_outlives_an_epoch(a: &Node, b: &Node) {
    assert_eq!(b.find_warmed(&digest(1)).await.unwrap(), Warmed::Never);
    a.list_warmed(&digest(1), "listing".into()).await.unwrap();
    a.sync(&SyncRequest { seen: Stamp { epoch: 1 << 52, sequence: 0 }, ..SyncRequest::default() })
        .await
        .unwrap();
    assert_eq!(b.find_warmed(&digest(1)).await.unwrap(), Warmed::Listed("listing".into()));
    assert_eq!(b.find_warmed(&digest(2)).await.unwrap(), Warmed::Never);
}

async fn a_listing_gives_way_to_none_from_earlier_in_its_epoch(a: &Node, b: &Node) {
    let listing = |(epoch, sequence)| {
        let stamp = Stamp { epoch, sequence };
        Scope { stamp, targets: Vec::new(), written: Target(1), writes_are_soft: false }.encode()
    };
    for (written, kept) in
        [((7, 256), (7, 256)), ((7, 255), (7, 256)), ((7, 257), (7, 257)), ((6, 1), (6, 1))]
    {
        a.list_warmed(&digest(1), listing(written)).await.unwrap();
        assert_eq!(b.find_warmed(&digest(1)).await.unwrap(), Warmed::Listed(listing(kept)));
    }
}

async fn pages_cover_the_list(a: &Node, b: &Node) {
    assert_eq!(b.page_warmed(0).await.unwrap(), (0, Vec::new()));
    let listed: HashMap<_, _> =
        (0..WARMED_PAGE * 3).map(|n| (digest(n), Bytes::from(n.to_string()))).collect();
    for (url, listing) in &listed {
        a.list_warmed(url, listing.clone()).await.unwrap();
    }
    let (mut cursor, first) = b.page_warmed(0).await.unwrap();
    assert!(first.len() < listed.len());
    let mut read: HashMap<_, _> = first.into_iter().collect();
    while cursor != 0 {
        let (next, page) = b.page_warmed(cursor).await.unwrap();
        read.extend(page);
        cursor = next;
    }
    assert_eq!(read, listed);
}

async fn dropping_needs_the_current_listing(a: &Node, b: &Node) {
    let url = main_place().key;
    a.write(put_variant(1, None)).await;
    a.list_warmed(&url, "new".into()).await.unwrap();
    b.drop_warmed(&url, "old".into()).await.unwrap();
    assert!(a.record(variant(1)).await.is_some());
    b.drop_warmed(&url, "new".into()).await.unwrap();
    assert_eq!((a.record(main_place()).await, a.record(variant(1)).await), (None, None));
    assert_eq!(a.find_warmed(&url).await.unwrap(), Warmed::Never);
}

async fn dropping_spares_a_record_that_expires(a: &Node, b: &Node) {
    let url = main_place().key;
    a.list_warmed(&url, "purged".into()).await.unwrap();
    a.write(put("refilled", Some(LONG))).await;
    b.drop_warmed(&url, "purged".into()).await.unwrap();
    assert_eq!(a.record(main_place()).await.unwrap(), "refilled");
    assert_eq!(a.find_warmed(&url).await.unwrap(), Warmed::Never);
}
