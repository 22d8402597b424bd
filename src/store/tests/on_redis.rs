//! Eviction, damage and refusals, as the scripts meet them.

use super::*;
use crate::model::log::Bucket;
use crate::stats::RedisState;

const LOG: &str = "ns:{log}:head";

/// Each loses a key in its own way.
const DAMAGES: [&[&str]; 4] =
    [&[], &["set", "garbage"], &["rpush", "garbage"], &["hset", "state", "garbage"]];

fn damage(redis: &Redis, key: &str, damage: &[&str]) {
    redis.cli(&["del", key]);
    if let Some((command, values)) = damage.split_first() {
        redis.cli(&[&[*command, key], values].concat());
    }
}

async fn setup() -> (Redis, Node) {
    let redis = Redis::start();
    let node = Node::on(&redis).await;
    (redis, node)
}

#[tokio::test]
async fn damaged_records_and_leases_are_replaced() {
    let (redis, node) = setup().await;
    for how in DAMAGES {
        for new in [put("index", Some(LONG)), put_variant(1, Some(LONG))] {
            node.write(put("old", None)).await;
            let lost = node.lead(main_place()).await;
            assert_eq!(redis.keys().len(), 2);
            redis.keys().iter().for_each(|key| damage(&redis, key, how));

            assert_eq!(node.record(main_place()).await, None);
            assert!(!node.holds(&lost).await);
            let next = lease(main_place(), LONG);
            assert_eq!(node.claim(&next, awaiting(&lost)).await, WON);
            assert!(node.commit(&next, &new).await.unwrap());
            assert_eq!(node.record(main_place()).await.unwrap(), "index");
        }
    }
    assert_eq!(node.health().errors, 0);
}

#[tokio::test]
async fn a_lease_that_lost_its_expiry_is_taken_over() {
    let (redis, node) = setup().await;
    node.lead(main_place()).await;
    assert_eq!(redis.cli(&["persist", &redis.keys()[0]]), "1");
    node.lead(main_place()).await;
}

#[tokio::test]
async fn a_damaged_log_starts_a_larger_epoch() {
    let (redis, node) = setup().await;
    let restarts_after = async |harm: &dyn Fn()| {
        let old = node.append(start(), &(0..100).map(hard).collect::<Vec<_>>()).await.end();
        harm();
        let new = node.follow(start()).await;
        new.end().stamp.epoch > old.stamp.epoch && new.marks().is_empty()
    };
    for how in DAMAGES {
        assert!(restarts_after(&|| damage(&redis, LOG, how)).await, "{how:?}");
    }
    for field in ["epoch", "sequence", "id", "first", "floor", "tail", "page:0"] {
        assert!(restarts_after(&|| drop(redis.cli(&["hdel", LOG, field]))).await, "no {field}");
        assert!(restarts_after(&|| drop(redis.cli(&["hset", LOG, field, "garbage"]))).await, "{field}");
    }
}

#[tokio::test]
async fn a_damaged_bucket_vouches_for_nothing_even_once_it_is_written_again() {
    let (redis, node) = setup().await;
    let mark = hard(0x0141 << 48);
    node.append(start(), &[mark]).await;
    redis.cli(&["hset", LOG, "\u{1}A", "garbage"]);
    assert_eq!(node.last_purge(mark).await.1, u64::MAX);
    node.append(start(), &[hard((0x0141 << 48) + 1)]).await;
    assert!(node.last_purge(mark).await.1 >= 1);
}

#[tokio::test]
async fn a_damaged_inbox_vouches_for_nothing_even_once_it_is_written_again() {
    let (redis, node) = setup().await;
    let mark = hard(0x0141 << 48);
    node.append(start(), &[mark]).await;
    redis.cli(&["hset", LOG, "\u{1}A+", "garbage"]);
    assert_eq!(node.last_purge(mark).await.1, u64::MAX);
    node.append(start(), &[hard((0x0141 << 48) + 1)]).await;
    assert_eq!(node.last_purge(mark).await, (0, 2));
}

#[tokio::test]
async fn a_bucket_reads_the_same_whether_its_purges_are_filed_or_in_its_inbox() {
    let (_redis, node) = setup().await;
    let mut expected = Bucket::default();
    let mut random = fastrand::Rng::with_seed(1);
    let mut end = start();
    while end.stamp.sequence < 1500 {
        let marks: Vec<_> = (0..random.usize(1..8)).map(|_| hard(random.u64(..300))).collect();
        for (mark, sequence) in marks.iter().zip(end.stamp.sequence + 1..) {
            expected.insert(*mark, sequence, BUCKET_DEPTH);
        }
        end = node.append(end, &marks).await.end();
        assert_eq!(node.read_buckets(&[BucketId(0)]).await.unwrap().1, [expected.clone()]);
    }
    assert!(expected.floor > 0);
}

