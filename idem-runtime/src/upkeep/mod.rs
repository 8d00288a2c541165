//! Looking after a store: retention, dead letters, and what an operator does.

pub mod admin;
pub mod dead_letters;
mod replies;
pub(crate) mod retention;
