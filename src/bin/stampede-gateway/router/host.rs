//! The syntax of a request's host (RFC 9110 §7.2).

use std::net::Ipv6Addr;

/// RFC 3986 §3.2.2, without the comma, which is what joins two `Host` lines.
const fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'%' | b'!' | b'$' | b'&'..=b'+' | b';' | b'=')
}

/// Whether this is a name or an address, with or without a port.
pub fn is_valid(host: &[u8]) -> bool {
    let name_length = match host {
        [b'[', rest @ ..] => match rest.iter().position(|&byte| byte == b']') {
            Some(end) if rest.get(..end).is_some_and(is_ipv6) => end + 2,
            _ => return false,
        },
        _ => host.iter().take_while(|&&byte| is_name_byte(byte)).count(),
    };
    match host.get(name_length..) {
        _ if name_length == 0 => false,
        Some([]) => true,
        Some([b':', port @ ..]) => is_port(port),
        _ => false,
    }
}

/// It may have a zone after a `%`.
fn is_ipv6(literal: &[u8]) -> bool {
    let Ok(literal) = str::from_utf8(literal) else { return false };
    let (address, zone) = literal.split_once('%').unwrap_or((literal, ""));
    address.parse::<Ipv6Addr>().is_ok() && zone.bytes().all(is_name_byte)
}

/// An empty one means the default.
fn is_port(digits: &[u8]) -> bool {
    let append = |port: u16, digit: &u8| {
        let digit = digit.is_ascii_digit().then(|| u16::from(digit - b'0'))?;
        port.checked_mul(10)?.checked_add(digit)
    };
    digits.iter().try_fold(0, append).is_some()
}
