//! `idem_dead_letters`: one row for each message that a consumer parked or postponed.
//!
//! A postponed message shares the table so that a program of format 1, after a rollback, still
//! finds it. That program runs it once, as if it were marked.

mod filter;
mod letter;
mod parked;
mod parts;
mod retries;
mod row;

pub use self::filter::Filter;
pub use self::letter::{Count, DeadLetter, Letter, Postponed, Summary};
pub use self::parked::DeadLetters;
pub use self::retries::{Change, Due, Retries};
