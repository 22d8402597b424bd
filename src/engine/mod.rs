//! A request's way through the cache. ARCHITECTURE.md draws it.
//!
//! [`arrive`] is synchronous and answers most requests. [`serve()`] is the slow path.

mod answer;
mod arrival;
mod back_off;
mod background;
mod fetch;
mod fill;
mod flight;
mod hit_for_pass;
mod lead;
mod leader;
mod lease;
mod limits;
mod lookup;
mod nesting;
mod node;
mod origin;
mod pass;
mod progress;
mod serve;
mod settle;
mod twin;
mod visit;
mod wait;
mod warmed;
mod write;

pub(crate) use self::arrival::{Arrival, arrive};
pub(crate) use self::limits::Limits;
pub(crate) use self::nesting::Nesting;
pub(crate) use self::node::{Node, Route};
pub(crate) use self::origin::{Answer, origin};
pub(crate) use self::pass::bypass;
pub(crate) use self::serve::serve;
pub(crate) use self::visit::Warming;
pub(crate) use self::write::Write;
#[cfg(feature = "tonic")]
pub(crate) use self::{answer::refuse, arrival::arrive_by_grpc};
