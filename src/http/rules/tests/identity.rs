use super::headers;
use crate::http::rules::credentials::{Credential, Credentials};
use crate::http::rules::identity::{header_names_user, type_names_user};
use crate::http::rules::request::traits;

#[test]
fn a_header_is_a_credential_if_its_name_speaks_of_a_user_or_a_secret() {
    let telling = "remote-user remote_user x-webauth-user x-auth-request-email cf-access-jwt-assertion x-amzn-oidc-identity \
        x-vault-token x-user-id x-userid x-ms-client-principal x-goog-authenticated-user-id ssl-client-cert x-ssl-client-dn \
        ocp-apim-subscription-key x-session x-client-secret remote-groups x-consumer-username x-consumer-id";
    for name in telling.split(' ') {
        assert!(header_names_user(name.as_bytes()), "{name}");
    }
    let silent = "user-agent x-amz-user-agent sec-fetch-user x-forwarded-user accept x-currency x-keyboard x-subdomain cookie \
        postman-token x-appengine-user-ip";
    for name in silent.split(' ') {
        assert!(!header_names_user(name.as_bytes()), "{name}");
    }
}

#[test]
fn a_type_is_a_credential_if_it_is_named_like_a_user() {
    for name in [
        "shop::auth::CurrentUser",
        "shop::Claims",
        "shop::UserId",
        "shop::AuthContext",
        "alloc::sync::Arc<shop::User>",
        "core::option::Option<alloc::sync::Arc<shop::Principal>>",
        "alloc::sync::Arc<dyn shop::Identity + core::marker::Send>",
        "jsonwebtoken::decoding::TokenData<shop::Anything>",
        "shop::entity::user::Model",
        "entity::users::Model",
        "shop::auth::context::Context",
        "shop::UserInfoDto",
        "shop::JWTPayload",
        "shop::UserID",
        "shop::UserUUID",
        "shop::Me",
        "axum_keycloak_auth::KeycloakAuthStatus<alloc::string::String>",
        "axum_extra::extract::cached::CachedEntry<shop::User>",
        "alloc::sync::Arc<tokio::sync::rwlock::RwLock<shop::Session>>",
    ] {
        assert!(type_names_user(name), "{name}");
    }
    for name in [
        "sqlx_core::pool::Pool<sqlx_postgres::database::Postgres>",
        "alloc::sync::Arc<shop::user::UserRepository>",
        "shop::auth::AuthConfig",
        "shop::Store<shop::User>",
        "tower_http::request_id::RequestId",
        "axum::extract::connect_info::ConnectInfo<core::net::socket_addr::SocketAddr>",
        "tower_sessions_core::session::Session",
        "tokio_util::sync::cancellation_token::CancellationToken",
        "shop::entity::site::Model",
        "shop::user::Service",
        "shop::Users",
        "shop::Theme",
        "shop::Fluid",
        "shop::Context",
        "opentelemetry::context::Context",
        "axum::extract::matched_path::MatchedPath",
        "tonic::transport::server::conn::TcpConnectInfo",
        "tower_cookies::Cookies",
        "shop::Größe",
        "(usize, shop::Ask)",
        "",
    ] {
        assert!(!type_names_user(name), "{name}");
    }
}

#[test]
fn analytics_cookies_are_no_credentials_and_hide_none() {
    let credential = |line| traits(&headers(&format!("cookie: {line}")), &Credentials::default()).credential;
    for line in
        ["_ga=GA1.1.7", "_ga_A1=GS2.1.s7$o1; _gid=1; _fbp=fb.1", "__utmz=1.utmcsr=(direct)|utmccn=(direct)"]
    {
        assert_eq!(credential(line), Credential::None, "{line}");
    }
    for line in ["_ga=1; id=7", "_ga=1, id=7", "_ga=1 id=7", "_ga=1\ncookie: id=7", "_gate=1", "_ga"] {
        assert_eq!(credential(line), Credential::AnyCookie, "{line}");
    }
}

#[test]
fn a_session_that_starts_like_an_analytics_cookie_is_a_credential() {
    for name in ["_hjemmeside_session", "_pk_session", "_ga_key", "_ym_web_user_remember_me"] {
        let traits = traits(&headers(&format!("cookie: {name}=7")), &Credentials::default());
        assert_eq!(traits.credential, Credential::AnyCookie, "{name}");
    }
}
