//! The test kit catches every broken handler here, and accuses no sound one.

mod effects;
mod examples;
mod harness;
mod keys;
mod outbound;
mod outbox;
mod set_up;

// The payments handler looks for these two at the root of its crate.
#[allow(dead_code)]
#[path = "../../examples/payments/events.rs"]
mod events;
#[path = "../../examples/payments/stripe.rs"]
mod stripe;
