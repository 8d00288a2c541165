//! A way to watch the calls on a store, and to fail them.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::Message;
use crate::Result;

pub(crate) trait Observer: Send + Sync {
    /// An outermost handler was called.
    fn called(&self, message: &Arc<Message>);
    /// That handler, or one nested in it, took an outbound key.
    fn took_key(&self, message: &Arc<Message>, key: &str, origin: fmt::Arguments<'_>);
    /// One of them returned a value that a repeat would not get back, for this reason.
    fn cannot_replay(&self, handler: &'static str, why: String);
    /// One of them published a message. Equal ones come with the id of the first.
    fn published(&self, handler: &'static str, id: Uuid, destination: &str);
    /// Runs in the flush of that handler's transaction.
    fn flushing(self: Arc<Self>, handler: &'static str) -> BoxFuture<'static, Result<()>>;
}
