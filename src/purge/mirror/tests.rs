//! Orders of pushes and replies that are too narrow for a fleet to stage.

use std::time::Duration;

use super::Mirror;

use crate::model::ids::{LogPosition, Mark, Stamp, Target};
use crate::model::log::{Append, Logged, Stretch};
use crate::model::time::Timestamp;
use crate::purge::unsent::Backlog;
use crate::store::SyncReply;

const NOW: Timestamp = Timestamp(1_000_000);

/// A log from its start, with one purge for each of these appends' ids.
fn log(ids: &[u32]) -> Stretch {
    let end = LogPosition { stamp: Stamp { epoch: 1, sequence: ids.len() as u64 }, id: 0 };
    let mut stretch = Stretch { end, marks: Vec::new() };
    for &id in ids {
        let mark = Mark { target: Target(id.into()), soft: false };
        stretch.marks.push(Logged { mark, hold: Duration::ZERO, previous_id: stretch.end.id, at: NOW });
        stretch.end.id = id;
    }
    stretch
}

fn takes_reply(mirror: &Mirror, stretch: Stretch, sent: &Backlog) -> bool {
    let now = NOW.since(Timestamp::default());
    let reply = SyncReply {
        now,
        stretch,
        knew_position: true,
        longest_hold: Duration::ZERO,
        push_in: None,
        has_other_listeners: false,
    };
    mirror.apply(&reply, sent, NOW, false)
}

fn mirror_after_pushes(ids: &[u32]) -> Mirror {
    let mirror = Mirror::new(Duration::from_secs(5));
    assert!(takes_reply(&mirror, log(&[]), &Backlog::default()));
    assert!(mirror.hear(&log(ids), NOW));
    mirror
}

#[test]
fn a_reply_that_pushes_have_overtaken_confirms_the_log_and_moves_nothing_back() {
    let mirror = mirror_after_pushes(&[1, 2, 3]);
    assert!(takes_reply(&mirror, log(&[1, 2]), &Backlog::default()));
    assert_eq!(mirror.position(), log(&[1, 2, 3]).end);
}

#[test]
fn a_reply_from_another_branch_than_the_pushes_is_refused_and_its_backlog_stays_unsent() {
    for branch in [&[1, 7][..], &[1, 7, 8], &[1, 7, 8, 9]] {
        let mirror = mirror_after_pushes(&[1, 2, 3]);
        let unsent = Append { mark: Mark { target: Target(7), soft: false }, hold: Duration::ZERO };
        mirror.keep_unsent(&[unsent], NOW);
        assert!(!takes_reply(&mirror, log(branch), &mirror.backlog(1, NOW)), "{branch:?}");
        assert!(!mirror.hear(&log(branch), NOW), "{branch:?}");
        // The next sync names this position, and the store then starts an epoch.
        assert_eq!((mirror.position(), mirror.unsent()), (log(&[1, 2, 3]).end, 1));
    }
}
