//! A call in a transaction of its own.

use std::sync::Arc;

use crate::call::Identity;
use crate::outbound::OpenAttempt;
use crate::{Ambient, Backend, Error, ErrorKind, Outcome, Store, Tx, guard};

pub(super) struct Alone<DB: Backend> {
    pub(super) tx: Tx<DB>,
    attempt: OpenAttempt,
}

impl<DB: Backend> Alone<DB> {
    pub(super) async fn enter(
        store: &Store<DB>,
        message: Arc<Identity>,
    ) -> Result<Outcome<Self>, Error> {
        let attempt = OpenAttempt::alone(store, &message).await?;
        let begun = guard::begin(store, &[&message], store.guard_wait).await;
        let (mut lease, mut verdicts) = begun.map_err(|error| explain_wait(error, &message))?;
        let skipped = match verdicts.remove(0) {
            Ok(Outcome::Applied(())) => {
                let ambient = Ambient::outermost(message, store.pool_id(), &attempt);
                return Ok(Outcome::Applied(Self {
                    tx: Tx::new(lease, store.clone(), ambient),
                    attempt,
                }));
            }
            Ok(Outcome::Duplicate) => Ok(Outcome::Duplicate),
            Ok(Outcome::Stale) => Ok(Outcome::Stale),
            Err(conflict) => Err(conflict),
        };
        // The verdict stands even if the connection is lost now.
        let _ = lease.rollback().await;
        drop(lease);
        if skipped.is_ok() {
            attempt.resolve().await;
        }
        skipped
    }

    pub(super) fn fail(mut self) {
        self.tx.lease.ends_between_statements();
    }

    pub(super) async fn commit(mut self) -> Result<(), Error> {
        self.tx.check_intact(1).await?;
        #[cfg(feature = "testing")]
        if let Some(probe) = &self.tx.store.probe {
            probe.before_commit(self.tx.ambient.handler()).await?;
        }
        self.tx.lease.commit().await?;
        drop(self.tx);
        self.attempt.resolve().await;
        Ok(())
    }
}

fn explain_wait(error: Error, message: &Identity) -> Error {
    if error.kind() != ErrorKind::Busy {
        return error;
    }
    let name = message.handler.name;
    let message = format!(
        "`{name}` gave up waiting for another transaction that holds {message}; deliver it again later"
    );
    error.explained(ErrorKind::Busy, message)
}
