//! The one protocol of a call: record, begin, guard, body, flush, prove, commit.
//!
//! `protocol` has the steps. Lone, grouped and nested calls differ only in their `host`.

mod ambient;
mod attempt;
mod body;
mod executor;
mod flush;
mod group;
mod guard;
mod host;
mod late;
mod lexer;
mod objects;
mod outcome;
mod own_savepoints;
mod protocol;
mod recall;
mod record;
mod run_on;
mod savepoint;
mod set_up;
mod slot;
mod statement;
mod telemetry;
mod twins;
mod tx;
mod verdict;
mod withdraw;

pub use self::ambient::Ambient;
pub(crate) use self::attempt::Use;
pub(crate) use self::body::Surroundings;
pub(crate) use self::flush::{Buffer, Work};
pub(crate) use self::group::{Answer, Begun, Fate, Group, Handback, Loan, Request};
pub(crate) use self::host::BodyEnd;
pub use self::outcome::Outcome;
pub use self::protocol::Repeat;
pub(crate) use self::protocol::{Next, Run, enter};
pub use self::run_on::RunOn;
pub use self::slot::Slot;
pub(crate) use self::slot::{Calls, Position};
pub use self::tx::Tx;
pub(crate) use self::verdict::Verdict;
