//! The service after its refund handler moved.

#[macro_use]
mod service;

service! {
    refund(RefundRequested): [key = "id", strategy = "dedup_table"];
    // The suite has a `dedup_table` handler of this name.
    unguarded(Event): [key = "id", strategy = "natural", name = "conformance.dedup"];
}
