//! A request for a page, and the only right answer to it.

use http::header::{ACCEPT_LANGUAGE, COOKIE, RANGE};
use http::{Method, Request};

use super::Page;
use crate::warm::Warming;

/// User `n` sends the `n`th of these, round and round.
const CREDENTIALS: [&str; 3] = ["cookie", "authorization", "x-api-key"];

/// A range is of the bytes from here on, which tell one version and one caller from another.
pub(super) const RANGE_START: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Form {
    Whole,
    Head,
    Range,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) struct Ask {
    pub(in crate::simulation) page: Page,
    pub(in crate::simulation) form: Form,
    pub(in crate::simulation) language: &'static str,
    pub(in crate::simulation) user: Option<usize>,
    /// The origin refuses this caller, for a reason that the cache cannot see.
    pub(in crate::simulation) blocked: bool,
    pub(in crate::simulation) warm: bool,
}

impl Ask {
    /// Every request has a cookie of its visitor's, if `tracked`, that the origin does not read.
    pub(in crate::simulation) fn request(self, visit: usize, tracked: bool) -> Request<String> {
        let mut request = Request::builder().method(self.method()).uri(self.page.path());
        // The greeting states no lifetime, so a language would give it variants.
        if self.page != Page::Greeting {
            request = request.header(ACCEPT_LANGUAGE, self.language);
        }
        if let Some(user) = self.user {
            request = request.header(CREDENTIALS[user % CREDENTIALS.len()], format!("user={user}"));
        }
        if tracked {
            request = request.header(COOKIE, format!("tracker={visit}"));
        }
        if self.form == Form::Range {
            request = request.header(RANGE, format!("bytes={RANGE_START}-"));
        }
        if self.warm {
            request = request.extension(Warming::default());
        }
        request.extension((visit, self)).body(String::new()).unwrap()
    }

    pub(super) fn method(self) -> Method {
        if self.form == Form::Head { Method::HEAD } else { Method::GET }
    }

    pub(in crate::simulation) fn has_cookie(self) -> bool {
        self.user.is_some_and(|user| user % CREDENTIALS.len() == 0)
    }

    /// Its credential holds for its own method alone.
    pub(in crate::simulation) fn is_signed(self) -> bool {
        self.user.is_some() && !self.has_cookie()
    }

    pub(in crate::simulation) fn is_private(self) -> bool {
        self.page == Page::Basket || (self.page == Page::Offer && self.language == "fr")
    }

    /// The whole of the only right page for this caller.
    pub(in crate::simulation) fn text(self, version: usize) -> String {
        let page = self.page;
        if self.is_private() || page == Page::Greeting {
            format!("{page:?} {version} for {:?}", self.user)
        } else if page.varies() {
            format!("{page:?} {version} in {}", self.language)
        } else {
            format!("{page:?} {version}")
        }
    }

    /// As much of that as it asks for. A server may ignore a range, so the status says if it `is_partial`.
    pub(in crate::simulation) fn body(self, version: usize, is_partial: bool) -> String {
        match self.form {
            Form::Head => String::new(),
            Form::Range if is_partial => self.text(version).split_off(RANGE_START),
            Form::Range | Form::Whole => self.text(version),
        }
    }
}
