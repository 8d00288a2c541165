//! `idem_callers`: the handlers that some run has seen taking an outbound key out of the attribute's sight.
//!
//! `idem_handlers.calls_out` cannot say that, since programs of format 1 also set it by a guess.

use crate::db::{Db, Sql};
use crate::identity::Handler;
use crate::{Backend, Result};

pub(crate) async fn load<DB: Backend>(db: &Db<DB>) -> Result<Vec<i64>> {
    db.read(Sql::new("SELECT handler FROM idem_callers"))
        .await?
        .map(|row| row.get(0))
}

pub(crate) fn insert<DB: Backend>(handler: &Handler) -> Sql {
    let (id, skip) = (handler.id(), Sql::skip_existing::<DB>("handler"));
    Sql::new(format!("INSERT INTO idem_callers VALUES ({id}) {skip}"))
}
