//! Opening a store: its schema and its handlers. The handle, and its state for each handler.

mod copies;
mod group_size;
mod handle;
mod learned;
mod observer;
mod open;
mod registry;
mod schema;
mod set_up;
mod state;

pub(crate) use self::copies::Place;
pub(crate) use self::group_size::GroupSize;
pub use self::handle::Store;
pub(crate) use self::learned::Objects;
pub(crate) use self::observer::Observer;
pub use self::open::StoreOptions;
pub(crate) use self::set_up::SetUp;
pub(crate) use self::state::Message;
