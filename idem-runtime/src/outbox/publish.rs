//! Putting messages in the outbox.

use std::collections::HashMap;
use std::sync::Arc;
use std::{mem, ptr, slice};

use futures_util::future::BoxFuture;
use sqlx::Connection as _;
use tokio::sync::Notify;
use uuid::Uuid;

use super::bell;
use super::outgoing::{Outgoing, misuse};
use crate::db::Connection;
use crate::flow::Buffer;
use crate::identity::digest;
use crate::store::Message;
use crate::tables::outbox::insert::{BYTES_A_STATEMENT, NewRow, insert};
use crate::{Ambient, Backend, Result, Store, Tx};

/// How much may wait in memory for one commit.
const QUEUED_BYTES: usize = 64 << 20;

impl<DB: Backend> Tx<DB> {
    /// Has `message` sent if, and only after, this transaction commits.
    ///
    /// Its id comes from the message that is being handled and from its own destination, key and
    /// body, so a handler that runs again publishes the same ids.
    ///
    /// # Errors
    ///
    /// Of kind [`Misuse`](crate::ErrorKind::Misuse) if the message has over 4 MB, if its destination,
    /// key or a header's name is unfit for a header, or if this transaction has published 64 MiB.
    pub fn publish(&mut self, message: Outgoing) -> Result<()> {
        let (mut row, run) = (message.into_row()?, Arc::clone(self.ambient.message()));
        let key = row.key.as_deref().unwrap_or_default();
        row.id = digest::outgoing(run.digest, &run.version, &row.name, key, &row.body);
        if let Some(observer) = &self.store.observer {
            observer.published(run.handler.name, row.id, &row.name);
        }
        let queue: &mut Queue = self.deferred();
        if queue.size + row.size() > QUEUED_BYTES {
            return Err(misuse(format!(
                "`{}` published over {} MiB in one transaction; have it publish a message for each part of the work",
                run.handler.name,
                QUEUED_BYTES >> 20
            )));
        }
        queue.size += row.size();
        queue.rows.push(row);
        queue.runs.push(run);
        Ok(())
    }
}

impl<DB: Backend> Store<DB> {
    /// Has `message` sent if, and only after, a plain sqlx transaction commits: pass `&mut *transaction`.
    /// Returns its id, which is random.
    ///
    /// The row is written at once. To keep a key's order, publish after the statements that lock what
    /// the key stands for.
    ///
    /// # Errors
    ///
    /// As for [`Tx::publish`], and if the database fails. Also `Misuse` outside a transaction, or
    /// inside a handler on this store.
    pub async fn publish(
        &self,
        transaction: &mut DB::Connection,
        message: Outgoing,
    ) -> Result<Uuid> {
        if let Some(running) = Ambient::running_on(self.pool_id()) {
            return Err(misuse(format!(
                "`{}` called `store.publish`, whose message would get a new id on every run and overtake those of \
                 `tx.publish`. Call `tx.publish`; after a savepoint, once that has committed",
                running.handler()
            )));
        }
        if !transaction.is_in_transaction() {
            return Err(misuse(
                "`store.publish` got a connection with no transaction, so the message would not commit with \
                 anything; call `begin()`, and pass `&mut *transaction`"
                    .to_owned(),
            ));
        }
        let (mut row, schema) = (message.into_row()?, self.db.schema());
        row.id = Uuid::new_v4();
        let rows = slice::from_ref(&row);
        insert::<DB>(transaction, schema, rows, self.db.keeps_statements()).await?;
        // The commit is out of sight, but a relay that was woken keeps looking for a while.
        bell::of(schema, row.destination).notify_waiters();
        Ok(row.id)
    }
}

/// What a transaction's bodies have published.
#[derive(Default)]
struct Queue {
    rows: Vec<NewRow>,
    /// The call that published each row.
    runs: Vec<Arc<Message>>,
    size: usize,
    /// Those of the rows that have been written.
    bells: Vec<&'static Notify>,
}

impl Queue {
    /// Equal messages of one run are as many messages, so each after the first gets another id.
    fn count_equals(&mut self) {
        let mut counts = HashMap::with_capacity(self.rows.len());
        for (row, run) in self.rows.iter_mut().zip(&self.runs) {
            let earlier = counts.entry((Arc::as_ptr(run), row.id)).or_insert(0);
            if *earlier > 0 {
                row.id = digest::outgoing_again(row.id, *earlier);
            }
            *earlier += 1;
        }
    }
}

impl<DB: Backend> Buffer<DB> for Queue {
    fn len(&self) -> usize {
        self.rows.len()
    }

    fn truncate(&mut self, len: usize) {
        self.size -= self.rows.drain(len..).map(|row| row.size()).sum::<usize>();
        self.runs.truncate(len);
    }

    fn is_full(&self) -> bool {
        self.size >= BYTES_A_STATEMENT
    }

    fn write<'c>(&mut self, connection: &'c mut Connection<DB>) -> BoxFuture<'c, Result<()>> {
        self.count_equals();
        let (rows, site) = (mem::take(&mut self.rows), connection.site());
        (self.runs, self.size) = (Vec::new(), 0);
        for rows in rows.chunk_by(|a, b| a.destination == b.destination) {
            let bell = bell::of(&site.schema, rows[0].destination);
            if !self.bells.iter().any(|known| ptr::eq(*known, bell)) {
                self.bells.push(bell);
            }
        }
        Box::pin(async move {
            let keeps_statements = connection.keeps_statements();
            let (raw, activity) = connection.raw_mut();
            let inserted = insert::<DB>(raw, &site.schema, &rows, keeps_statements);
            activity.watch(inserted).await
        })
    }
}

/// It lasts until its transaction has ended.
impl Drop for Queue {
    fn drop(&mut self) {
        self.bells.iter().for_each(|bell| bell.notify_waiters());
    }
}
