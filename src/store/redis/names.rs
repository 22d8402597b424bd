//! The names of keys, fields and messages in Redis.

use bytes::{Buf, Bytes};

use super::word::{Word, Words};
use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, LogPosition, Stamp};
use crate::model::log::Stretch;
use crate::store::Board;
use crate::store::{Lease, Push, Report};

pub(super) const HEARTBEAT: &str = "beat";

/// Only a digest, a number or a fixed word goes between the braces, which choose a key's cluster slot.
pub(super) struct Names {
    namespace: String,
}

impl Names {
    pub(super) fn new(namespace: String) -> Self {
        Self { namespace }
    }

    /// The scripts make this name too.
    pub(super) fn channel(&self) -> String {
        [&self.namespace, ":events"].concat()
    }

    pub(super) fn records(&self, url: &Digest) -> String {
        [&self.namespace, ":{", &url.hex(), "}:records"].concat()
    }

    pub(super) fn lease(&self, lease: &Lease) -> String {
        [&self.namespace, ":{", &lease.place.key.hex(), "}:lease:", &lease.name.hex()].concat()
    }

    pub(super) fn chunk(&self, body: &BodyId, index: u32) -> String {
        format!("{}:{{{}}}:chunk:{}:{index}", self.namespace, body.key, body.fetch.simple())
    }

    pub(super) fn attendance(&self, body: &BodyId) -> String {
        format!("{}:{{{}}}:nodes:{}", self.namespace, body.key, body.fetch.simple())
    }

    pub(super) fn probe(&self, tag: &str) -> String {
        format!("{}:{{{tag}}}:probe", self.namespace)
    }

    pub(super) fn reports(&self, board: Board) -> String {
        match board {
            Board::Period(period) => self.log(&format!("reports:{period}")),
            Board::PersonalPaths => self.log("personal"),
        }
    }

    pub(super) fn log(&self, part: &str) -> String {
        format!("{}:{{log}}:{part}", self.namespace)
    }
}

/// A scratch key on the same shard as `key`.
pub(super) fn probe_beside(key: &str) -> String {
    format!("{}}}:probe", key.split_once('}').map_or(key, |(slot, _)| slot))
}

/// A variant's field among its URL's records.
pub(super) struct Field(pub(super) Option<Digest>);

impl Word for Field {
    fn add_to(&self, words: &mut Words) {
        match &self.0 {
            Some(variant) => variant.add_to(words),
            None => "main".add_to(words),
        }
    }
}

/// `lease.lua` writes this message too.
pub(super) fn lease_push(name: &Digest) -> Bytes {
    ["lease ", &name.hex()].concat().into()
}

pub(super) fn chunk_push(name: &Digest) -> Bytes {
    ["chunk ", &name.hex()].concat().into()
}

pub(super) fn read_push(message: &[u8]) -> Option<Push> {
    if let Some(stretch) = message.strip_prefix(b"log ") {
        return read_stretch(stretch).map(|stretch| Push::Log(stretch.into()));
    }
    match str::from_utf8(message).ok()?.split_once(' ')? {
        ("lease", name) => name.parse().ok().map(Push::Lease),
        ("chunk", body) => body.parse().ok().map(Push::Chunk),
        _ => None,
    }
}

pub(super) fn read_stretch(mut bytes: &[u8]) -> Option<Stretch> {
    let epoch = bytes.try_get_u64().ok()?;
    let after = bytes.try_get_u64().ok()?;
    let stamp = Stamp { epoch, sequence: bytes.try_get_u64().ok()? };
    let id = bytes.try_get_u32().ok()?;
    Stretch::decode(after, LogPosition { stamp, id }, bytes)
}

pub(super) fn read_report(text: &str) -> Option<Report> {
    let mut words = text.split(' ');
    Some(Report {
        node: words.next()?.parse().ok()?,
        index: words.next()?.parse().ok()?,
        lead: words.next()?.parse().ok()?,
        beat: words.next()?.parse().ok()?,
    })
}
