//! Inserts that wait for the flush, where those of a whole group go out as a few statements.

mod counts;
mod padding;
mod plan;
mod rows;
mod statement;
mod values;

pub use self::counts::Counts;
pub use self::rows::stage;
pub use self::statement::{Piece, Statement};
pub use self::values::owned;
