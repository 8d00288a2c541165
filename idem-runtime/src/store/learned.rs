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
pub(crate) struct Kept<T> {
    known: Mutex<Option<(Instant, T)>>,
    learner: tokio::sync::Mutex<()>,
}

impl<T: Clone> Kept<T> {
    /// While one caller learns it anew, the others go on with what was known.
    pub(crate) async fn get(
        &self,
        life: Duration,
        learn: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let known = self.known.lock().clone();
        let _learning = match known {
            Some((since, known)) if since.elapsed() < life => return Ok(known),
            Some((_, known)) => match self.learner.try_lock() {
                Ok(learning) => Some(learning),
                Err(_) => return Ok(known),
            },
            None => None,
        };
        let learned = learn.await?;
        *self.known.lock() = Some((Instant::now(), learned.clone()));
        Ok(learned)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn what_is_too_old_is_learned_again_after_a_cancelled_try() {
        let (kept, life) = (Kept::default(), Duration::from_secs(1));
        *kept.known.lock() = Instant::now().checked_sub(life).map(|since| (since, "old"));
        assert!(kept.get(life, pending()).now_or_never().is_none());
        let learned = kept.get(life, ready(Ok("new"))).now_or_never();
        assert_eq!(learned.unwrap().unwrap(), "new");
    }
}
