//! The test kit checks that a replay equals the first result.

use std::collections::HashSet;
use std::fmt::Display;

use anyhow::Result;
use idem_runtime::testing::Kit;
use idem_runtime::{Slot, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::record;
use idem_support::wait::PATIENCE;
use serde::{Deserialize, Serialize};
use sqlx::Sqlite;

/// Defines a handler that returns `$value`, and gives what the kit says of it.
macro_rules! verdict_on {
    ($handler:ident, $type:ty, $value:expr) => {{
        #[idempotent(key = "id", strategy = "dedup_table", replay = "1h")]
        async fn $handler(tx: &mut Tx<Sqlite>, id: &String) -> Result<$type> {
            record(&mut *tx, id).await?;
            Ok($value)
        }
        Box::pin(verdict($handler)).await
    }};
}

async fn verdict<T, E: Display>(
    handler: impl AsyncFn(Slot<Sqlite>, &String) -> Result<T, E>,
) -> String {
    let db = TestDb::<Sqlite>::create().await;
    let store = db.store().await;
    let fresh = async || {
        db.run("DELETE FROM effects; DELETE FROM idem_claims").await;
        store.clone()
    };
    let kit = Kit::json([r#""a""#]).time_limit(PATIENCE).schedules(1);
    let verdict = kit
        .check(fresh, handler, async |_| db.effects().await)
        .await;
    verdict.map_or_else(|failure| failure.to_string(), |()| "sound".to_owned())
}

#[derive(Debug, Serialize, Deserialize)]
struct Shown {
    #[serde(skip)]
    #[expect(dead_code, reason = "only `Debug` reads it")]
    total: i64,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Compared(#[serde(skip)] i64, u8);

#[derive(Serialize, Deserialize)]
struct Opaque {
    #[serde(skip_deserializing)]
    total: i64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Tags(HashSet<u32>);

#[tokio::test]
async fn a_reply_that_comes_back_whole_passes() {
    assert_eq!(verdict_on!(number, f64, 1.5), "sound");
    assert_eq!(
        verdict_on!(unordered, Tags, Tags((0..50).collect())),
        "sound"
    );
}

#[tokio::test]
async fn a_reply_that_would_not_is_found() {
    for (verdict, phrase) in [
        (verdict_on!(shown, Shown, Shown { total: 5 }), "total: 0"),
        (
            verdict_on!(compared, Compared, Compared(5, 1)),
            "comes back changed",
        ),
        (
            verdict_on!(opaque, Opaque, Opaque { total: 5 }),
            r#""total": 0"#,
        ),
        (
            verdict_on!(nan, Option<f64>, Some(f64::NAN)),
            "replayed: None",
        ),
        (verdict_on!(infinite, f64, f64::INFINITY), "does not decode"),
        (
            verdict_on!(large, String, "x".repeat(300_000)),
            "over 256 KiB",
        ),
    ] {
        assert!(verdict.contains("a repeat of messages[0]"), "{verdict}");
        assert!(verdict.contains(phrase), "no {phrase:?} in {verdict}");
    }
}
