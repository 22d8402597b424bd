//! Reads `CLUSTER SLOTS`: which primary holds which keys.

use std::ops::RangeInclusive;

use super::config::Server;
use super::fault::{Fault, Kind};
use super::reply::{Frame, Items};

const SLOTS: usize = 16_384;

/// The numbers below this hash to every slot.
const PROBE_TAGS: u32 = 110_000;

pub(super) struct Slots {
    pub(super) primaries: Vec<Server>,
    pub(super) replicas: Vec<Server>,
    /// In order, each with an index into `primaries`.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
}

impl Slots {
    /// `asked` is the host that answered, which a node without an address of its own shares.
    pub(super) fn read(reply: Frame, asked: &str) -> Result<Self, Fault> {
        let mut slots = Self { primaries: Vec::new(), replicas: Vec::new(), ranges: Vec::new() };
        let mut ranges = Items::of(reply)?;
        while !ranges.is_empty() {
            let mut range = ranges.array()?;
            let held = range.parse()?..=range.parse()?;
            slots.ranges.push((held, index_in(&mut slots.primaries, node(range.array()?, asked)?)));
            while !range.is_empty() {
                if let Ok(replica) = range.array().and_then(|replica| node(replica, asked)) {
                    index_in(&mut slots.replicas, replica);
                }
            }
        }
        if slots.ranges.is_empty() {
            return Err(Fault::new(Kind::Unavailable, "the Redis cluster has no slots; assign them"));
        }
        slots.ranges.sort_by_key(|(held, _)| *held.start());
        Ok(slots)
    }

    /// An index into `primaries`.
    pub(super) fn holder(&self, key: &str) -> Option<usize> {
        let slot = redis_protocol::redis_keyslot(key.as_bytes());
        let (held, primary) = self.ranges.get(self.ranges.partition_point(|(held, _)| *held.end() < slot))?;
        held.contains(&slot).then_some(*primary)
    }

    /// A word that puts a key on this primary, when it stands between the key's braces.
    pub(super) fn tag_on(&self, primary: usize) -> String {
        let mut tags = (0..PROBE_TAGS).map(|number| number.to_string());
        tags.find(|tag| self.holder(tag) == Some(primary)).unwrap_or_default()
    }

    /// Nodes may list the same slots in different orders.
    pub(super) fn routes_like(&self, other: &Self) -> bool {
        self.holdings().eq(other.holdings())
    }

    fn holdings(&self) -> impl Iterator<Item = (&RangeInclusive<u16>, Option<&Server>)> {
        self.ranges.iter().map(|(held, primary)| (held, self.primaries.get(*primary)))
    }

    pub(super) fn gap(&self) -> Option<Fault> {
        let unheld = SLOTS.saturating_sub(self.ranges.iter().map(|(held, _)| held.len()).sum());
        let problem = || format!("{unheld} slots of the Redis cluster have no primary; assign them");
        (unheld > 0).then(|| Fault::new(Kind::Unavailable, problem()))
    }
}

fn index_in(servers: &mut Vec<Server>, server: Server) -> usize {
    servers.iter().position(|known| *known == server).unwrap_or_else(|| {
        servers.push(server);
        servers.len() - 1
    })
}

/// An announced host name goes before an IP address, since that is what a certificate bears.
fn node(mut fields: Items, asked: &str) -> Result<Server, Fault> {
    let host = |text: &str| (!matches!(text, "" | "?")).then(|| text.to_owned());
    let (preferred, port, _id) = (fields.text(host).ok(), fields.parse()?, fields.bytes());
    let mut announced = None;
    if let Ok(mut details) = fields.array() {
        while !details.is_empty() {
            if let (Ok("hostname"), Ok(name)) = (details.text(host).as_deref(), details.text(host)) {
                announced = Some(name);
            }
        }
    }
    Ok(Server::Tcp { host: announced.or(preferred).unwrap_or_else(|| asked.to_owned()), port })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn every_slot_has_a_probe_tag() {
        let tags = (0..super::PROBE_TAGS).map(|number| number.to_string());
        let slots: HashSet<_> = tags.map(|tag| redis_protocol::redis_keyslot(tag.as_bytes())).collect();
        assert_eq!(slots.len(), super::SLOTS);
    }
}
