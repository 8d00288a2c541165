//! A staged row has the effect that its statement would have had in place.

mod equivalence;
mod limits;
mod rules;
mod tables;
