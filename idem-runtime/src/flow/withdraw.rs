//! Lets a group go on without a body that failed before it sent anything.

use std::mem;

use futures_util::future::BoxFuture;

use super::{Buffer, Tx};
use crate::db::Connection;
use crate::identity::{Digest, Guard};
use crate::tables::claims;
use crate::{Backend, Result};

/// Takes a body's rows and its claim out of the group's transaction.
pub(super) fn withdraw<DB: Backend>(tx: &mut Tx<DB>) {
    tx.work.keep_buffered(tx.inherited);
    tx.work.go_back_to(tx.start);
    if let Guard::Claim(claim) = &tx.ambient.message().guard {
        tx.work.deferred::<Withdrawn>().0.push(claim.digest);
    }
}

/// The claims of a group's bodies that failed.
#[derive(Default)]
struct Withdrawn(Vec<Digest>);

impl<DB: Backend> Buffer<DB> for Withdrawn {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    fn is_full(&self) -> bool {
        false
    }

    fn write<'c>(&mut self, connection: &'c mut Connection<DB>) -> BoxFuture<'c, Result<()>> {
        let delete = claims::delete::<DB>(&mem::take(&mut self.0));
        Box::pin(async move { connection.run(delete).await.map(drop) })
    }
}
