//! The `Idempotency-Key` protocol, on the types of the `http` crate. It knows no framework.

mod exchange;
mod fingerprint;
mod json;
mod key;
mod problem;
mod response;
mod transient;

pub(crate) use self::exchange::Exchange;
pub(crate) use self::key::read_key;
pub use self::key::{Keyed, RequestKey};
pub use self::problem::Problem;
pub(crate) use self::problem::describe;
pub use self::response::StoredResponse;
