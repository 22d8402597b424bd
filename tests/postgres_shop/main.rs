//! examples/postgres_shop, as three processes on PostgreSQL and Redis. scripts/test-postgres runs these.

mod crowds;
mod fleet;
mod outside_writes;
mod purchases;
#[path = "../support/redis.rs"]
mod redis;
