//! Running a store's set-up, between the guard and the first body.

use sqlx::{Executor, SqlSafeStr};

use super::statement::{all_begin_with, ending_keyword};
use crate::db::{Connection, QueryParts};
use crate::store::SetUp;
use crate::{Backend, Error, ErrorKind, Result};

/// Whether it could end the transaction in a way that [`run`] does not see.
pub(super) fn needs_fence<DB: Backend>(set_up: &SetUp) -> bool {
    let is_harmless =
        |sql: &str| !sql.contains(';') && all_begin_with(sql, DB::KIND, &["SELECT", "SET"]);
    !set_up
        .steps()
        .iter()
        .all(|step| is_harmless(step.statement))
}

pub(super) async fn run<DB: Backend>(
    set_up: &SetUp,
    connection: &mut Connection<DB>,
) -> Result<()> {
    for step in set_up.steps() {
        let statement = step.statement;
        if let Some(keyword) = ending_keyword(statement, DB::KIND, DB::IMPLICIT_COMMITS) {
            let message = format!(
                "the store's set-up has {keyword}, which would end the handler's transaction; take it out"
            );
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        let mut arguments = DB::Arguments::default();
        let bound = step
            .values
            .iter()
            .try_for_each(|value| DB::bind(value.as_str().into(), &mut arguments));
        let query = QueryParts {
            sql: statement.into_sql_str(),
            // Not every statement can be prepared.
            arguments: bound.map(|()| (!step.values.is_empty()).then_some(arguments)),
            persistent: connection.keeps_statements(),
        };
        let (raw, activity) = connection.raw_mut();
        activity
            .watch(DB::executor(raw).execute(query))
            .await
            .map_err(|error| {
                let error = Error::from(error);
                let (kind, message) = (
                    error.kind(),
                    format!("the store's set-up `{statement}` failed: {error}"),
                );
                error.explained(kind, message)
            })?;
    }
    Ok(())
}
