//! Holds a sample of the origin against an entry, and acts on the verdict.

use std::sync::Arc;

use crate::engine::checks::{Case, Sample, Stored};
use crate::engine::node::Node;
use crate::engine::source::Context;
use crate::model::entry::{Entry, Metadata};
use crate::model::fingerprint::Fingerprint;
use crate::model::ids::Mark;
use crate::model::time::Timestamp;
use crate::purge::mirror::{Snapshot, Validity};
use crate::purge::targets::key_target;
use crate::stats::checks::Verdict;

/// What is being checked.
pub(super) struct Subject<'a, C> {
    /// That of the real layer, in shadow mode too.
    pub(super) context: Context<'a>,
    pub(super) path: &'a str,
    pub(super) case: &'a Case,
    pub(super) entry: &'a Entry<C>,
    /// The entry's answer, unless it was made from the sample.
    pub(super) answer: Option<Fingerprint>,
}

impl<C> Subject<'_, C> {
    /// `before` is what the mirror knew when the sample's call began.
    pub(super) async fn judge(&self, sample: Sample, before: Snapshot) -> Option<Verdict> {
        let Context { node, counters, .. } = self.context;
        let stored = Stored { meta: &self.entry.meta, answer: self.answer.filter(|_| self.is_in_use()) };
        let verdict = self.case.weigh(sample, before, &stored, &node.log.mirror)?;
        match verdict {
            Verdict::Stale => self.replace_stale().await?,
            Verdict::Personal => self.stop_sharing().await?,
            _ => node.figures.verdicts.record(&counters.name, self.path, verdict, None),
        }
        counters.count_verdict(verdict);
        Some(verdict)
    }

    pub(super) fn is_in_use(&self) -> bool {
        let node = self.context.node;
        node.log.mirror.judge(self.entry, node.clock.now()) == Validity::Current
    }

    /// `None` if a purge explains the change after all, or it has been reported.
    async fn replace_stale(&self) -> Option<()> {
        let Context { node, counters, policy, .. } = self.context;
        let meta = &self.entry.meta;
        // The purge may be on its way to this node.
        node.log.confirm().await.ok()?;
        if !self.is_in_use() || was_held(node, meta) || !self.case.report(meta.id) {
            return None;
        }
        let age = node.clock.now().since(meta.life.received_at);
        node.figures.verdicts.record(&counters.name, self.path, Verdict::Stale, Some(age));
        if let Some(count) = counters.stale_warnings.admit() {
            tracing::warn!(
                route = &*counters.name,
                path = self.path,
                age_seconds = age.as_secs(),
                count,
                "the origin's answer has changed, and nothing purged the entry"
            );
        }
        if !policy.shadow {
            // An entry that a node without checks has filled lacks a target of its own.
            let own = key_target(&meta.key);
            let target = if meta.scope.targets.contains(&own) { own } else { meta.scope.written };
            // Under logical expiry nobody is to wait, and a warmed entry must stay listed.
            let _ = node.purge(&[Mark { target, soft: policy.lifetimes.strategy.is_logical() }]).await;
            self.case.overlook_purges(node.log.mirror.snapshot());
        }
        Some(())
    }

    /// `None` if another check has done it.
    async fn stop_sharing(&self) -> Option<()> {
        let Context { node, counters, .. } = self.context;
        let headers = self.case.close();
        if node.personal.has(|| self.path) {
            return None;
        }
        let is_listed = node.personal.add(&counters.name, self.path, &headers, node.clock.now());
        let outcome = if is_listed {
            "no node shares it from now on"
        } else {
            "it is purged, but too many paths are listed as personal to stop sharing it"
        };
        tracing::warn!(
            route = &*counters.name,
            path = self.path,
            headers = headers.join(", "),
            "callers get different answers for a path that the rules share; {outcome}"
        );
        // After a failure, both go out when the store is back.
        let _ = node.personal.exchange(&*node.store, &node.log).await;
        let _ = node.purge(&[Mark { target: self.entry.meta.scope.written, soft: false }]).await;
        Some(())
    }
}

/// An entry that was fetched while a purge held is expected to go out of date, and its life ends with the hold.
fn was_held(node: &Arc<Node>, meta: &Metadata) -> bool {
    let endless = Timestamp(u64::MAX);
    let mut copy = meta.clone();
    copy.life.fresh_until = endless;
    node.log.mirror.apply_holds(&mut copy);
    copy.life.fresh_until != endless
}
