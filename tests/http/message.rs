//! Requests and responses in few words, for tables. Headers are lines of `name: value`.

use bytes::Bytes;
use http::request::Builder;
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use tower_stampede::Reason;

use crate::support::{Answer, Call, Reply};

pub fn headers(lines: &str) -> HeaderMap {
    let field = |line: &str| {
        let (name, value) = line.split_once(": ").unwrap();
        (HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    lines.lines().map(field).collect()
}

/// `line` is a method and a target, such as `GET /a`.
pub fn request(line: &str, lines: &str) -> Builder {
    let (method, target) = line.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(target);
    *request.headers_mut().unwrap() = headers(lines);
    request
}

pub fn reply(status: u16, lines: &str, body: impl AsRef<[u8]>) -> Reply {
    Reply::ok(Bytes::copy_from_slice(body.as_ref())).status(status).with_lines(lines)
}

pub fn texts(answers: &[Answer]) -> Vec<&str> {
    answers.iter().map(Answer::page).collect()
}

impl Reply {
    pub fn with_lines(self, lines: &str) -> Self {
        self.edit(|response| *response.headers_mut() = headers(lines))
    }
}

impl Call {
    /// A 200 with the body `v1`, `v2` and so on.
    pub fn versioned(&self, lines: &str) -> Reply {
        Reply::version(self).with_lines(lines)
    }
}

impl Answer {
    /// The body, which must be whole.
    pub fn page(&self) -> &str {
        assert!(self.error.is_none(), "{self:?}");
        str::from_utf8(&self.body).unwrap()
    }

    pub fn gist(&self) -> (u16, &str) {
        (self.status.as_u16(), self.page())
    }

    pub fn why(&self) -> Option<Reason> {
        self.cache.unwrap().reason()
    }
}
