//! Facts about the database and the pool that take a query to learn, and are kept for a while.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;

#[derive(Default)]
pub(crate) struct Learned {
    pub(crate) objects: Kept<Arc<Objects>>,
    /// Whether the pool's `before_acquire` hook sends statements.
    pub(crate) has_hook: Kept<bool>,
}

/// Names of the application's routines, views and tables, in lower case.
#[derive(Default)]
pub(crate) struct Objects {
    /// Those that leave something in a transaction which the next body of a group would meet.
    pub(crate) unshareable: HashSet<String>,
    /// Those that can commit, where no fence would stop them.
    pub(crate) committing: HashSet<String>,
}

#[derive(Default)]
pub(crate) struct Kept<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> Kept<T> {
    /// While one caller learns it anew, the others go on with what was known.
    pub(crate) async fn get(
        &self,
        life: Duration,
        learn: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if let Some((since, known)) = &mut *self.0.lock() {
            if since.elapsed() < life {
                return Ok(known.clone());
            }
            *since = Instant::now();
        }
        let learned = learn.await?;
        *self.0.lock() = Some((Instant::now(), learned.clone()));
        Ok(learned)
    }
}
