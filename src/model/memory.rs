//! How this process counts the memory of what it caches, and chooses what to evict.

use quick_cache::OptionsBuilder;

/// The share of a table for items that were used again, which a scan of new keys cannot push out. The rest gives a new
/// item the time to be used again. With less than a tenth for that, real traffic misses more often than under LRU.
const PROTECTED_SHARE: f64 = 0.85;

/// For a table of so many bytes.
pub(crate) fn table_options(capacity: u64) -> OptionsBuilder {
    let mut options = OptionsBuilder::new();
    options.weight_capacity(capacity).hot_allocation(PROTECTED_SHARE);
    options.estimated_items_capacity((capacity / 2048).clamp(64, 1 << 22) as usize);
    options
}

/// What an allocator sets aside for so many bytes, at the least.
pub(crate) const fn allocated(bytes: usize) -> usize {
    bytes.next_multiple_of(16)
}

/// The same for a `Bytes`, which keeps its count of references in an allocation of its own.
pub(crate) const fn allocated_with_count(bytes: usize) -> usize {
    allocated(bytes) + allocated(3 * size_of::<usize>())
}

/// The same for an `Arc`, which keeps two counts before its contents.
pub(crate) const fn allocated_in_arc(bytes: usize) -> usize {
    allocated(2 * size_of::<usize>() + bytes)
}
