//! `idem_crash_marks`: one row for each redelivered message that a process is about to run.
//!
//! The row goes when the run ends, however it ends. One that another process finds was left by a
//! process that ended first.

use std::fmt;
use std::time::Duration;

use crate::db::{Db, Sql, list};
use crate::{Backend, Result};

const DIGESTS_A_STATEMENT: usize = 1000;
/// A mark whose message has not come again by now never will.
const LONGEST_LIFE: Duration = Duration::from_hours(14 * 24);

/// The marks by which a consumer finds a message that ends its process. `idem-consumer` is their user.
pub struct CrashMarks<'a, DB: Backend> {
    pub(crate) db: &'a Db<DB>,
    /// Mixed into every digest, so that tenants who get the same message do not share its mark.
    pub(crate) scope: i64,
}

impl<DB: Backend> fmt::Debug for CrashMarks<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CrashMarks").finish_non_exhaustive()
    }
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails only if the database does"
)]
impl<DB: Backend> CrashMarks<'_, DB> {
    /// Marks the messages with these digests as held by `holder`. Returns those that another holder
    /// had marked, each with its count of [lone runs](Self::count_lone_run).
    pub async fn place(&self, holder: i64, digests: &[i64]) -> Result<Vec<(i64, u32)>> {
        let mut found = Vec::new();
        for digests in self.stored(digests).chunks(DIGESTS_A_STATEMENT) {
            let values = list(digests, |digest| {
                format!("({digest}, {holder}, 0, {})", DB::NOW_MS)
            });
            let statements = format!(
                "INSERT INTO idem_crash_marks (digest, holder, lone_runs, marked_at) VALUES {values} {}; \
                 SELECT digest, lone_runs FROM idem_crash_marks WHERE holder <> {holder} AND digest IN ({})",
                Sql::skip_existing::<DB>("digest"),
                list(digests, i64::to_string)
            );
            let reply = self.db.write(&[Sql::new(statements)]).await?;
            found.extend(reply.map(|row| {
                Ok((
                    row.get::<i64>(0)? ^ self.scope,
                    row.get::<i64>(1)?.try_into().unwrap_or(0),
                ))
            })?);
        }
        Ok(found)
    }

    /// Notes that a marked message is about to run with no other beside it.
    pub async fn count_lone_run(&self, digest: i64) -> Result<()> {
        let digest = digest ^ self.scope;
        let update = format!(
            "UPDATE idem_crash_marks SET lone_runs = lone_runs + 1 WHERE digest = {digest}"
        );
        self.db.write(&[Sql::new(update)]).await.map(drop)
    }

    /// Removes the marks of messages that ran to an end, or were given back.
    pub async fn clear(&self, digests: &[i64]) -> Result<()> {
        for digests in self.stored(digests).chunks(DIGESTS_A_STATEMENT) {
            let delete = format!(
                "DELETE FROM idem_crash_marks WHERE digest IN ({})",
                list(digests, i64::to_string)
            );
            self.db.write(&[Sql::new(delete)]).await?;
        }
        Ok(())
    }

    /// Removes the marks that are two weeks old.
    pub async fn expire(&self) -> Result<()> {
        let (now, life) = (DB::NOW_MS, LONGEST_LIFE.as_millis());
        let delete = format!("DELETE FROM idem_crash_marks WHERE marked_at < {now} - {life}");
        self.db.write(&[Sql::new(delete)]).await.map(drop)
    }

    /// In one order, so that two processes do not deadlock.
    fn stored(&self, digests: &[i64]) -> Vec<i64> {
        let mut stored: Vec<_> = digests.iter().map(|digest| digest ^ self.scope).collect();
        stored.sort_unstable();
        stored.dedup();
        stored
    }
}
