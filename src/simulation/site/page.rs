//! The site's pages, one for each way in which a response may or may not be shared.

use super::{Ask, Form};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Page {
    /// Has no `Cache-Control`, and greets a signed-in user by name.
    Greeting,
    /// The same for all, with a validator.
    Public,
    /// Public, and varies by language.
    Translated,
    /// Varies by language too, but is `private` in French.
    Offer,
    /// Marked `private`.
    Basket,
}

impl Page {
    pub(in crate::simulation) const ALL: [Self; 5] =
        [Self::Greeting, Self::Public, Self::Translated, Self::Offer, Self::Basket];

    pub(in crate::simulation) fn path(self) -> &'static str {
        match self {
            Self::Greeting => "/home/greeting",
            Self::Basket => "/home/basket",
            Self::Public => "/shop/public",
            Self::Translated => "/shop/translated",
            Self::Offer => "/shop/offer",
        }
    }

    pub(in crate::simulation) fn tag(self) -> &'static str {
        if matches!(self, Self::Greeting | Self::Translated) { "words" } else { "prices" }
    }

    pub(in crate::simulation) fn varies(self) -> bool {
        matches!(self, Self::Translated | Self::Offer)
    }

    pub(in crate::simulation) fn anonymously(self) -> Ask {
        Ask { page: self, form: Form::Whole, language: "en", user: None, blocked: false, warm: false }
    }
}
