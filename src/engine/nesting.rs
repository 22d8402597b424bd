//! What a layer hands down to the layers inside it, so that its rules for sharing hold there too.

use std::sync::Arc;

use http::request::Parts;

use super::limits::Held;
use super::node::Route;
use crate::http::key::Key;
use crate::http::rules::credentials::Credential;
use crate::http::rules::provenance;
use crate::model::entry::Provenance;

/// A request extension.
#[derive(Clone, Default)]
pub(crate) struct Nesting {
    /// How many layers outside this one are answering the request, and not just letting it through.
    pub(crate) depth: u8,
    pub(super) credential: Credential,
    /// A task-local says the same, but a `Buffer` between two layers loses that.
    pub(super) held: Held,
    outer: Vec<Arc<OuterLayer>>,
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
        let own = request.headers.iter().map(|(name, value)| credentials.in_header(name, value)).max();
        let credential = own.unwrap_or_default();
        let outer = route.policy.binds_inner_layers();
        let outer =
            outer.then(|| Arc::new(OuterLayer { route: Arc::clone(route), request: request.clone() }));
        if credential != Credential::None || outer.is_some() {
            let nesting = request.extensions.get_or_insert_default::<Self>();
            nesting.credential = credential.max(credentials.inherited(nesting.credential));
            nesting.outer.extend(outer);
        }
    }

    /// For a request that the layer is answering.
    pub(crate) fn descend(route: &Arc<Route>, request: &mut Parts) {
        Self::hand_down(route, request);
        let held = Held::by(request);
        let nesting = request.extensions.get_or_insert_default::<Self>();
        (nesting.depth, nesting.held) = (nesting.depth.saturating_add(1), held);
    }

    pub(super) fn is_bypassed(&self) -> bool {
        self.outer.iter().any(|layer| layer.route.policy.bypass_if.any(&layer.request))
    }

    pub(super) fn narrow(&self, key: &mut Key) {
        for layer in &self.outer {
            key.partition(&layer.request, &layer.route.policy.key);
        }
        if self.depth > 0 {
            key.add_depth(self.depth);
        }
    }

    pub(super) fn finds_credentials_in(&self, provenance: &Provenance) -> bool {
        self.outer
            .iter()
            .any(|layer| provenance::had_named_credentials(provenance, &layer.route.policy.credentials))
    }
}
