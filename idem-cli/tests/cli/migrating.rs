//! The steps of `docs/migrating.md`, with two releases of a service at work in each.

use futures_util::future::join_all;
use idem_runtime::{Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record_sql, run};

use crate::harness;

database_tests!(
    no_message_is_lost_or_doubled,
    without_the_import_old_messages_apply_again
);

/// The hand-written guard. True if the message is new.
async fn first_time<DB: TestBackend>(
    connection: &mut DB::Connection,
    event_id: &str,
) -> sqlx::Result<bool> {
    let values = format!("INTO processed_events (event_id) VALUES ('{event_id}')");
    let insert = match DB::DIALECT {
        Dialect::MySql => {
            format!("INSERT IGNORE {values}; SELECT 1 FROM dual WHERE row_count() = 1")
        }
        _ => format!("INSERT {values} ON CONFLICT DO NOTHING RETURNING event_id"),
    };
    Ok(!DB::on_connection(connection, &insert).await?.is_empty())
}

#[derive(Clone, Copy, PartialEq)]
enum Release {
    HandWritten,
    BothGuards,
    IdemAlone,
}

#[idempotent(key = "event_id", strategy = "dedup_table", name = "migrated")]
async fn migrated<DB: TestBackend>(
    tx: &mut Tx<DB>,
    event_id: &str,
    release: Release,
) -> sqlx::Result<()> {
    if release == Release::BothGuards && !first_time::<DB>(tx, event_id).await? {
        return Ok(());
    }
    run(&mut *tx, &record_sql(event_id)).await.map(drop)
}

async fn deliver<DB: TestBackend>(
    release: Release,
    store: &Store<DB>,
    event_id: &str,
) -> sqlx::Result<()> {
    if release != Release::HandWritten {
        return migrated(store, event_id, release).await.map(drop);
    }
    let mut transaction = store.pool().begin().await?;
    if first_time::<DB>(&mut transaction, event_id).await? {
        DB::on_connection(&mut transaction, &record_sql(event_id)).await?;
    }
    transaction.commit().await
}

fn id(number: u32) -> String {
    format!("evt_{number:03}")
}

/// Each release gets every message at the same time, on a pool of its own, until it can ack it.
async fn serve<DB: TestBackend>(
    db: &TestDb<DB>,
    releases: &[Release],
    messages: std::ops::Range<u32>,
) {
    join_all(releases.iter().map(|&release| {
        let messages = messages.clone();
        async move {
            let store = db.store().await;
            for event_id in messages.map(id) {
                let acked = async || deliver(release, &store, &event_id).await.is_ok();
                idem_support::wait::until("an ack", acked).await;
            }
        }
    }))
    .await;
}

/// Leaves 0..10 known only to the old table, and 10..30 to both.
async fn add_idem_beside_the_old_guard<DB: TestBackend>(db: &TestDb<DB>) {
    db.run("CREATE TABLE processed_events (event_id VARCHAR(64) PRIMARY KEY)")
        .await;
    serve(db, &[Release::HandWritten], 0..15).await;
    serve(db, &[Release::HandWritten, Release::BothGuards], 10..30).await;
}

async fn no_message_is_lost_or_doubled<DB: TestBackend>(db: &TestDb<DB>) {
    add_idem_beside_the_old_guard(db).await;

    let export = db
        .column("SELECT event_id FROM processed_events")
        .await
        .join("\n");
    let import = harness::run(Some(db.url()), "import migrated - --yes", export.as_bytes());
    let (import, ()) = tokio::join!(import, serve(db, &[Release::BothGuards], 25..40));
    import.exits(0).says("Imported 10 ids");

    serve(db, &[Release::BothGuards, Release::IdemAlone], 5..50).await;
    db.run("DROP TABLE processed_events").await;
    serve(db, &[Release::IdemAlone], 0..60).await;
    assert_eq!(db.effects().await, (0..60).map(id).collect::<Vec<_>>());
}

async fn without_the_import_old_messages_apply_again<DB: TestBackend>(db: &TestDb<DB>) {
    add_idem_beside_the_old_guard(db).await;
    serve(db, &[Release::IdemAlone], 0..30).await;
    assert_eq!(db.effects().await.len(), 40);
}
