//! Names that speak of a user or a secret: those of headers, and those of the types of request extensions.

use http::Method;

use super::roles::{self, Role};

/// These count anywhere in a header's name, as in `X-WebAuth-User`.
#[rustfmt::skip]
const STEMS: &[&str] = &[
    "user", "auth", "token", "session", "jwt", "identity", "principal", "email", "cert", "secret", "passw", "credential",
    "login", "oidc", "saml", "bearer", "assertion", "claim", "signature", "hmac", "apikey", "accesskey", "account", "impersonat",
];

/// These are too short for that, so they count only as whole words.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "key", "uid", "sid", "sub", "subject", "sso", "mail", "upn", "eppn", "dn", "role", "roles", "group", "groups",
    "ticket", "otp", "customer", "consumer", "member",
];

/// The last word of a type's name says what it is: `CurrentUser` is a user, and `UserStore` is a store.
#[rustfmt::skip]
const NOUNS: &[&str] = &[
    "User", "Username", "Claims", "Principal", "Identity", "Session", "Account", "Token", "Jwt", "Bearer",
    "Credential", "Credentials", "Auth", "Authentication", "Authenticated", "Authorization", "Authorized", "Login", "LoggedIn", "SignedIn",
    "Viewer", "Caller", "Requester", "Member", "Customer", "Employee", "Admin", "Subject", "Role", "Roles", "Permissions",
    "ApiKey", "Uid", "Me",
];

/// These leave that to the word before them, as in `UserId`, or else to the module, as in `user::Model`.
#[rustfmt::skip]
const DETAILS: &[&str] = &[
    "Uuid", "Id", "Name", "Email", "Info", "Data", "Details", "Profile", "Context", "Ctx", "Extension", "Ext",
    "Payload", "Status", "Model", "Entity", "Record", "Row", "Dto",
];

/// axum-extra keeps the result of an extractor in a `CachedEntry`.
const WRAPPERS: &[&str] =
    &["Arc", "Box", "Option", "Result", "Extension", "Cow", "Mutex", "RwLock", "CachedEntry"];

/// Types that every request gets, a guest's too. The sessions among them go by a cookie, which is a credential.
const OF_EVERY_REQUEST: &[&str] =
    &["tower_sessions", "axum_login", "axum_session", "tokio_util", "scylla", "zenoh"];

/// `name` is in lower case.
pub(crate) fn header_names_user(name: &[u8]) -> bool {
    let is_word = |word: &[u8]| WORDS.iter().any(|known| known.as_bytes() == word);
    roles::of(name, &Method::GET) == Role::Unknown
        && (STEMS.iter().any(|stem| has_stem(name, stem))
            || name.split(|byte| b"-_.".contains(byte)).any(is_word))
}

pub(crate) fn header_names_signature(name: &[u8]) -> bool {
    has_stem(name, "signature") || has_stem(name, "hmac")
}

fn has_stem(name: &[u8], stem: &str) -> bool {
    name.windows(stem.len()).any(|part| part == stem.as_bytes())
}

/// `type_name` is as [`std::any::type_name`] gives it.
pub(crate) fn type_names_user(type_name: &str) -> bool {
    let path = unwrapped(type_name);
    let (module, name) = path.rsplit_once("::").unwrap_or(("", path));
    let is_noun = |name| without_last_word(name, NOUNS).is_some();
    let is_user = match without_details(name) {
        // Tables, and so their modules, are often named in the plural.
        "" => module
            .rsplit("::")
            .map(without_details)
            .find(|part| !part.is_empty())
            .is_some_and(|module| is_noun(module) || module.strip_suffix('s').is_some_and(is_noun)),
        name => is_noun(name),
    };
    is_user && !OF_EVERY_REQUEST.iter().any(|package| path.starts_with(package))
}

/// The path of the type within any wrappers, without its own arguments.
fn unwrapped(mut type_name: &str) -> &str {
    loop {
        let (path, arguments) = type_name.split_once('<').unwrap_or((type_name, ""));
        let path = path.split([',', '>', ' ']).find(|part| !matches!(*part, "" | "dyn")).unwrap_or_default();
        if !WRAPPERS.contains(&path.rsplit("::").next().unwrap_or_default()) {
            return path;
        }
        type_name = arguments;
    }
}

fn without_details(mut name: &str) -> &str {
    while let Some(rest) = without_last_word(name, DETAILS) {
        name = rest;
    }
    name
}

/// What comes before the last word of a name, if that is one of these. Letter case only tells where a word starts, so
/// `JWT` is `Jwt`, and `Theme` does not end in `Me`.
fn without_last_word<'a>(name: &'a str, words: &[&str]) -> Option<&'a str> {
    words.iter().find_map(|word| {
        let (rest, last) = name.split_at_checked(name.len().checked_sub(word.len())?)?;
        let starts_word = rest.is_empty() || rest.ends_with('_') || last.starts_with(char::is_uppercase);
        (starts_word && last.eq_ignore_ascii_case(word)).then(|| rest.trim_end_matches('_'))
    })
}
