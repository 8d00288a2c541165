//! Runs the real `idem` binary against each database.

mod handlers;
mod harness;

mod bulk;
mod claims;
mod dead;
mod files;
mod late;
mod migrating;
mod outbox;
mod replies;
mod retention;
mod setup;
mod status;
