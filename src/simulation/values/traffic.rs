//! Draws the calls that a run makes for values.

use std::ops::Range;
use std::time::Duration;

use super::item::KEYS;
use super::{How, Item, Kind};
use crate::simulation::history::Moment;
use crate::simulation::process::{Process, Settings};
use crate::simulation::script::{LENGTH, any_patience, one_in, pick};
use crate::simulation::secs;
use crate::simulation::world::World;

/// Calls must come close together to race, and a whole run of that would take too long. It outlasts a
/// lease, a short TTL and the trust of a node that is cut off.
const SPELL: Duration = secs(10);

pub(in crate::simulation) struct Traffic {
    spell: Range<Moment>,
    kinds: &'static [Kind],
    keys: u8,
    write_odds: u32,
    warm_odds: u32,
}

impl Traffic {
    pub(in crate::simulation) fn any(world: &World, settings: &Settings) -> Self {
        use Kind::*;
        *world.missing_odds.lock() = pick(&[None, Some(3), Some(8)]);
        let start = secs(fastrand::u64(..=(LENGTH - SPELL).as_secs()));
        Self {
            spell: start..start + SPELL,
            kinds: pick::<&[Kind]>(&[&[Price], &[Price, Total], &[Price, Total, Receipt], &[Price, Receipt]]),
            keys: fastrand::u8(1..=KEYS),
            write_odds: pick(&[2, 5, 15]),
            warm_odds: if settings.strategy.is_warmed_only() { 2 } else { 20 },
        }
    }

    pub(in crate::simulation) fn step(&self, now: Moment, nodes: &[Process]) {
        if !self.spell.contains(&now) {
            return;
        }
        let any_node = || &nodes[fastrand::usize(..nodes.len())];
        if one_in(self.write_odds) {
            self.write(any_node());
        }
        let Item(kind, key) = self.any_item();
        if one_in(self.warm_odds) {
            any_node()
                .host_value_caller(async move |node| node.read(kind, &[key], How::Warm, secs(600)).await);
        }
        for _ in 0..pick(&[1, 1, 2, 4]) {
            let (mut keys, patience) = (vec![key], any_patience());
            let how = if kind != Kind::Receipt && one_in(3) { How::Many } else { How::One };
            if how == How::Many {
                // In any order, and perhaps with one key twice.
                keys.extend((0..fastrand::u8(..3)).map(|_| fastrand::u8(..KEYS)));
                fastrand::shuffle(&mut keys);
            }
            any_node().host_value_caller(async move |node| node.read(kind, &keys, how, patience).await);
        }
    }

    fn any_item(&self) -> Item {
        Item(pick(self.kinds), fastrand::u8(..self.keys))
    }

    fn write(&self, node: &Process) {
        let item = match self.any_item() {
            Item(Kind::Receipt, key) => Item(pick(&[Kind::Price, Kind::Total]), key),
            value => value,
        };
        match fastrand::u8(..8) {
            0..4 => node.host(async move |node| node.put(item).await),
            4 | 5 => node.host(async move |node| node.purge_key(item).await),
            _ => node.host(async move |node| node.purge_tag(item.tag(), one_in(3)).await),
        }
    }
}
