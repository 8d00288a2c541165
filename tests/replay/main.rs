//! Handlers with `replay`, and the endpoints that `idem-axum` makes of them.

mod harness;

mod calls;
mod groups;
mod http;
mod kit;
mod ownership;
mod signatures;
mod storms;
mod upkeep;
