//! A client of a running gateway's admin port.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::BoxError;

use crate::text::causes;

/// Above the largest sitemap.
const MAX_ANSWER: usize = 64 << 20;

pub struct AdminPort<'a> {
    pub address: SocketAddr,
    token: Option<&'a str>,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl<'a> AdminPort<'a> {
    pub fn new(address: SocketAddr, token: Option<&'a str>) -> Self {
        Self { address, token, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        order: &impl Serialize,
        limit: Duration,
    ) -> Result<T, String> {
        self.call(Method::POST, route, serde_json::to_vec(order).map_err(|error| error.to_string())?, limit)
            .await
    }

    /// For the routes that take `?url=`.
    pub async fn ask_about<T: DeserializeOwned>(
        &self,
        route: &str,
        url: &str,
        limit: Duration,
    ) -> Result<T, String> {
        self.call(
            Method::GET,
            &format!("{route}?url={}", utf8_percent_encode(url, NON_ALPHANUMERIC)),
            Vec::new(),
            limit,
        )
        .await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        order: Vec<u8>,
        limit: Duration,
    ) -> Result<T, String> {
        let address = self.address;
        let (status, body) = tokio::time::timeout(limit, self.exchange(method, route, order))
            .await
            .map_err(|_| format!("{address} did not answer in time"))?
            .map_err(|error| format!("cannot reach the admin port at {address}: {}", causes(&*error)))?;
        let stranger = || format!("{address} answered {status}, but not as a gateway's admin port does");
        let answer: Value = serde_json::from_slice(&body).map_err(|_| stranger())?;
        match answer.get("error").and_then(Value::as_str) {
            Some(cause) => Err(format!("{address} answered {status}: {cause}")),
            None if status.is_success() => serde_json::from_value(answer).map_err(|_| stranger()),
            None => Err(stranger()),
        }
    }

    async fn exchange(
        &self,
        method: Method,
        route: &str,
        order: Vec<u8>,
    ) -> Result<(http::StatusCode, Bytes), BoxError> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("http://{}{route}", self.address))
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let response = self.client.request(request.body(order.into())?).await?;
        let (head, body) = response.into_parts();
        Ok((head.status, Limited::new(body, MAX_ANSWER).collect().await?.to_bytes()))
    }
}
