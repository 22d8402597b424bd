//! Values as a user would write them, for `--help` and errors. The parsers read each back exactly.

use std::time::Duration;

const DAY_MILLIS: u128 = 24 * 60 * 60 * 1000;

/// In whole milliseconds.
pub fn duration(duration: Duration) -> String {
    in_largest_unit(duration.as_millis(), &[(DAY_MILLIS, "d"), (1000, "s")], "ms")
}

pub fn size(bytes: u64) -> String {
    in_largest_unit(bytes.into(), &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")], "B")
}

fn in_largest_unit(amount: u128, larger: &[(u128, &str)], least: &str) -> String {
    let whole = larger.iter().copied().find(|(unit, _)| amount.is_multiple_of(*unit));
    let (unit, name) = whole.unwrap_or((1, least));
    format!("{}{name}", amount / unit)
}
