//! The decisions by themselves, with no runtime.

use std::time::Duration;

use tokio::time::Instant;

use super::ending::{Blame, Certainty, Unshareable};
use super::key_memory::{Advice, KeyMemory, Lane, Lesson};
use super::needs::Needs;
use super::waiter::{Action, Event, Facts, Fit, Waiter};
use crate::model::expiry::Reuse;
use crate::model::ids::Digest;
use crate::model::reason::Reason;
use crate::model::response::StoredResponse;

fn facts(needs: &Needs) -> Facts<'_> {
    Facts { needs, found: Reuse::Never, was_shared: false, advice: Advice::default(), is_late: false }
}

/// What a caller does after each of these fills, when it has waited for them in turn.
fn after_fills<const N: usize>(facts: &Facts<'_>, events: [Event; N]) -> [Action; N] {
    let mut waiter = Waiter::default();
    events.map(|event| {
        assert_eq!(waiter.step(Event::Joined, facts), Action::Follow);
        assert_eq!(waiter.step(Event::Filling { is_over: false }, facts), Action::Wait);
        waiter.step(event, facts)
    })
}

fn failed(blame: Blame) -> Event {
    Event::Failed { reason: Reason::OriginFailed, blame, answer: None, is_paused: false }
}

#[test]
fn a_failure_is_tried_again_once_unless_a_second_node_has_confirmed_it() {
    let needs = Needs::default();
    let refusal = Action::Refuse(Reason::OriginFailed);
    let own_call = Action::GoAlone { reason: Reason::OriginFailed, marks_key: false };
    assert_eq!(after_fills(&facts(&needs), [failed(Blame::Node); 2]), [Action::Rejoin, refusal]);
    assert_eq!(after_fills(&facts(&needs), [failed(Blame::Fleet)]), [refusal]);
    assert_eq!(after_fills(&facts(&needs), [failed(Blame::Caller); 2]), [Action::Rejoin, own_call]);
}

#[test]
fn a_waiter_puts_up_with_each_kind_of_letdown_once() {
    let misfit = |is_other_variant| Event::Offered(Fit::Unusable { is_other_variant, was_under_way: false });
    let refusal = Event::Unshareable(Reason::Status, Certainty::OfCaller);
    let events = [misfit(true), refusal, failed(Blame::Node), misfit(false), misfit(true)];
    let [rejoins @ .., last] = after_fills(&facts(&Needs::default()), events);
    assert_eq!(rejoins, [Action::Rejoin; 4]);
    assert_eq!(last, Action::GoAlone { reason: Reason::Outrun, marks_key: false });
}

#[test]
fn a_late_waiter_joins_no_further_flight() {
    let needs = Needs::default();
    let late = Facts { is_late: true, ..facts(&needs) };
    assert_eq!(after_fills(&late, [Event::Abandoned]), [Action::Refuse(Reason::Timeout)]);
    assert_eq!(
        after_fills(&Facts { found: Reuse::OnError, ..late }, [Event::Abandoned]),
        [Action::Cover(Reason::Timeout)]
    );
}

#[test]
fn only_a_callers_first_turn_may_skip_the_read() {
    let needs = Needs::default();
    let mut waiter = Waiter::default();
    let turn = Event::TurnToRead { is_likely_absent: true };
    let actions =
        [turn, Event::Joined, Event::Abandoned, turn].map(|event| waiter.step(event, &facts(&needs)));
    assert_eq!(actions, [Action::Fill { has_read: false }, Action::Follow, Action::Rejoin, Action::Read]);
}

const LANE: Lane = Lane { key: Digest([1; 32]), variant: None, split: None, credentials: false };

#[test]
fn how_many_answers_mark_a_key_depends_on_how_sure_they_are() {
    for (certainty, marks) in [
        (Certainty::Certain, [true, true]),
        (Certainty::Stated, [false, true]),
        (Certainty::Occasional, [false, true]),
        (Certainty::OfCaller, [false, false]),
    ] {
        let memory = KeyMemory::new();
        let now = Instant::now();
        let answer = Unshareable { reason: Reason::Private, certainty, variant: None };
        for is_marked in marks {
            memory.learn::<StoredResponse>(LANE, Lesson::Unshareable(&answer), now);
            assert_eq!(memory.advise(LANE, now).pass.is_some(), is_marked, "{certainty:?}");
        }
        assert_eq!(memory.advise(Lane { credentials: true, ..LANE }, now), Advice::default());
        memory.learn::<StoredResponse>(LANE, Lesson::Shared(None), now);
        assert_eq!(memory.advise(LANE, now), Advice::default());
    }
}

#[test]
fn a_back_off_doubles_up_to_32_s() {
    let memory = KeyMemory::new();
    let mut now = Instant::now();
    for seconds in [1, 2, 4, 8, 16, 32, 32] {
        memory.learn::<StoredResponse>(LANE, Lesson::Failed, now);
        now += Duration::from_secs(seconds);
        assert!(memory.advise(LANE, now - Duration::from_millis(1)).is_backing_off);
        assert!(!memory.advise(LANE, now).is_backing_off);
    }
}
