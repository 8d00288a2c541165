//! A store's isolation level and set-up hold in each of its transactions, and in no other.

use idem_consumer::memory::MemoryQueue;
use idem_consumer::{Consumer, Message};
use idem_runtime::{ErrorKind, Isolation, Outcome, Slot, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record_sql, run};
use idem_support::wait::within;
use sqlx::Postgres;

use crate::harness::{Handler, assert_fails, assert_redelivery_applies};

database_tests!(a_set_up_that_fails_or_commits_applies_nothing);
database_tests!(servers: the_level_holds_alone_and_in_groups, a_group_has_one_set_up);
database_tests!(postgres: a_consumer_keeps_to_row_level_security);

/// Returns the last value that `sql` selects.
#[idempotent(key = "id", strategy = "dedup_table")]
async fn read<DB: TestBackend>(tx: &mut Tx<DB>, id: &str, sql: &str) -> sqlx::Result<String> {
    let rows = run(&mut *tx, sql).await?;
    Ok(rows.into_iter().flatten().last().unwrap_or_default())
}

fn values(results: Vec<sqlx::Result<Outcome<String>>>) -> Vec<String> {
    let value = |result: sqlx::Result<Outcome<_>>| result.unwrap().applied().unwrap();
    results.into_iter().map(value).collect()
}

async fn the_level_holds_alone_and_in_groups<DB: TestBackend>(db: &TestDb<DB>) {
    let is_mysql = DB::DIALECT == Dialect::MySql;
    // InnoDB renews this table only once nobody has read it for a tenth of a second.
    let select = if is_mysql {
        "SELECT sleep(0.3); SELECT trx_isolation_level FROM information_schema.innodb_trx \
         WHERE trx_mysql_thread_id = connection_id()"
    } else {
        "SELECT upper(current_setting('transaction_isolation'))"
    };
    let usual = db.store_on(db.pool(1).await).await;
    let default = read(&usual, "before", select).await.unwrap();
    for (isolation, name) in [
        (Isolation::ReadCommitted, "READ COMMITTED"),
        (Isolation::RepeatableRead, "REPEATABLE READ"),
        (Isolation::Serializable, "SERIALIZABLE"),
    ] {
        let store = usual.clone().with_isolation(isolation);
        assert_eq!(values(vec![read(&store, name, select).await]), [name]);
        if !is_mysql {
            let ids = ["a", "b"].map(|id| format!("{name} {id}"));
            let grouped = store.batch(&ids, |slot, id| read(slot, id, select));
            assert_eq!(values(grouped.await), [name; 2]);
        }
    }
    assert_eq!(read(&usual, "after", select).await.unwrap(), default);
}

async fn a_group_has_one_set_up<DB: TestBackend>(db: &TestDb<DB>) {
    let (set, get) = match DB::DIALECT {
        Dialect::MySql => ("SET @tenant = ?", "SELECT CAST(@tenant AS CHAR)"),
        _ => (
            "SELECT set_config('app.tenant', $1, true)",
            "SELECT current_setting('app.tenant')",
        ),
    };
    let store = db.store().await;
    let store = store.with_set_up("INSERT INTO effects VALUES ('began')", &[]);
    let tenants = ["a", "a", "a", "it's", "it's", "a", "b"];
    let call = |slot: Slot<DB>, (n, tenant): (usize, &'static str)| async move {
        read(slot.with_set_up(set, &[&tenant]), &format!("m{n}"), get).await
    };
    let results = store.batch(tenants.into_iter().enumerate(), call).await;
    assert_eq!(values(results), tenants);
    assert_eq!(db.effects().await, ["began"; 4]);

    // It is no part of a message's identity.
    let other = store.with_set_up(set, &[&"c"]);
    assert_eq!(read(&other, "m0", get).await.unwrap(), Outcome::Duplicate);
}

async fn a_set_up_that_fails_or_commits_applies_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    for (statement, kind) in [
        ("SELECT * FROM missing", ErrorKind::Database),
        ("SELECT 1; COMMIT", ErrorKind::Misuse),
    ] {
        let broken = store.with_set_up(statement, &[]);
        let error = assert_fails(Handler::Dedup.deliver(&broken, statement).await, kind);
        assert!(error.contains("set-up"), "{error}");
        assert_redelivery_applies(db, Handler::Dedup, &store, statement).await;
    }
}

/// The role has no rights on idem's tables.
async fn a_consumer_keeps_to_row_level_security(db: &TestDb<Postgres>) {
    db.run(
        "ALTER TABLE effects ENABLE ROW LEVEL SECURITY; GRANT INSERT ON effects TO pg_monitor;
         CREATE POLICY own ON effects WITH CHECK (label = current_setting('app.tenant'))",
    )
    .await;
    let store = db
        .store()
        .await
        .with_set_up("SET LOCAL ROLE pg_monitor", &[]);
    let queue = MemoryQueue::new();
    for n in 0..200 {
        // The last one writes another tenant's row.
        let (tenant, label) = (n / 7 % 3, if n == 199 { 9 } else { n / 7 % 3 });
        queue.publish(Message::new(format!("[{n}, {tenant}, {label}]")));
    }
    let consumer = Consumer::new("tenants", &store, queue.source())
        .batches(true)
        .max_attempts(1)
        .until(queue.drained());
    let handle = |slot: Slot<Postgres>, [n, tenant, label]: [u32; 3]| async move {
        let slot = slot.with_set_up("SELECT set_config('app.tenant', $1, true)", &[&tenant]);
        read(slot, &format!("m{n}"), &record_sql(&label.to_string())).await
    };
    within("the messages", consumer.run(handle)).await.unwrap();
    assert_eq!(db.effects().await.len(), 199);
    let error = db.column("SELECT error FROM idem_dead_letters").await;
    assert!(error[0].contains("row-level security"), "{error:?}");
}
