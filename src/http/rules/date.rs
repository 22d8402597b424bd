//! HTTP dates (RFC 9110 5.6.7).

use std::time::SystemTime;

use http::header::{HeaderMap, HeaderName};

use super::syntax;

const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const LONGEST: usize = "Wednesday, 09-Nov-94 08:49:37 GMT".len();

/// The date in a field, unless it is absent, malformed or contradicted by another line.
pub(super) fn field(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    parse(syntax::single(headers, name)?)
}

/// Reads any of the three spellings.
pub(super) fn parse(value: &[u8]) -> Option<SystemTime> {
    let text = str::from_utf8(value).ok().filter(|text| text.len() <= LONGEST)?;
    httpdate::parse_http_date(text).ok().or_else(|| parse_loosely(text))
}

/// A cache ignores letter case (RFC 9111 4.2), and the weekday adds nothing to a date.
/// `httpdate` insists on both, so it gets the proper case and each weekday in turn.
fn parse_loosely(text: &str) -> Option<SystemTime> {
    let text = capitalise(text).replace("Gmt", "GMT");
    let (weekday, rest) = text.split_at_checked(text.find([',', ' '])?)?;
    let short = WEEKDAYS.map(|day| day.get(..3).unwrap_or(day));
    let names = [short, WEEKDAYS].into_iter().find(|names| names.contains(&weekday))?;
    names.iter().find_map(|day| httpdate::parse_http_date(&format!("{day}{rest}")).ok())
}

fn capitalise(text: &str) -> String {
    let mut in_word = false;
    text.chars()
        .map(|letter| match std::mem::replace(&mut in_word, letter.is_ascii_alphabetic()) {
            true => letter.to_ascii_lowercase(),
            false => letter.to_ascii_uppercase(),
        })
        .collect()
}
