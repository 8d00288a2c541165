//! One suite for every database: the faults that deduplication code has had, each cut down to a
//! scenario with its right outcome.

mod child;
mod harness;

mod atomicity;
mod connections;
mod contention;
mod deploys;
mod durability;
mod fake_stripe;
mod identity;
mod interruptions;
mod middleware;
mod named_schemas;
mod nesting;
#[cfg(feature = "stacks")]
mod orm;
mod outbound;
mod pool;
mod schema;
mod set_up;
mod silence;
mod transactions;
mod versions;