#[tokio::test]
async fn a_failover_that_reuses_a_sequence_number_starts_a_larger_epoch() {
    let (mut redis, node) = setup().await;
    let saved = node.append(start(), &[hard(1)]).await.end();
    redis.cli(&["save"]);
    let lost = node.append(saved, &[hard(2)]).await.end();
    redis.restart();
    let node = Node::on(&redis).await;
    assert_eq!(node.append(saved, &[hard(3)]).await.end().stamp, lost.stamp);
    assert!(node.follow(lost).await.end().stamp.epoch > lost.stamp.epoch);
}

#[tokio::test]
async fn an_idle_sync_costs_three_commands_and_a_purge_five() {
    let (redis, node) = setup().await;
    let end = node.append(start(), &[hard(1)]).await.end();
    let cost = async |marks: &[Mark]| {
        redis.cli(&["config", "resetstat"]);
        node.append(end, marks).await;
        // A heartbeat may come at any time, so the one push is not counted.
        let stats = redis.cli(&["info", "commandstats"]);
        let ours = stats.lines().filter(|line| !line.contains("config") && !line.contains("publish"));
        ours.filter_map(|line| line.split_once(":calls=")?.1.split(',').next()?.parse::<u32>().ok())
            .sum::<u32>()
    };
    assert_eq!([cost(&[]).await, cost(&[hard(2), hard(3)]).await + 1], [3, 5]);
}

#[tokio::test]
async fn a_lost_warmed_list_is_unknown_until_the_next_warming() {
    let (redis, node) = setup().await;
    for how in DAMAGES {
        node.list_warmed(&digest(1), "listing".into()).await.unwrap();
        assert_eq!(node.find_warmed(&digest(2)).await.unwrap(), Warmed::Never);
        damage(&redis, "ns:{log}:warmed", how);
        assert_eq!(Node::on(&redis).await.find_warmed(&digest(1)).await.unwrap(), Warmed::Unknown);
        assert_eq!(node.page_warmed(0).await.unwrap(), (0, Vec::new()));
    }
}

#[tokio::test]
async fn a_node_tells_newer_ones_that_a_flush_lost_the_warmed_list() {
    let (redis, warmer) = setup().await;
    let witness = Node::on(&redis).await;
    warmer.list_warmed(&digest(1), "listing".into()).await.unwrap();
    let position = witness.follow(start()).await.end();
    redis.cli(&["flushall"]);
    assert_eq!(witness.find_warmed(&digest(1)).await.unwrap(), Warmed::Unknown);
    witness.follow(position).await;
    assert_eq!(Node::on(&redis).await.find_warmed(&digest(1)).await.unwrap(), Warmed::Unknown);
}

#[tokio::test]
async fn a_full_redis_refuses_a_record_but_frees_its_lease_and_takes_purges() {
    let (redis, node) = setup().await;
    let (lease, waiter) = (node.lead(main_place()).await, lease(main_place(), LONG));
    let watch = node.signals.watch(lease.name);
    node.acquire(&waiter, &Known::default()).await.unwrap();
    redis.cli(&["config", "set", "maxmemory", "1"]);
    let refusal = node.commit(&lease, &put("record", None)).await.unwrap_err();
    assert!(refusal.to_string().starts_with("Redis refuses writes"), "{refusal}");
    assert!(redis.keys().is_empty());
    soon(watch.rung()).await;

    let first = node.append(start(), &[hard(1)]).await.end();
    assert_eq!(node.append(first, &[hard(2)]).await.marks(), [hard(2)]);
}

#[tokio::test]
async fn the_buckets_take_no_more_than_half_of_a_small_redis() {
    let redis = Redis::start();
    redis.cli(&["config", "set", "maxmemory", &(2 * 8192 * 11 * 50).to_string()]);
    let node = Node::on(&redis).await;
    node.append(start(), &(1..=60).map(hard).collect::<Vec<_>>()).await;
    assert_eq!([node.last_purge(hard(10)).await, node.last_purge(hard(11)).await], [(0, 10), (11, 10)]);
}

