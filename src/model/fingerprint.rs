//! What a check compares: a status and a checksum of a body. Neither gives the body back.

/// An answer, as far as a check can tell it from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    /// An HTTP status, or the one that the answer stands for.
    pub(crate) status: u16,
    /// `None` if the body was not seen whole.
    pub(crate) body: Option<BodySum>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BodySum {
    /// Sums can be compared only within one coding. It is 0 where the sum is of the content itself.
    pub(crate) coding: u32,
    pub(crate) sum: u64,
}

impl Fingerprint {
    /// Whether nothing shows the two to differ.
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        let bodies = self.body.zip(other.body).filter(|(own, other)| own.coding == other.coding);
        self.status == other.status && bodies.is_none_or(|(own, other)| own.sum == other.sum)
    }

    pub(crate) fn without_body(self) -> Self {
        Self { body: None, ..self }
    }
}

/// These bytes stand in for the body of an entry in shadow mode, and are part of the stored format.
impl BodySum {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [&self.coding.to_be_bytes()[..], &self.sum.to_be_bytes()].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (coding, sum) = bytes.split_first_chunk()?;
        Some(Self { coding: u32::from_be_bytes(*coding), sum: u64::from_be_bytes(sum.try_into().ok()?) })
    }
}
