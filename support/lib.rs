//! Fixtures shared by the examples, tests and benchmarks.

// A fixture that cannot do its job fails the test that uses it.
#![allow(
    clippy::missing_panics_doc,
    clippy::missing_errors_doc,
    clippy::must_use_candidate
)]

pub mod database;
#[cfg(doctest)]
mod docs;
pub mod proxy;
pub mod sql;
pub mod stripe;
mod variants;
pub mod wait;
