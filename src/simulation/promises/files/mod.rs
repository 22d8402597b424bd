//! The promises of docs/failures.md, for streams, chunks and slices.

mod bodies;
mod fills;
mod purges;

use std::ops::Range;

use super::{Check, Run};
use crate::simulation::files::File;
use crate::simulation::history::{Moment, Purged};
use crate::simulation::site::Page;

pub(super) const CHECKS: [(&str, Check); 6] = [
    ("a body is one version, and whole if it looks so", bodies::wrong_body),
    ("a body is cut only for a listed cause", bodies::unexplained_cut),
    ("no reader hangs", bodies::hung_reader),
    ("one fill for each body or slice", fills::second_fill),
    ("a purge of a file holds", purges::purged_body),
    ("a purge reaches every slice", purges::purged_slice),
];

impl Run {
    fn purges_of_file(&self, file: File) -> impl Iterator<Item = &Purged> {
        let own = self.history.files.purges.iter().filter(move |(purged, _)| *purged == file);
        let of_everything = self.history.purges.iter().filter(|purge| purge.pages == Page::ALL);
        own.map(|(_, purge)| &self.history.purges[*purge]).chain(of_everything)
    }

    fn with_fetches_lead_up(&self, file: File, span: Range<Moment>) -> Range<Moment> {
        self.with_lead_up_of(self.history.files.fetches_of(file).map(|fetch| fetch.during.clone()), span)
    }
}
