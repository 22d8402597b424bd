//! The same promises for values, and for what is made from them.

mod answers;
mod loads;
mod purges;

use std::ops::Range;
use std::time::Duration;

use super::{Check, Run};
use crate::simulation::history::{Moment, Purged};
use crate::simulation::site::Page;
use crate::simulation::values::{Got, Item, Kind, Load, Loaded, Maker, Read, Subject};

pub(super) const CHECKS: [(&str, Check); 9] = [
    ("one load", loads::second_load),
    ("a put or a purge of a value holds", purges::purged_value),
    ("a purge reaches what was made from a value", purges::purged_part),
    ("only its loader or a purge makes a value missing", purges::wrongly_missing),
    ("nobody gets another key's value", answers::foreign_value),
    ("no value is served past its time", answers::expired_value),
    ("only a loader fails a call", answers::unexplained_failure),
    ("a sick pool fails no other node's call", answers::foreign_failure),
    ("every call is answered", answers::unanswered),
];

impl Run {
    fn purges_naming(&self, is_named: impl Fn(Subject) -> bool) -> impl Iterator<Item = &Purged> {
        let writes = self.history.values.writes.iter().filter(move |write| is_named(write.subject));
        let of_everything = self.history.purges.iter().filter(|purge| purge.pages == Page::ALL);
        writes.map(|write| &self.history.purges[write.purge]).chain(of_everything)
    }

    /// Whether the load's entry may be one that the subject reaches.
    fn may_rest_on(&self, load: &Load, subject: Subject) -> bool {
        let ledger = &self.history.values;
        subject.names(load.item)
            || ledger.parts_of(load).iter().any(|part| {
                subject.names(part.item)
                    || ledger.sources_of(part).iter().any(|source| self.may_rest_on(source, subject))
            })
    }

    /// Whether a purge could reach the load's entry within `span`. A put's own purge does not.
    fn may_be_undone(&self, load: &Load, span: &Range<Moment>, softly_too: bool) -> bool {
        let is_own =
            |it: &Purged| matches!(load.by, Maker::Put { purge } if self.history.purges[purge] == *it);
        self.purges_naming(|subject| self.may_rest_on(load, subject))
            .any(|purge| (softly_too || !purge.soft) && !is_own(purge) && self.may_land_in(purge, span))
    }

    fn ttl_of(&self, load: &Load) -> Duration {
        if load.result == Loaded::Missing { self.settings.negative_ttl } else { self.settings.ttl }
    }

    /// A key that was not warmed looks the same as a missing item.
    fn may_be_absent(&self, read: &Read) -> bool {
        read.got == Some(Got::Missing) && self.settings.strategy.is_warmed_only()
    }

    fn with_loads_lead_up(&self, item: Item, span: Range<Moment>) -> Range<Moment> {
        self.with_lead_up_of(self.history.values.loads_of(item).map(|load| load.during.clone()), span)
    }

    /// Whether it may have been given a stale entry in place of a failure or a timeout.
    fn may_cover_a_failure(&self, read: &Read) -> bool {
        let mut loads = self.history.values.loads_of(read.item);
        !self.settings.stale_if_error.is_zero()
            && (loads.any(|load| load.result == Loaded::Failure && load.during.end < read.during.end)
                || self.may_time_out_during(read))
    }

    /// A node that hangs costs 10 s for a value, and as much again for each level of its parts.
    fn may_time_out_during(&self, read: &Read) -> bool {
        let lead_up = self.with_loads_lead_up(read.item, read.during.clone());
        self.may_time_out(read.pid, lead_up.clone())
            || (read.item.0 == Kind::Receipt && self.has_a_hang(lead_up))
    }
}
