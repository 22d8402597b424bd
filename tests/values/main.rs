//! The function cache.
