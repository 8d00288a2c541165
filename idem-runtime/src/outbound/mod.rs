//! Keys for calls that do not roll back with the transaction.

mod key;
#[cfg(feature = "reqwest")]
pub mod middleware;
mod reconcile;
mod step;

pub use self::key::OutboundKey;
pub use self::reconcile::Reconciled;
pub use self::step::Step;
