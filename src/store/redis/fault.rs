//! Sorts what can go wrong by what is to be done about it.

use redis_protocol::resp2::types::BytesFrame as Frame;

use crate::error::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The connection has ended.
    Lost,
    /// Redis is silent, or says that it cannot serve.
    Unavailable,
    /// The password, the ACL, the certificate or the kind of deployment is wrong.
    Rejected,
    /// Redis is a replica, so the primary may be elsewhere by now.
    ReadOnly,
    /// Redis is full, or cannot save or replicate.
    WriteRefused,
    /// The slot is on its way to another shard.
    Moving,
    /// Another shard holds the slot.
    Moved,
    NoScript,
    WrongType,
    /// It concerns this command alone.
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Fault {
    pub(super) kind: Kind,
    message: String,
    is_in_doubt: bool,
}

impl Fault {
    pub(super) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_in_doubt: false }
    }

    /// For a command that was sent, and that Redis may yet run.
    pub(super) fn in_doubt(self) -> Self {
        Self { is_in_doubt: true, ..self }
    }

    pub(super) fn within(self, context: &str) -> Self {
        Self { message: format!("{context}: {self}"), ..self }
    }

    pub(super) fn still_connecting() -> Self {
        Self::new(Kind::Unavailable, "still connecting to Redis")
    }

    pub(super) fn too_slow() -> Self {
        Self::new(
            Kind::Unavailable,
            "Redis does not answer in time; check its load, the network and the Redis timeout",
        )
    }

    pub(super) fn disconnected() -> Self {
        Self::new(Kind::Unavailable, "the cache has disconnected from Redis")
    }

    pub(super) fn unexpected_reply() -> Self {
        Self::new(Kind::Other, "Redis sent a reply of an unexpected shape")
    }

    /// An error reply is a fault, and any other is passed on.
    pub(super) fn or_reply(reply: Frame) -> Result<Frame, Self> {
        if let Frame::Error(text) = &reply { Err(Self::from_reply(text)) } else { Ok(reply) }
    }

    fn from_reply(text: &str) -> Self {
        // Redis quotes the arguments of a command that it does not know, and that can be AUTH.
        let text = text.split(", with args beginning with").next().unwrap_or_default();
        let has_code = |codes: &[&str]| text.split([' ', '-']).any(|word| codes.contains(&word));
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let (kind, meaning) = if has_code(&["NOSCRIPT"]) {
            (Kind::NoScript, "Redis lacks a script")
        } else if has_code(&["WRONGTYPE"]) {
            (Kind::WrongType, "a key in Redis is damaged")
        } else if has_code(&["READONLY"]) {
            (Kind::ReadOnly, "Redis is read-only")
        } else if has_code(&["OOM", "MISCONF", "NOREPLICAS"]) {
            (Kind::WriteRefused, "Redis refuses writes")
        } else if has_code(&["LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN"])
            || says(&["max number of clients"])
        {
            (Kind::Unavailable, "Redis cannot serve")
        } else if has_code(&["NOAUTH", "WRONGPASS", "AUTH", "DENIED"])
            || says(&["invalid password", "'AUTH'"])
        {
            (Kind::Rejected, "Redis refuses the user name or password")
        } else if has_code(&["NOPERM", "ACL"]) || says(&["The user executing the script"]) {
            (Kind::Rejected, "the Redis user lacks a permission")
        } else if has_code(&["MOVED"]) {
            (Kind::Moved, "the key's cluster slot has moved")
        } else if has_code(&["ASK", "TRYAGAIN"]) {
            (Kind::Moving, "the key's cluster slot is moving")
        } else if says(&["cluster support disabled", "DB index", "SELECT is not allowed", "unknown command"])
        {
            (Kind::Rejected, "the Redis URL does not fit the server")
        } else {
            (Kind::Other, "Redis reports an error")
        };
        Self::new(kind, format!("{meaning}: {text}"))
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            Kind::WriteRefused => Self::refusal(fault.message),
            _ if fault.is_in_doubt => Self::in_doubt(fault.message),
            _ => Self::new(fault.message),
        }
    }
}
