//! What the application's routines, views and triggers do, as far as the catalog shows.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::statement::{commits, names_of, reaches_neighbours};
use crate::db::Connection;
use crate::store::Objects;
use crate::tables::catalog;
use crate::{Backend, Result, Store};

/// How long the catalog is taken to stay as it was.
const LIFE: Duration = Duration::from_secs(10);

pub(super) async fn objects<DB: Backend>(
    store: &Store<DB>,
    connection: &mut Connection<DB>,
) -> Result<Arc<Objects>> {
    let read = async {
        let objects = Box::pin(catalog::objects(connection)).await?;
        Ok(Arc::new(Objects {
            unshareable: names_of(&objects, |code, names| {
                reaches_neighbours(code, DB::KIND, names)
            }),
            committing: if connection.refuses_commits() {
                HashSet::new()
            } else {
                names_of(&objects, |code, names| {
                    commits(code, DB::IMPLICIT_COMMITS, names)
                })
            },
        }))
    };
    store.learned.objects.get(LIFE, read).await
}
