//! The status page: one document, with its style and script inside.

use axum::response::{Html, IntoResponse};
use http::header::CONTENT_SECURITY_POLICY;

pub async fn page() -> impl IntoResponse {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    let style = format!("<style nonce=\"{nonce}\">{}</style>", include_str!("status.css"));
    let script = format!("<script type=\"module\" nonce=\"{nonce}\">{}</script>", include_str!("status.js"));
    let document =
        include_str!("status.html").replace("<!-- style -->", &style).replace("<!-- script -->", &script);
    ([(CONTENT_SECURITY_POLICY, policy)], Html(document))
}
