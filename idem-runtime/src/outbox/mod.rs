//! Messages that commit with a handler's effects, and are sent afterwards.
//!
//! [`Tx::publish`](crate::Tx::publish) and [`Store::publish`](crate::Store::publish) put them in, and
//! `idem_consumer::Relay` sends them on. [`Store::outbox`](crate::Store::outbox) is how a tool of your
//! own looks at what waits.

mod bell;
mod cursor;
mod handle;
mod lease;
mod outgoing;
mod publish;
#[cfg(feature = "opentelemetry")]
mod trace;

pub use self::handle::{Destination, Outbox};
pub use self::lease::{Lease, Page};
pub use self::outgoing::{ID_HEADER, KEY_HEADER, Outgoing};
pub use crate::tables::outbox::Published;
pub use crate::tables::outbox::holds::Held;
pub use crate::tables::outbox::leases::Holder;
