//! What a layer hands down to the layers inside it, so that its rules for sharing hold there too.

use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;
use smallvec::SmallVec;

use super::key;
use super::policy::{Policy, Route};
use super::rules::credentials::Credential;
use super::rules::provenance;
use super::rules::unmarked::Lifted;
use crate::engine::Held;
use crate::model::key::{Field, Key};
use crate::model::provenance::Provenance;
use crate::release::Release;

/// Outermost first.
pub(crate) type Releases = SmallVec<[Release; 2]>;

/// A request extension.
#[derive(Clone, Default)]
pub(crate) struct Nesting {
    /// How many layers outside this one are answering the request, and not just letting it through.
    pub(crate) depth: u8,
    pub(super) credential: Credential,
    /// A task-local says the same, but a `Buffer` between two layers loses that.
    held: Held,
    outer: Vec<Arc<OuterLayer>>,
    /// Those that the outer layers have added.
    credential_headers: Vec<HeaderName>,
    releases: Releases,
}

/// It keeps the request as that layer saw it, since routers and middleware change it on the way in.
struct OuterLayer {
    route: Arc<Route>,
    request: Parts,
}

impl Nesting {
    /// For a request that the layer only lets through. With nothing to hand down, it allocates nothing.
    pub(crate) fn hand_down(route: &Arc<Route>, request: &mut Parts) {
        let credentials = &route.policy.credentials;
        let credential = Self::unkeyed_credential(&route.policy, request);
        let outer = route.policy.binds_inner_layers();
        let outer =
            outer.then(|| Arc::new(OuterLayer { route: Arc::clone(route), request: request.clone() }));
        if route.policy.release.is_some() {
            let releases = Self::releases(&route.policy, request);
            request.extensions.get_or_insert_default::<Self>().releases = releases;
        }
        if credential != Credential::None || outer.is_some() {
            let nesting = request.extensions.get_or_insert_default::<Self>();
            nesting.credential = credential.max(credentials.inherited(nesting.credential));
            nesting.outer.extend(outer);
            nesting.credential_headers.extend_from_slice(&credentials.headers);
        }
    }

    /// The releases of this layer and of those outside it, each once.
    #[inline]
    pub(crate) fn releases(policy: &Policy, request: &Parts) -> Releases {
        let mut releases = request.extensions.get::<Self>().map(|it| it.releases.clone()).unwrap_or_default();
        if let Some(own) = policy.release.filter(|own| !releases.contains(own)) {
            releases.push(own);
        }
        releases
    }

    /// The most telling credential in a request's headers, leaving out those that count only by name and are in the key.
    pub(super) fn unkeyed_credential(policy: &Policy, request: &Parts) -> Credential {
        let each =
            request.headers.iter().map(|(name, value)| (name, policy.credentials.in_header(name, value)));
        let unkeyed =
            each.filter(|(name, it)| *it != Credential::Named || !Self::is_keyed(name, policy, request));
        unkeyed.map(|(_, credential)| credential).max().unwrap_or_default()
    }

    /// Whether a header's value is a partition of this layer, or of one outside it.
    pub(super) fn is_keyed(name: &HeaderName, policy: &Policy, request: &Parts) -> bool {
        let mut outer = request.extensions.get::<Self>().into_iter().flat_map(|nesting| &nesting.outer);
        key::partitions_by(name, request, &policy.key)
            || outer.any(|layer| {
                layer.request.headers.get_all(name) == request.headers.get_all(name)
                    && key::partitions_by(name, &layer.request, &layer.route.policy.key)
            })
    }

    /// The headers that the settings of this layer, and of those outside it, account for.
    pub(super) fn lifted<'a>(policy: &'a Policy, request: &'a Parts) -> Lifted<'a> {
        let inherited =
            request.extensions.get::<Self>().map_or(&[][..], |nesting| &nesting.credential_headers);
        Lifted { ignored: &policy.responses.ignored_vary, credentials: &policy.credentials, inherited }
    }

    /// For a request that the layer is answering.
    pub(crate) fn descend(route: &Arc<Route>, request: &mut Parts) {
        Self::hand_down(route, request);
        Self::hand_down_permits(request);
        route.policy.rewrites.encodings.expand(&mut request.headers);
        let nesting = request.extensions.get_or_insert_default::<Self>();
        nesting.depth = nesting.depth.saturating_add(1);
    }

    pub(super) fn hand_down_permits(request: &mut Parts) {
        request.extensions.get_or_insert_default::<Self>().held = Self::held_by(request);
    }

    pub(super) fn held_by(request: &Parts) -> Held {
        Held::now(request.extensions.get::<Self>().map(|nesting| &nesting.held))
    }

    pub(super) fn outer_policies(&self) -> impl Iterator<Item = &Policy> {
        self.outer.iter().map(|layer| &layer.route.policy)
    }

    pub(super) fn is_bypassed(&self) -> bool {
        self.outer.iter().any(|layer| layer.route.policy.bypasses(&layer.request))
    }

    /// Returns whether an outer layer's partition names a user.
    pub(super) fn partition(&self, key: &mut Key) -> bool {
        self.outer
            .iter()
            .fold(false, |any, layer| any | key::partition(key, &layer.request, &layer.route.policy.key))
    }

    /// The same, for a request's whole key.
    pub(super) fn narrow(&self, key: &mut Key) -> bool {
        let per_user = self.partition(key);
        // It keeps an inner layer from waiting for the lease that an outer one holds.
        if self.depth > 0 {
            key.put(Field::Depth, &[self.depth]);
        }
        per_user
    }

    pub(super) fn finds_credentials_in(&self, provenance: &Provenance) -> bool {
        self.outer.iter().any(|layer| {
            provenance::allowances(provenance)
                .any(|it| it.is_named_credential(&layer.route.policy.credentials))
        })
    }
}
