//! Who a request is from, and which host it asked for, behind load balancers.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Once;

use http::header::{FORWARDED, HOST};
use http::{HeaderMap, HeaderName, Request};
use ipnet::IpNet;
use tower_stampede::internal::header_names::FORWARDED_HOST;
use tower_stampede::internal::lists;

use crate::upstream::{Peer, claims};

/// The admin port's own requests. Trusted, so that an order's headers can stand in for a load balancer's.
pub const ADMIN: Peer = Peer { address: IpAddr::V4(Ipv4Addr::LOCALHOST), trusted: true };

pub fn is_in(ranges: &[IpNet], address: IpAddr) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

/// The nearest address that is not a trusted proxy's. `None` if a proxy names its client in a way that cannot be read.
pub fn address(headers: &HeaderMap, peer: Peer, trusted: &[IpNet]) -> Option<IpAddr> {
    if !peer.trusted {
        return Some(peer.address);
    }
    let Some(name) = ["x-forwarded-for", "x-real-ip"].into_iter().find(|name| headers.contains_key(*name))
    else {
        let names_a_client = headers.contains_key(FORWARDED) || headers.keys().any(claims::is_address);
        return (!names_a_client).then_some(peer.address);
    };
    let mut client = peer.address;
    for hop in lists::tokens(headers, name).collect::<Vec<_>>().into_iter().rev() {
        let hop = str::from_utf8(hop).ok()?;
        client = hop
            .parse()
            .or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip()))
            .ok()?
            .to_canonical();
        if !is_in(trusted, client) {
            break;
        }
    }
    Some(client)
}

/// Visitors send forwarding headers too, so only a peer on a private network is taken for a proxy that was left out
/// of the settings. It is said once.
pub fn warn_of_untrusted_proxy(address: IpAddr, header: &HeaderName) {
    static WARNING: Once = Once::new();
    let is_private = match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    };
    if is_private || address.is_loopback() {
        WARNING.call_once(|| {
            tracing::warn!(
                peer = %address,
                %header,
                "forwarding headers are kept from the app; if this peer is your proxy, name it in --trusted-proxy"
            );
        });
    }
}

/// It may have a port, and is empty if the request names none.
pub fn host<B>(request: &Request<B>, peer: Peer) -> &str {
    let first = |name: &HeaderName| {
        lists::tokens(request.headers(), name).next().and_then(|host| str::from_utf8(host).ok())
    };
    let forwarded = peer.trusted.then(|| first(&FORWARDED_HOST)).flatten();
    forwarded
        .or_else(|| request.uri().authority().map(|authority| authority.as_str()))
        .or_else(|| first(&HOST))
        .unwrap_or_default()
}
