//! One read, and the check of its answer.

use std::iter::successors;
use std::ops::Range;
use std::time::Duration;

use http::StatusCode;
use http::header::{CONTENT_RANGE, COOKIE, RANGE};
use http::response::Parts;
use http_body_util::Full;
use tower::BoxError;

use crate::gateway::{Download, Gateway};
use crate::item::{Item, Kind, Visitor};
use crate::ledger::{CUT_BODY, CUT_OFF, Ledger, PURGED_BODY, WRONG_BODY};
use crate::origin::{FETCHED, VERSION};

pub struct Read<'a> {
    node: &'a Gateway,
    ledger: &'a Ledger,
    item: Item,
    visitor: Visitor,
    range: Option<Range<usize>>,
    sent: Duration,
}

impl<'a> Read<'a> {
    pub fn at_random(node: &'a Gateway, ledger: &'a Ledger, item: Item) -> Self {
        let language = ["en", "de"][fastrand::usize(..2)].into();
        let cookie = (fastrand::u8(..5) == 0).then(|| format!("session=user-{}", fastrand::u8(..20)));
        let ranges_in_four = match item.kind() {
            Kind::Small => 0,
            Kind::Large | Kind::Slow => 1,
            Kind::File => 3,
        };
        let range = (fastrand::u8(..4) < ranges_in_four).then(|| {
            let start = fastrand::usize(..item.length());
            start..item.length().min(start + fastrand::usize(1..800_000))
        });
        let visitor = Visitor { language, cookie: cookie.unwrap_or_default() };
        Self { node, ledger, item, visitor, range, sent: ledger.now() }
    }

    pub async fn run(self) -> Result<(), BoxError> {
        let mut request =
            self.node.request("GET", self.item).header("accept-language", &self.visitor.language);
        if !self.visitor.cookie.is_empty() {
            request = request.header(COOKIE, &self.visitor.cookie);
        }
        if let Some(Range { start, end }) = self.range {
            request = request.header(RANGE, format!("bytes={start}-{}", end - 1));
        }
        let Download { head, body, cut } = self.node.download(request.body(Full::default())?).await?;
        if let Some(head) = &head {
            self.check_bytes(head, &body, cut.is_some())?;
            self.check_purges(head)?;
        }
        match (cut, self.item.kind()) {
            (Some(error), kind) if kind == Kind::Small || self.node.was_killed() => return Err(error),
            (Some(error), _) => {
                self.check_cut(head.as_ref(), &format!("{head:?} and {} bytes: {error:?}", body.len()))?
            }
            (None, Kind::Small) => _ = self.ledger.count("whole reads: small"),
            (None, Kind::Large) => _ = self.ledger.count("whole reads: large"),
            (None, Kind::Slow) => _ = self.ledger.count("whole reads: slow"),
            (None, Kind::File) => _ = self.ledger.count("whole reads: sliced"),
        }
        Ok(())
    }

    /// What came of a cut body must be right too.
    fn check_bytes(&self, head: &Parts, body: &[u8], is_cut: bool) -> Result<(), BoxError> {
        let states =
            |bytes| head.headers.get(CONTENT_RANGE).is_some_and(|it| *it == self.item.content_range(bytes));
        let bytes = match (head.status, &self.range) {
            (StatusCode::OK, _) => 0..self.item.length(),
            (StatusCode::PARTIAL_CONTENT, Some(bytes)) if states(bytes) => {
                self.ledger.count("reads answered 206");
                bytes.clone()
            }
            _ => return Err(format!("{:?} was answered {head:?}", self.range).into()),
        };
        let body_of = |version| self.item.body(&self.visitor, version, bytes.clone());
        let is_right = |expected: &[u8]| if is_cut { expected.starts_with(body) } else { expected == body };
        let version = moment(head, VERSION)?;
        let expected = body_of(version);
        // With no validator, the whole body may come from a later fetch than the head.
        let mut later = successors(Some(version), |it| self.ledger.change_after(self.item, *it)).skip(1);
        let may_be_later = self.item.kind() != Kind::File;
        if !(is_right(&expected) || (may_be_later && later.any(|version| is_right(&body_of(version))))) {
            let right = expected.iter().zip(body).take_while(|(expected, got)| expected == got).count();
            let next = String::from_utf8_lossy(&body[right..body.len().min(right + 80)]);
            let got = format!("{} bytes of {}, and from {right} on {next:?}", body.len(), expected.len());
            self.ledger.complain(WRONG_BODY, &format!("{} got {head:?} with {got}", self.describe()));
        }
        Ok(())
    }

    fn check_purges(&self, head: &Parts) -> Result<(), BoxError> {
        // A new head does not excuse the bytes of a version that had gone before the purge.
        let replaced = self.ledger.change_after(self.item, moment(head, VERSION)?);
        let fetched = moment(head, FETCHED)?.min(replaced.unwrap_or(Duration::MAX));
        let forbidding =
            |subject: &String| self.ledger.forbidding(subject, self.node.pid, fetched, self.sent);
        if let Some(purge) = [self.item.path(), self.item.tag()].iter().find_map(forbidding) {
            self.ledger.complain(PURGED_BODY, &format!("{}, after {purge:?}, got {head:?}", self.describe()));
        }
        Ok(())
    }

    /// No fault excuses a cut. A body that took its head with it may be of any version that a node still trusted.
    fn check_cut(&self, head: Option<&Parts>, detail: &str) -> Result<(), BoxError> {
        let version = head.map_or(Ok(self.sent.saturating_sub(CUT_OFF)), |head| moment(head, VERSION))?;
        if self.ledger.change_after(self.item, version).is_some() {
            self.ledger.count("cut reads: the origin had replaced their version");
        } else {
            self.ledger.complain(CUT_BODY, &format!("{} got {detail}", self.describe()));
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let Self { node, item, visitor, range, sent, .. } = self;
        format!("{item:?} {visitor:?} {range:?}, asked of process {} at {sent:?}", node.pid)
    }
}

fn moment(head: &Parts, name: &str) -> Result<Duration, BoxError> {
    let micros = head.headers.get(name).ok_or_else(|| format!("no {name} in {head:?}"))?;
    Ok(Duration::from_micros(micros.to_str()?.parse()?))
}
