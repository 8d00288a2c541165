//! Compiles the Rust blocks of the README and of the manual as doctests.

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/strategies.md")]
mod strategies {}

#[doc = include_str!("../docs/outbound-calls.md")]
mod outbound_calls {}

#[doc = include_str!("../docs/keys-and-checks.md")]
mod keys_and_checks {}

#[cfg(feature = "kafka")]
#[doc = include_str!("../docs/consumers.md")]
mod consumers {}

#[doc = include_str!("../docs/outbox.md")]
mod outbox {}

#[doc = include_str!("../docs/testing.md")]
mod testing {}

#[doc = include_str!("../docs/batches.md")]
mod batches {}

#[doc = include_str!("../docs/staging.md")]
mod staging {}

#[doc = include_str!("../docs/replay.md")]
mod replay {}

#[doc = include_str!("../docs/http.md")]
mod http {}

#[doc = include_str!("../docs/deploys.md")]
mod deploys {}

#[doc = include_str!("../docs/migrating.md")]
mod migrating {}

#[doc = include_str!("../docs/retention.md")]
mod retention {}

#[doc = include_str!("../docs/guarantees.md")]
mod guarantees {}

#[cfg(feature = "stacks")]
#[doc = include_str!("../docs/recipes.md")]
mod recipes {}
