//! Handlers with `replay`.

mod harness;

mod calls;
mod groups;
mod kit;
mod ownership;
mod signatures;
mod upkeep;
