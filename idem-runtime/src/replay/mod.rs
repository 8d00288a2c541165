//! Storing what a handler returned, and giving it to the calls that repeat its message.

mod call;
mod codec;
mod reply;
mod rows;

pub use self::call::Replay;
pub use self::codec::Likeness;
pub use self::reply::Reply;
