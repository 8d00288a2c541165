//! What keeps a store safe and visible over the years: late redeliveries, rebuilds and telemetry.
//! The `idem` command has its own tests, which also kill a real process after a charge.

mod shop;

mod late;
mod late_nested;
mod late_unseen;
mod rebuild;
mod reconcile;
mod records;
mod telemetry;
