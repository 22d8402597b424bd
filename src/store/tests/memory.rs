use super::*;

async fn node(capacity: u64) -> (Arc<MemoryStore>, Node) {
    let store = Arc::new(MemoryStore::new(capacity));
    (store.clone(), Node::run(store).await)
}

fn sized(length: usize) -> Put {
    put(vec![0; length], None)
}

#[tokio::test]
async fn records_stay_within_the_capacity() {
    let (_, node) = node(100_000).await;
    let places: Vec<_> = (0..100).map(|n| Place { key: digest(n), variant: None }).collect();
    for &place in &places {
        node.write(Put { place, ..sized(10_000) }).await;
    }
    let mut kept = 0;
    for place in places {
        kept += usize::from(node.record(place).await.is_some());
    }
    assert!((5..=10).contains(&kept), "{kept}");
}

#[tokio::test]
async fn a_record_takes_none_of_the_capacity_while_it_is_lent() {
    let (store, node) = node(100_000).await;
    let places = || (0..12).map(|n| Place { key: digest(n), variant: None });
    let kept = async || {
        let mut kept = 0;
        for place in places() {
            kept += usize::from(node.record(place).await.is_some());
        }
        kept
    };
    let mut loans = Vec::new();
    for place in places() {
        node.write(Put { place, ..sized(20_000) }).await;
        loans.push(store.lend(&place).unwrap().slice(1..2));
    }
    assert_eq!(kept().await, 12);

    drop(loans);
    node.write(Put { place: Place { key: digest(99), variant: None }, ..sized(10) }).await;
    assert_eq!(kept().await, 4);
}

#[tokio::test]
async fn a_record_that_cannot_fit_is_refused_and_frees_its_lease() {
    let (_, node) = node(100_000).await;
    let lease = node.lead(main_place()).await;
    assert!(node.commit(&lease, &sized(200_000)).await.is_err());
    node.write(sized(80_000)).await;
}

#[tokio::test]
async fn records_and_leases_can_be_evicted() {
    let (store, node) = node(100_000).await;
    let mut rng = fastrand::Rng::with_seed(1);
    node.write(sized(10)).await;
    let lease = node.lead(main_place()).await;
    store.evict_record(&mut rng);
    store.evict_lease(&mut rng);
    assert_eq!(node.record(main_place()).await, None);
    assert!(!node.holds(&lease).await);
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_rolled_back_log_starts_a_larger_epoch() {
    let (store, node) = node(100_000).await;
    let before = node.append(start(), &[hard(1)]).await.end();
    let replica = store.copy_log();
    let lost = node.append(before, &[hard(2)]).await.end();
    store.roll_back_log(replica);
    assert_eq!(node.append(before, &[hard(3)]).await.end().stamp, lost.stamp);
    let second = node.follow(lost).await.end();
    assert!(second.stamp.epoch > lost.stamp.epoch);

    store.evict_log();
    assert!(node.follow(second).await.end().stamp.epoch > second.stamp.epoch);
}
