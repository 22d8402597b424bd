//! Names that speak of a user or a secret: those of headers, and those of the types of request extensions.

use http::Method;

use super::roles::{self, Role};

/// These count anywhere in a header's name, as in `X-WebAuth-User`.
#[rustfmt::skip]
const STEMS: [&str; 24] = [
    "user", "auth", "token", "session", "jwt", "identity", "principal", "email", "cert", "secret", "passw", "credential",
    "login", "oidc", "saml", "bearer", "assertion", "claim", "signature", "hmac", "apikey", "accesskey", "account", "impersonat",
];

/// These are too short for that, so they count only as whole words.
#[rustfmt::skip]
const WORDS: [&str; 18] = [
    "key", "uid", "sid", "sub", "subject", "sso", "mail", "upn", "eppn", "dn", "role", "roles", "group", "groups",
    "ticket", "otp", "customer", "member",
];

/// The last word of a type's name says what it is: `CurrentUser` is a user, and `UserStore` is a store.
#[rustfmt::skip]
const NOUNS: [&str; 29] = [
    "User", "Username", "Claims", "Principal", "Identity", "Session", "Account", "Token", "Jwt", "JWT", "Bearer",
    "Credential", "Credentials", "Auth", "Authentication", "Authenticated", "Authorization", "Authorized", "Login",
    "Viewer", "Caller", "Member", "Customer", "Admin", "Subject", "Role", "Roles", "Permissions", "ApiKey",
];

/// These leave that to the word before them, as in `UserId`.
const DETAILS: [&str; 12] = [
    "Id",
    "ID",
    "Uuid",
    "Name",
    "Email",
    "Info",
    "Data",
    "Details",
    "Profile",
    "Context",
    "Ctx",
    "Extension",
];

const WRAPPERS: [&str; 6] = ["Arc", "Box", "Option", "Result", "Extension", "Cow"];

/// Types that every request gets, a guest's too. The sessions among them go by a cookie, which is a credential.
const OF_EVERY_REQUEST: [&str; 5] = ["tower_sessions", "axum_login", "axum_session", "tokio_util", "scylla"];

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
pub(crate) fn type_names_user(mut type_name: &str) -> bool {
    loop {
        let (path, arguments) = type_name.split_once('<').unwrap_or((type_name, ""));
        let path = path.split([',', '>', ' ']).find(|part| !matches!(*part, "" | "dyn")).unwrap_or_default();
        let name = path.rsplit("::").next().unwrap_or_default();
        if WRAPPERS.contains(&name) {
            type_name = arguments;
            continue;
        }
        let name = DETAILS.iter().find_map(|detail| name.strip_suffix(detail)).unwrap_or(name);
        return NOUNS.iter().any(|noun| name.ends_with(noun))
            && !OF_EVERY_REQUEST.iter().any(|package| path.starts_with(package));
    }
}
