//! Messages that may have called out and are not behind a claim.

use uuid::Uuid;

use crate::identity::Version;
use crate::tables::attempts::{self, Attempt};
use crate::{Backend, Error, ErrorKind, Result, Store};

impl<DB: Backend> Store<DB> {
    /// The oldest `limit` messages, of any scope, that may have called out and never committed.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn unresolved_attempts(&self, limit: u32) -> Result<Vec<Attempt>> {
        attempts::unresolved(&self.db, limit).await
    }

    /// The attempts of one message: at `version`, or one for each version that has any.
    ///
    /// # Errors
    ///
    /// If `version` is not integers with commas between, or the database fails.
    pub async fn attempts_of(
        &self,
        message_id: Uuid,
        version: Option<&str>,
    ) -> Result<Vec<Attempt>> {
        attempts::of_message(
            &self.db,
            message_id,
            version.map(parse_version).transpose()?,
        )
        .await
    }

    /// Lets a late message take its outbound keys again, so that **its next delivery repeats its
    /// calls**. Reconcile with the provider first. False if it was already released.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn release(&self, attempt: &Attempt) -> Result<bool> {
        let version = attempt.version.as_deref().map(parse_version).transpose()?;
        attempts::release(&self.db, attempt, &version.unwrap_or_default()).await
    }
}

pub(super) fn parse_version(text: &str) -> Result<Version> {
    Version::parse(text).ok_or_else(|| {
        let message =
            format!("{text:?} is not a version; give an integer, hex after 0x, a time such as 2027-01-31T09:30:00Z, or several as in 7,120,0");
        Error::new(ErrorKind::InvalidKey, message)
    })
}
