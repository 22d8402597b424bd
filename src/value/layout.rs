//! How many bytes of memory the usual collections take.

use super::type_names::{is_buffer, is_hash_table, path};

const WORD: usize = size_of::<usize>();

/// serde reserves no more than this for a collection before it has seen the items.
const MOST_RESERVED: usize = 1 << 20;

/// A B-tree's node has room for 11 items. Items that come in order leave 6 in it, and send one up.
const NODE_ROOM: usize = 11;
const NODE_SHARE: usize = 7;

/// With the allocator's header and rounding, as glibc has them.
pub(super) fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + WORD).next_multiple_of(2 * WORD).max(4 * WORD) }
}

#[derive(Clone, Copy)]
pub(super) enum Layout {
    Vector,
    HashTable,
    BTree,
    /// A vector of entries, and a hash table of their places.
    Indexed,
}

impl Layout {
    pub(super) fn of_sequence(type_name: &str) -> Self {
        Self::named(type_name).unwrap_or(Self::Vector)
    }

    /// `size` tells which of two maps a JSON value has been compiled with.
    pub(super) fn of_map(type_name: &str, size: usize) -> Self {
        Self::named(type_name).unwrap_or(if size > 4 * WORD { Self::Indexed } else { Self::BTree })
    }

    fn named(type_name: &str) -> Option<Self> {
        match path(type_name) {
            _ if is_hash_table(type_name) => Some(Self::HashTable),
            path if path.starts_with("alloc::collections::btree::") => Some(Self::BTree),
            path if path.starts_with("indexmap::") => Some(Self::Indexed),
            _ if is_buffer(type_name) => Some(Self::Vector),
            _ => None,
        }
    }

    /// For `len` items of `item` bytes each. `was_reserved` says that the collection asked for its length first.
    pub(super) fn bytes(self, len: usize, item: usize, was_reserved: bool) -> usize {
        if len == 0 {
            return 0;
        }
        match self {
            Self::Vector if was_reserved && len * item <= MOST_RESERVED => allocation(len * item),
            Self::Vector if was_reserved => allocation((len * item).next_power_of_two()),
            Self::Vector => allocation(len.next_power_of_two().max(4) * item),
            Self::HashTable => allocation((len * 8).div_ceil(7).next_power_of_two().max(4) * (item + 1) + 16),
            Self::Indexed => {
                Self::HashTable.bytes(len, WORD, true) + Self::Vector.bytes(len, item + WORD, was_reserved)
            }
            Self::BTree => {
                let leaf = 2 * WORD + NODE_ROOM * item;
                if len <= NODE_ROOM {
                    return allocation(leaf);
                }
                let leaves = len.div_ceil(NODE_SHARE);
                let branches = leaves.div_ceil(NODE_SHARE - 1);
                leaves * allocation(leaf) + branches * allocation(leaf + (NODE_ROOM + 1) * WORD)
            }
        }
    }
}
