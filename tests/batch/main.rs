//! A batch gives the outcomes and the state of the same calls made one by one.

mod closures;
mod equivalence;
mod interference;
mod limits;
mod neighbours;
mod script;
mod settings;
