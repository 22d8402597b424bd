//! Draws the downloads of a run.

use std::ops::Range;
use std::time::Duration;

use super::{File, Pace};
use crate::simulation::history::Moment;
use crate::simulation::process::Process;
use crate::simulation::script::{LENGTH, one_in, pick};
use crate::simulation::world::World;
use crate::simulation::{ms, secs};

/// It outlasts a lease, a short TTL and the time after which a body may be a feed.
const SPELL: Duration = secs(8);

/// A run has one file, so that its few downloads meet.
pub(in crate::simulation) struct Traffic {
    spell: Range<Moment>,
    file: File,
    change_odds: u32,
}

impl Traffic {
    pub(in crate::simulation) fn any(world: &World) -> Self {
        use File::*;
        *world.cut_odds.lock() = pick(&[None, None, Some(4)]);
        let start = secs(fastrand::u64(..=(LENGTH - SPELL).as_secs()));
        // A large one costs many times as much to run.
        let file = if one_in(12) { Large } else { pick(&[Measured, Dated, Bare, Overgrown, Sliced, Sliced]) };
        Self { spell: start..start + SPELL, file, change_odds: pick(&[3, 8, 30]) }
    }

    pub(in crate::simulation) fn step(&self, now: Moment, nodes: &[Process]) {
        if !self.spell.contains(&now) {
            return;
        }
        let (file, any_node) = (self.file, || &nodes[fastrand::usize(..nodes.len())]);
        if one_in(self.change_odds) {
            // A purge with no change shows whether it reaches slices, whose keys then stay the same.
            let (changes, purges) = pick(&[(true, true), (true, false), (false, true)]);
            if changes {
                any_node().change_file(file);
            }
            if purges {
                any_node().host(async move |node| node.purge_file(file).await);
            }
        }
        for _ in 0..pick(&[0, 1, 1, 2]) {
            let (range, pace) = (one_in(3).then(|| any_range(file)), any_pace());
            any_node().host(async move |node| node.download(file, range, pace).await);
        }
    }
}

fn any_range(file: File) -> Range<usize> {
    let start = pick(&[0, fastrand::usize(..file.length())]);
    start..pick(&[file.length(), fastrand::usize(start + 1..=file.length())])
}

/// Some stalls outlast the time for which a chunk outlives its entry.
fn any_pace() -> Pace {
    let frames = fastrand::usize(..3);
    match fastrand::u8(..8) {
        0 | 1 => Pace::Stalls(frames, ms(fastrand::u64(..pick(&[500, 4_000, 20_000])))),
        2 => Pace::HangsUp(frames),
        _ => Pace::Fast,
    }
}
