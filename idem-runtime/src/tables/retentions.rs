//! `idem_retentions`: how long each handler's claims are kept at least.
//!
//! `idem_handlers` has a column for that, but a program on format 1 overwrites it with its own value at
//! every start. So the longer of the two counts, and the column is kept in step for that program's pruning.

use crate::db::{Db, Kind, Sql, list};
use crate::{Backend, Result};

pub(crate) const FOREVER: i64 = i64::MAX;

/// A table with each handler's `id`, `name`, `strategy` and the `retention_secs` that count, or NULL for forever.
pub(super) fn of_handlers() -> String {
    format!(
        "(SELECT id, name, strategy, CASE WHEN kept_secs > retention_secs THEN nullif(kept_secs, {FOREVER}) \
         ELSE retention_secs END AS retention_secs FROM idem_handlers LEFT JOIN idem_retentions ON handler_id = id)"
    )
}

/// The condition that a row, `age_secs` old, has outlived the retention of its `handler`.
///
/// Each statement reads the retention for itself, so one that a deploy has just raised holds at
/// once. Nothing expires whose handler is unknown or keeps it forever.
pub(super) fn outlived(age_secs: &str) -> String {
    // Strictly greater, because an age in whole seconds can be up to a second too high.
    format!(
        "EXISTS (SELECT 1 FROM {} h WHERE id = handler AND {age_secs} > retention_secs)",
        of_handlers()
    )
}

/// Gives each handler, by its id, at least so many seconds.
pub(crate) fn raise<DB: Backend>(retentions: &[(i64, i64)]) -> [Sql; 2] {
    let keep_longer = match DB::KIND {
        Kind::MySql => "ON DUPLICATE KEY UPDATE kept_secs = GREATEST(kept_secs, VALUES(kept_secs))",
        Kind::Postgres => {
            "ON CONFLICT (handler_id) DO UPDATE SET kept_secs = greatest(idem_retentions.kept_secs, excluded.kept_secs)"
        }
        Kind::Sqlite => {
            "ON CONFLICT (handler_id) DO UPDATE SET kept_secs = max(kept_secs, excluded.kept_secs)"
        }
    };
    let rows = list(retentions, |(id, secs)| format!("({id},{secs})"));
    let ids = list(retentions, |(id, _)| id.to_string());
    [
        format!("INSERT INTO idem_retentions (handler_id, kept_secs) VALUES {rows} {keep_longer}"),
        format!(
            "UPDATE idem_handlers SET retention_secs = \
             (SELECT nullif(kept_secs, {FOREVER}) FROM idem_retentions WHERE handler_id = id) WHERE id IN ({ids})"
        ),
    ]
    .map(Sql::new)
}

/// Gives a handler exactly so many seconds.
pub(crate) async fn set<DB: Backend>(db: &Db<DB>, id: i64, secs: i64) -> Result<()> {
    let lower = Sql::new(format!(
        "UPDATE idem_retentions SET kept_secs = {secs} WHERE handler_id = {id}"
    ));
    let [insert, mirror] = raise::<DB>(&[(id, secs)]);
    db.write(&[lower, insert, mirror]).await.map(drop)
}