#[tokio::test]
async fn a_push_that_must_wait_for_its_pause_goes_out_with_a_later_sync() {
    let (redis, node) = setup().await;
    let mut end = node.follow(start()).await.end();
    soon(node.signals.next_stretch()).await;
    // The pause for this many listeners is a minute, and the last push has just been made.
    let minute_ahead = (node.follow(end).await.now + Duration::from_secs(60)).as_micros().to_string();
    redis.cli(&["hset", LOG, "listeners", "1200000", "push_at", &minute_ahead]);
    for target in 1..=2 {
        let reply = node.append(end, &[hard(target)]).await;
        assert!(reply.push_in.unwrap() > Duration::from_secs(30));
        end = reply.end();
    }
    redis.cli(&["hset", LOG, "push_at", "1"]);
    assert_eq!(node.follow(end).await.push_in, None);
    let push = soon(node.signals.next_stretch()).await;
    assert_eq!((push.after(), push.end), (0, end));
    assert_eq!(redis.cli(&["hget", LOG, "listeners"]), "1");
}

#[tokio::test]
async fn a_log_of_an_earlier_format_keeps_its_epoch_its_floor_and_its_purges() {
    let (redis, node) = setup().await;
    let old = |count: &str| {
        redis.cli(&["del", LOG]);
        redis.cli(&[
            "hset", LOG, "epoch", "77", "sequence", "70", "floor", "9", "count", count, "id", "0000beef",
        ]);
        redis.cli(&["zadd", "ns:{log}:marks", "70", "hard:ffffffffffffffff", "12", "soft:0000000000000005"]);
        redis.cli(&["set", "ns:{log}:ids", "0000beef"]);
    };
    old("2");
    redis.cli(&["config", "set", "maxmemory", "1"]);
    let reply = node.follow(start()).await;
    assert_eq!((reply.end().stamp, reply.stretch.after()), (Stamp { epoch: 77, sequence: 128 }, 128));
    assert_eq!(node.last_purge(hard(u64::MAX)).await, (70, 9));
    assert_eq!(node.last_purge(Mark { soft: true, ..hard(5) }).await, (12, 9));
    assert_eq!(node.last_purge(hard(1 << 60)).await, (0, 9));
    assert_eq!(node.append(reply.end(), &[hard(1 << 60)]).await.marks(), [hard(1 << 60)]);
    assert_eq!(node.last_purge(hard(1 << 60)).await, (129, 9));
    assert_eq!(redis.keys(), [LOG]);

    redis.cli(&["config", "set", "maxmemory", "0"]);
    old("3");
    assert!(node.follow(start()).await.end().stamp.epoch > 77, "it had lost a purge");
}

#[tokio::test]
async fn a_call_waits_for_the_first_connection_and_fails_once_the_store_has_stopped() {
    let redis = Redis::start();
    let store = Arc::new(RedisStore::new(settings(&redis.url())).unwrap());
    assert_eq!(store.health().state, RedisState::Connecting);
    let place = main_place();
    let (early, node) = tokio::join!(store.read(&place), Node::run(store.clone()));
    assert_eq!((early.unwrap(), store.health().state), (None, RedisState::Healthy));

    node.running.abort();
    node.running.await.unwrap_err();
    assert!(store.read(&place).now_or_never().unwrap().is_err());
}

fn calls(redis: &Redis, command: &str) -> u64 {
    let stats = redis.cli(&["info", "commandstats"]);
    let calls = stats.lines().find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:calls=")));
    calls.map_or(0, |calls| calls.split(',').next().unwrap().parse().unwrap())
}

#[tokio::test]
async fn a_first_fill_runs_nine_commands_in_its_scripts() {
    let (redis, node) = setup().await;
    for first in [put("page", Some(LONG)), put_variant(1, Some(LONG))] {
        redis.cli_with_input(&[], b"flushall\nconfig resetstat\n");
        let lease = node.lead(main_place()).await;
        node.commit(&lease, &first).await.unwrap();
        let commands = ["hget", "hmget", "hset", "pexpire", "del", "hkeys", "pttl", "time"];
        assert_eq!(commands.map(|command| calls(&redis, command)), [1, 3, 2, 2, 1, 0, 0, 0]);
    }
}

