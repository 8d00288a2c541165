//! The rows that a transaction's bodies have staged, until they are flushed.

use std::any::Any;
use std::mem;

use futures_util::future::BoxFuture;
use sqlx::error::BoxDynError;
use sqlx::{AssertSqlSafe, Executor, SqlSafeStr};

use super::padding::padded;
use super::plan::{self, Licence, MOST_BYTES, Row, Run};
use super::statement::{Statement, values};
use super::values::Values;
use crate::db::{Connection, QueryParts};
use crate::flow::Buffer;
use crate::{Backend, Result, Tx};

/// Queues one row.
///
/// # Panics
///
/// If another feature has the transaction's buffer.
pub fn stage<DB: Backend>(tx: &mut Tx<DB>, statement: &'static Statement, values: impl Values<DB>) {
    let is_group = tx.group.is_some();
    let new = || -> Box<dyn Buffer<DB>> {
        Box::new(Rows {
            queued: Vec::new(),
            size: 0,
            is_group,
            shareable: Vec::new(),
        })
    };
    let buffer: &mut dyn Any = tx.buffer(new);
    let rows: &mut Rows<DB> = buffer
        .downcast_mut()
        .expect("only staged rows are buffered");
    let size = values.size();
    rows.size += size;
    rows.queued.push(Row {
        statement,
        values: Box::new(values),
        size,
    });
    if is_group
        && !rows
            .shareable
            .iter()
            .any(|known| std::ptr::eq(*known, statement))
    {
        rows.shareable.push(statement);
        // A refusal has failed the group, and the call will run again alone.
        let _ = tx.check_shareable(statement.text);
    }
}

struct Rows<DB: Backend> {
    queued: Vec<Row<DB>>,
    size: usize,
    is_group: bool,
    /// The statements that have been checked for that.
    shareable: Vec<&'static Statement>,
}

impl<DB: Backend> Buffer<DB> for Rows<DB> {
    fn len(&self) -> usize {
        self.queued.len()
    }

    fn truncate(&mut self, len: usize) {
        self.size -= self.queued.drain(len..).map(|row| row.size).sum::<usize>();
    }

    fn is_full(&self) -> bool {
        self.size >= MOST_BYTES
    }

    fn write<'c>(&mut self, connection: &'c mut Connection<DB>) -> BoxFuture<'c, Result<()>> {
        self.size = 0;
        let licence = Licence {
            joins: connection.joins_rows(),
            may_fail: self.is_group,
        };
        let runs = plan::runs(mem::take(&mut self.queued), licence);
        Box::pin(async move {
            for run in runs {
                let query = query(&run, connection.keeps_statements(), licence.may_fail)
                    .map_err(sqlx::Error::Encode)?;
                drop(run);
                let (raw, activity) = connection.raw_mut();
                activity.watch(DB::executor(raw).execute(query)).await?;
            }
            Ok(())
        })
    }
}

fn query<DB: Backend>(
    run: &Run<DB>,
    may_persist: bool,
    is_group: bool,
) -> Result<QueryParts<DB>, BoxDynError> {
    let (statement, count) = (run.statement(), run.rows.len());
    let mut arguments = DB::Arguments::default();
    // If the database reads it otherwise after all, a group's calls run again alone.
    let padded = if may_persist && is_group {
        padded(run, &mut arguments)?
    } else {
        None
    };
    let (sql, persistent) = if let Some(sql) = padded {
        (sql, true)
    } else {
        for row in &run.rows {
            // Only a row that goes by itself has values after it.
            for index in values(statement.row).chain(values(statement.tail)) {
                row.values.bind(index, &mut arguments)?;
            }
        }
        (
            statement.sql(count, DB::KIND),
            may_persist && statement.counts.note(count),
        )
    };
    Ok(QueryParts {
        sql: AssertSqlSafe(sql).into_sql_str(),
        arguments: Ok(Some(arguments)),
        persistent,
    })
}
