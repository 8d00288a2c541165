//! The replies that wait for their transaction's commit.

use std::mem;

use futures_util::future::BoxFuture;

use crate::db::Connection;
use crate::flow::Buffer;
use crate::tables::replies::{self, Row};
use crate::{Backend, Result};

/// With one more reply, these keep a statement within every database's limits.
const FULL_BYTES: usize = 512 * 1024;
const FULL_ROWS: usize = 1000;

#[derive(Default)]
pub(super) struct Rows {
    waiting: Vec<Row>,
    bytes: usize,
}

impl Rows {
    pub(super) fn push(&mut self, row: Row) {
        self.bytes += size(&row);
        self.waiting.push(row);
    }
}

impl<DB: Backend> Buffer<DB> for Rows {
    fn len(&self) -> usize {
        self.waiting.len()
    }

    fn truncate(&mut self, len: usize) {
        self.bytes -= self
            .waiting
            .drain(len..)
            .map(|row| size(&row))
            .sum::<usize>();
    }

    fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.waiting.len() >= FULL_ROWS
    }

    fn write<'c>(&mut self, connection: &'c mut Connection<DB>) -> BoxFuture<'c, Result<()>> {
        Box::pin(replies::save(connection, mem::take(self).waiting))
    }
}

fn size(row: &Row) -> usize {
    row.reply.as_ref().map_or(0, Vec::len)
}
