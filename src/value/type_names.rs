//! What a type's name says of it. serde tells nothing else of the collection behind a sequence or a map.

/// The path of the outermost type, without its parameters.
pub(super) fn path(type_name: &str) -> &str {
    let name = type_name.trim_start_matches('&');
    name.split(['<', '[', '(']).next().unwrap_or_default()
}

/// The name from its first parameter on.
pub(super) fn parameter(type_name: &str) -> &str {
    type_name.split_once('<').map_or("", |(_, parameters)| parameters)
}

pub(super) fn is_pointer(type_name: &str) -> bool {
    matches!(path(type_name), "alloc::boxed::Box" | "alloc::sync::Arc")
}

/// Whether it is what serde keeps of a value until it knows the type.
pub(super) fn is_buffer(type_name: &str) -> bool {
    type_name.starts_with("serde") && path(type_name).ends_with("::Content")
}

/// Whether it is what serde keeps of a field's name until it has found an enum's tag.
pub(super) fn is_buffered_name(type_name: &str) -> bool {
    type_name.starts_with("serde") && path(type_name).ends_with("::TagOrContent")
}

/// Whether it is a hash table, or an iterator over one, so that equal ones may give their items in any order.
#[inline]
pub(super) fn is_hash_table(type_name: &str) -> bool {
    // The compiler settles this part, so a hit on a key with a list in it searches no name.
    let is_ordered = type_name.starts_with("&alloc::vec::")
        || type_name.starts_with("&alloc::collections::")
        || type_name.starts_with("&[");
    !is_ordered && names_hash_table(type_name)
}

fn names_hash_table(type_name: &str) -> bool {
    let path = path(type_name);
    if is_pointer(path) || path.starts_with("core::iter::") {
        return is_hash_table(parameter(type_name));
    }
    ["std::collections::hash::", "hashbrown::"].iter().any(|module| path.starts_with(module))
        || ["::HashMap", "::HashSet", "::DashMap", "::DashSet"].iter().any(|name| path.ends_with(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_collection_counts() {
        for name in [
            "&hashbrown::set::HashSet<u8, foldhash::fast::RandomState>",
            "alloc::sync::Arc<dashmap::DashMap<u8, u8>>",
            "core::iter::adapters::copied::Copied<std::collections::hash::map::Keys<u8, u8>>",
        ] {
            assert!(is_hash_table(name), "{name}");
        }
        for name in [
            "&alloc::vec::Vec<std::collections::hash::set::HashSet<u8>>",
            "&[hashbrown::set::HashSet<u8>]",
            "&hashlink::linked_hash_map::LinkedHashMap<u8, u8>",
            "&indexmap::set::IndexSet<u8, std::hash::random::RandomState>",
        ] {
            assert!(!is_hash_table(name), "{name}");
        }
    }
}