#[tokio::test]
async fn a_fill_that_nobody_awaits_pushes_nothing() {
    let (_redis, node) = setup().await;
    let body = BodyId::new(main_place().key);
    let watches = [node.signals.watch(main_place().key), node.signals.watch(body.digest())];
    for stores in [true, false] {
        let held = node.lead(main_place()).await;
        assert_eq!(node.renew(&held, Some("head".into())).await.unwrap(), Renewal::Unawaited);
        node.put_chunk(&body, 0, "chunk".into(), LONG, false).await.unwrap();
        if stores {
            assert!(node.commit(&held, &put("page", Some(LONG))).await.unwrap());
        } else {
            node.release(&held, &note("private")).await.unwrap();
        }
    }

    // Pushes come in order, so this one shows that no other is on its way.
    let awaited = node.lead(variant(1)).await;
    let last = node.signals.watch(awaited.name);
    node.acquire(&lease(variant(1), LONG), &Known { record_id: "page".into(), ..Known::default() })
        .await
        .unwrap();
    node.release(&awaited, &Parting::Nothing).await.unwrap();
    soon(last.rung()).await;
    assert!(watches.iter().all(|watch| watch.rung().now_or_never().is_none()));
}

/// Redis keeps the moment at which a key expires, so a clock that is set back adds to every key's time.
#[tokio::test]
async fn a_follower_cuts_a_list_of_reports_to_the_time_that_its_writer_gave_it() {
    let (redis, node) = setup().await;
    let body = BodyId::new(main_place().key);
    node.attend(&body, Report { node: 0, index: 0, lead: 0, beat: 0 }, Some(LONG)).await.unwrap();
    let list = redis.keys().into_iter().find(|key| key.contains(":nodes:")).unwrap();
    redis.cli(&["expire", &list, "86400"]);
    assert_eq!(
        node.attend(&body, Report { node: 1, index: 0, lead: 0, beat: 0 }, None).await.unwrap().len(),
        2
    );
    assert!((1..=LONG.as_secs()).contains(&redis.cli(&["ttl", &list]).parse().unwrap()));
}

#[tokio::test]
async fn a_waiter_whose_mark_a_full_redis_refuses_soon_looks_again() {
    let (redis, node) = setup().await;
    node.lead(main_place()).await;
    redis.cli(&["config", "set", "maxmemory", "1"]);
    let claim = node.acquire(&lease(main_place(), LONG), &Known::default()).await.unwrap();
    assert!(
        matches!(claim, Claim::Held { remaining, .. } if remaining < Duration::from_secs(1)),
        "{claim:?}"
    );
}

/// Each fills a key of its own. The lease of the seventh is held by another.
async fn fill_together(node: &Node, count: u8) -> Vec<StoreResult<bool>> {
    let place = |id| Place { key: Digest([id; 32]), variant: None };
    let _ = node.acquire(&lease(place(7), LONG), &Known::default()).await;
    let fill = async |id| {
        let own = lease(place(id), LONG);
        if node.acquire(&own, &Known::default()).await? != WON {
            return Ok(false);
        }
        node.commit(&own, &Put { place: place(id), record: vec![id; 30].into(), ..put("", Some(LONG)) })
            .await?;
        Ok(node.record(place(id)).await.is_some_and(|record| record == vec![id; 30]))
    };
    futures_util::future::join_all((0..count).map(fill)).await
}

fn assert_all_but_the_seventh_filled(filled: Vec<StoreResult<bool>>) {
    for (id, result) in filled.into_iter().enumerate() {
        assert_eq!(result.unwrap(), id != 7, "fill {id}");
    }
}

#[tokio::test]
async fn fills_that_come_together_share_writes_and_get_their_own_replies() {
    let (redis, node) = setup().await;
    assert_all_but_the_seventh_filled(fill_together(&node, 200).await);
    let stats = redis.cli(&["info", "stats"]);
    let reads = stats.lines().find_map(|line| line.strip_prefix("total_reads_processed:")).unwrap();
    assert!(reads.trim().parse::<u32>().unwrap() < 150, "{reads}");
    assert_eq!(redis.keys().iter().filter(|key| key.contains(":lease:")).count(), 1);
}

#[tokio::test]
async fn a_full_redis_refuses_each_of_the_fills_that_come_together() {
    let (redis, node) = setup().await;
    redis.cli(&["config", "set", "maxmemory", "1"]);
    assert!(fill_together(&node, 20).await.iter().all(Result::is_err));
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn chunks_flow_while_the_runtime_that_first_sent_one_is_idle() {
    let (_redis, node) = setup().await;
    let body = BodyId::new(digest("/file"));
    let idle = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let put = || idle.block_on(node.put_chunk(&body, 0, "first".into(), LONG, false));
    std::thread::scope(|scope| scope.spawn(put).join().unwrap().unwrap());
    let read = tokio::time::timeout(PATIENCE, node.read_chunk(&body, 0)).await;
    idle.shutdown_background();
    assert_eq!(read.unwrap().unwrap().unwrap(), "first");
}
