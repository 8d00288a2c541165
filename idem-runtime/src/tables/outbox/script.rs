//! A relay's statements, gathered for one round trip.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::db::{Db, Kind, Purpose, Reply, Sql, list, retry};
use crate::{Backend, Error, ErrorKind, Result};

/// The outbox is empty one moment and huge the next, so its statistics say nothing.
const KEEP_TO_INDEXES: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
     SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL bytea_output = hex;";

/// An expression that has PostgreSQL's commit wait for the disk.
pub(super) const BE_DURABLE: &str = "CASE current_setting('synchronous_commit') \
     WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

/// What a row of a script's reply tells, in its first column. The second has a number.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Epoch,
    Drawn,
    Publisher,
    DueHold,
    FirstLifted,
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as u8).fmt(f)
    }
}

pub(crate) struct Answers(Vec<(i64, i64)>);

impl Answers {
    pub(crate) fn all(&self, tag: Tag) -> impl Iterator<Item = i64> {
        let tagged = self.0.iter().filter(move |(its, _)| *its == tag as i64);
        tagged.map(|&(_, number)| number)
    }
}

#[derive(Default)]
pub(crate) struct Script(Vec<String>);

impl Script {
    pub(super) fn push(&mut self, statement: impl Into<String>) {
        self.0.push(statement.into());
    }

    /// Commits what came before, without waiting for the client. SQLite has no other writer to free.
    pub(super) fn commit<DB: Backend>(&mut self) {
        match DB::KIND {
            Kind::MySql => self.push("COMMIT AND CHAIN NO RELEASE"),
            Kind::Postgres => self.push("COMMIT AND CHAIN"),
            Kind::Sqlite => {}
        }
    }

    pub(crate) async fn run<DB: Backend>(mut self, db: &Db<DB>) -> Result<Answers> {
        self.commit::<DB>();
        let sql = &planned::<DB>(&self.0.join(";"));
        let reply = retry(db.patience(), |wait| async move {
            let mut transaction = db.transaction(Purpose::Upkeep, None, wait).await?;
            let reply = transaction.run(sql.clone()).await?;
            transaction.commit().await.map(|()| reply)
        });
        let reply = reply.await.map_err(explain_missing)?;
        Ok(Answers(reply.map(|row| Ok((row.get(0)?, row.get(1)?)))?))
    }
}

/// Runs a query, and makes sure that no crash or failover can take back the rows that it saw.
pub(super) async fn read_durably<DB: Backend>(db: &Db<DB>, query: &str) -> Result<Reply<DB>> {
    let sql = &planned::<DB>(query);
    let read = |wait: Duration| async move {
        if DB::ONE_WRITER {
            return db.read(sql.clone()).await;
        }
        let mut transaction = db.transaction(Purpose::Upkeep, None, wait).await?;
        let reply = transaction.run(sql.clone()).await?;
        if !reply.rows.is_empty() {
            transaction.stand_by_verdict().await?;
        }
        Ok(reply)
    };
    retry(db.patience(), read).await
}

pub(super) fn explain_missing(error: Error) -> Error {
    if !error.is_missing_table() {
        return error;
    }
    let message = format!(
        "idem's tables for `outbox` are missing from this database ({error}); run `idem migrate`"
    );
    error.explained(ErrorKind::Schema, message)
}

pub(super) fn planned<DB: Backend>(statements: &str) -> Sql {
    match DB::KIND {
        Kind::Postgres => Sql::new(format!("{KEEP_TO_INDEXES} {statements}")),
        Kind::MySql | Kind::Sqlite => Sql::new(statements),
    }
}

/// Tests for one of `numbers`, of which there is at least one.
pub(super) fn among<DB: Backend>(column: &str, numbers: &[i64]) -> String {
    let numbers = list(numbers, |number| number);
    match DB::KIND {
        // One constant is far quicker to parse.
        Kind::Postgres => format!("{column} = ANY ('{{{numbers}}}'::bigint[])"),
        Kind::MySql | Kind::Sqlite => format!("{column} IN ({numbers})"),
    }
}
