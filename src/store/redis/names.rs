//! The names of keys, fields and messages in Redis.

use bytes::Bytes;

use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, Mark, Target};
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

    /// `lease.lua` makes this name too, and a lease's push.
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

    pub(super) fn reports(&self, period: u64) -> String {
        format!("{}:{{log}}:reports:{period}", self.namespace)
    }

    pub(super) fn log(&self, part: &str) -> String {
        format!("{}:{{log}}:{part}", self.namespace)
    }
}

/// A scratch key on the same shard as `key`.
pub(super) fn probe_beside(key: &str) -> String {
    format!("{}}}:probe", key.split_once('}').map_or(key, |(slot, _)| slot))
}

pub(super) fn field(variant: Option<Digest>) -> Bytes {
    variant.map_or(Bytes::from_static(b"main"), |variant| Bytes::copy_from_slice(variant.hex().as_bytes()))
}

pub(super) fn write_push(push: Push) -> String {
    match push {
        Push::Lease(name) => ["lease ", &name.hex()].concat(),
        Push::Chunk(body) => format!("chunk {body}"),
        Push::LogChanged => "log".to_owned(),
    }
}

pub(super) fn read_push(text: &str) -> Option<Push> {
    match text.split_once(' ') {
        Some(("lease", name)) => name.parse().ok().map(Push::Lease),
        Some(("chunk", body)) => body.parse().ok().map(Push::Chunk),
        _ => (text == "log").then_some(Push::LogChanged),
    }
}

pub(super) fn read_report(text: &str) -> Option<Report> {
    let mut words = text.split(' ');
    Some(Report {
        node: words.next()?.parse().ok()?,
        index: words.next()?.parse().ok()?,
        beat: words.next()?.parse().ok()?,
    })
}

pub(super) fn write_mark(mark: Mark) -> String {
    format!("{}:{:016x}", if mark.soft { "soft" } else { "hard" }, mark.target.0)
}

pub(super) fn read_mark(text: &str) -> Option<Mark> {
    let (kind @ ("soft" | "hard"), target) = text.split_once(':')? else { return None };
    Some(Mark { target: Target(u64::from_str_radix(target, 16).ok()?), soft: kind == "soft" })
}

pub(super) fn write_id(id: u32) -> String {
    format!("{id:08x}")
}

pub(super) fn read_id(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok()
}
