//! Whether the tables that a consumer needs are there.

use crate::tables::schema;
use crate::{Backend, Error, ErrorKind, Result, Store};

impl<DB: Backend> Store<DB> {
    /// Checks that the tables which a consumer needs are there, and have not gone since.
    ///
    /// # Errors
    ///
    /// Of kind [`Schema`](ErrorKind::Schema) if one is missing. Also if the database fails.
    pub async fn check_consumer_tables(&self) -> Result<()> {
        let Some(table) = schema::missing_table(&self.db).await? else {
            return self.require("consumers").await;
        };
        let message = format!(
            "the table `{table}` has gone since the store was opened; restore it with its rows, since an empty \
             one could let messages apply again"
        );
        Err(Error::new(ErrorKind::Schema, message))
    }
}
