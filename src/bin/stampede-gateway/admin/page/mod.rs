//! The status page: one document, with its style and script inside.

use axum::response::{Html, IntoResponse};
use http::header::CONTENT_SECURITY_POLICY;

/// Each comes after those that it imports. They become one module, so their top-level names must differ, and an import
/// must fit on one line.
const MODULES: [&str; 13] = [
    include_str!("format.js"),
    include_str!("dom.js"),
    include_str!("api.js"),
    include_str!("health.js"),
    include_str!("trend.js"),
    include_str!("charts.js"),
    include_str!("checks.js"),
    include_str!("signals.js"),
    include_str!("tiles.js"),
    include_str!("tables.js"),
    include_str!("lookup.js"),
    include_str!("purge.js"),
    include_str!("status.js"),
];

pub async fn page() -> impl IntoResponse {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let code: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let style = format!("<style nonce=\"{nonce}\">{}</style>", include_str!("status.css"));
    let script = format!("<script type=\"module\" nonce=\"{nonce}\">{code}</script>");
    let document =
        include_str!("status.html").replace("<!-- style -->", &style).replace("<!-- script -->", &script);
    ([(CONTENT_SECURITY_POLICY, policy)], Html(document))
}
