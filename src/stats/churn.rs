//! Notices a request header that is new on each request, and so ends all hits.

use std::collections::HashMap;

use http::HeaderName;
use parking_lot::Mutex;

/// A header is reported once so many misses in a row have each had a value of their own.
pub(crate) const NEW_VALUES: usize = 16;

/// Past this, those that are still being watched are forgotten. As many are reported at most.
const MOST_HEADERS: usize = 64;

#[derive(Default)]
pub(crate) struct Churn(Mutex<Watch>);

#[derive(Default)]
struct Watch {
    /// The hashes of each header's values since one was last repeated.
    values: HashMap<HeaderName, Vec<u64>>,
    reported: Vec<HeaderName>,
}

impl Churn {
    /// Notes a header of a request that missed for want of its variant. Returns `true` once for each header.
    pub(crate) fn is_due_for_report(&self, name: &HeaderName, hash_of_value: u64) -> bool {
        let Watch { values, reported } = &mut *self.0.lock();
        if reported.len() >= MOST_HEADERS || reported.contains(name) {
            return false;
        }
        if values.len() >= MOST_HEADERS && !values.contains_key(name) {
            values.clear();
        }
        let seen = values.entry(name.clone()).or_default();
        if seen.contains(&hash_of_value) {
            seen.clear();
        }
        seen.push(hash_of_value);
        if seen.len() < NEW_VALUES {
            return false;
        }
        values.remove(name);
        reported.push(name.clone());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_header_whose_values_never_repeat_is_reported_and_only_once() {
        let churn = Churn::default();
        let reports = |name, period: u64| {
            let name = HeaderName::from_static(name);
            (0..100_u64).filter(|number| churn.is_due_for_report(&name, number % period)).count()
        };
        assert_eq!([reports("x-currency", 5), reports("x-visit", 100), reports("x-visit", 100)], [0, 1, 0]);
    }
}
