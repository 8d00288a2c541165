//! What a body must not miss, or get away with.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::{Result, bail};
use futures_util::FutureExt;
use idem_runtime::testing::Kit;
use idem_runtime::{Ambient, ErrorKind, Outcome, RunOn, Tx, idempotent, stage};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::run;
use sqlx::{Acquire, MySql, Postgres, Sqlite};

use crate::tables::{self, Tables, Write};

database_tests!(
    a_failed_flush_spoils_the_transaction,
    the_bare_connection_and_outbound_keys_need_a_flush,
    a_rejected_row_fails_its_own_call_only,
    a_body_that_fails_before_sending_spares_its_group,
);
database_tests!(servers: a_cancelled_flush_spoils_the_transaction);
database_tests!(postgres: a_groups_rows_share_statements, a_row_means_the_same_in_a_group_of_any_size, keys_that_only_the_database_finds_equal_both_count);
database_tests!(mysql: a_lax_server_forgives_no_more_than_in_place);
database_tests!(sqlite: any_value_stays_a_value_and_the_kit_sees_it);

#[idempotent(key = "id", strategy = "dedup_table", calls_out = true)]
async fn alone<DB: Tables>(
    tx: &mut Tx<DB>,
    id: &str,
    body: impl AsyncFnOnce(&mut Tx<DB>) -> Result<()>,
) -> Result<()> {
    body(tx).await
}

#[track_caller]
fn kind(result: Result<Outcome<()>>) -> Option<ErrorKind> {
    ErrorKind::of(result.expect_err("an error").as_ref())
}

async fn a_failed_flush_spoils_the_transaction<DB: Tables>(db: &TestDb<DB>) {
    tables::create(db).await;
    let store = db.store().await;
    let ignoring = alone(&store, "a", async |tx| {
        DB::stage(tx, Write::Log(1));
        DB::stage(tx, Write::Part(404));
        tx.flush().await.unwrap_err();
        run(&mut *tx, "SELECT 1").await.unwrap_err();
        Ok(())
    });
    assert_eq!(kind(ignoring.await), Some(ErrorKind::Database));
    assert_eq!(
        db.int("SELECT count(*) FROM log").await + db.int("SELECT count(*) FROM idem_claims").await,
        0
    );
}

async fn a_cancelled_flush_spoils_the_transaction<DB: Tables>(db: &TestDb<DB>) {
    tables::create(db).await;
    let (store, rivals) = (db.store().await, db.pool(1).await);
    let mut rival = rivals.begin().await.unwrap();
    DB::on_connection(&mut rival, &DB::in_place(Write::Item(1)))
        .await
        .unwrap();
    let cancelling = alone(&store, "a", async |tx| {
        DB::stage(tx, Write::Item(1));
        DB::stage(tx, Write::Log(1));
        assert!(tx.flush().now_or_never().is_none());
        Ok(rival.rollback().await?)
    });
    assert_eq!(kind(cancelling.await), Some(ErrorKind::TransactionLost));
    assert_eq!(db.int("SELECT count(*) FROM items").await, 0);
}

async fn the_bare_connection_and_outbound_keys_need_a_flush<DB: Tables>(db: &TestDb<DB>) {
    const COUNT: &str = "SELECT count(*) FROM log";
    tables::create(db).await;
    let store = db.store().await;
    let bare = alone(&store, "a", async |tx| {
        DB::stage(tx, Write::Log(1));
        Ok(DB::on_connection(tx, COUNT).await.map(drop)?)
    });
    assert_eq!(kind(bare.await), Some(ErrorKind::Misuse));

    let flushed = alone(&store, "a", async |tx| {
        DB::stage(tx, Write::Log(1));
        assert_eq!(
            tx.outbound_key("pay").unwrap_err().kind(),
            ErrorKind::Misuse
        );
        assert_eq!(
            Ambient::current()
                .unwrap()
                .outbound_key("pay")
                .await
                .unwrap_err()
                .kind(),
            ErrorKind::Misuse
        );
        tx.flush().await?;
        tx.outbound_key("pay")?;
        assert_eq!(DB::on_connection(tx, COUNT).await?, [["1"]]);
        DB::stage(tx, Write::Log(2));
        assert_eq!(
            DB::on_connection(tx.acquire().await?, COUNT).await?,
            [["2"]]
        );
        Ok(())
    });
    assert_eq!(flushed.await.unwrap(), Outcome::Applied(()));

    // With only a neighbour's rows queued, it is no mistake.
    let counts = store
        .batch(1..=3, |slot, id| log_or_count(slot, id, id == 3))
        .await;
    assert_eq!(
        counts[2].as_ref().unwrap(),
        &Outcome::Applied(Some("4".to_owned()))
    );
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn log_or_count<DB: Tables>(
    tx: &mut Tx<DB>,
    id: i64,
    counts: bool,
) -> Result<Option<String>> {
    if counts {
        return Ok(DB::on_connection(tx, "SELECT count(*) FROM log")
            .await?
            .remove(0)
            .pop());
    }
    DB::stage(tx, Write::Log(id));
    Ok(None)
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn write<DB: Tables>(
    tx: &mut Tx<DB>,
    id: i64,
    writes: &[Write],
    fails: bool,
    runs: &std::cell::Cell<u32>,
) -> Result<()> {
    runs.set(runs.get() + 1);
    for write in writes {
        DB::stage(tx, *write);
    }
    if fails {
        bail!("failed {id}");
    }
    Ok(())
}

async fn deliver<DB: Tables>(on: impl RunOn<DB>, id: i64, writes: &[Write]) -> bool {
    write(on, id, writes, false, &0.into()).await.is_ok()
}

async fn a_rejected_row_fails_its_own_call_only<DB: Tables>(db: &TestDb<DB>) {
    tables::create(db).await;
    let items = [1, 2, 1, 3].map(|item| [Write::Log(item), Write::Item(item)]);
    let results = db
        .store()
        .await
        .batch((1..).zip(&items), |slot, (id, writes)| {
            deliver(slot, id, writes)
        })
        .await;
    assert_eq!(results, [true, true, false, true]);
    assert_eq!(
        db.column("SELECT n FROM log ORDER BY place").await,
        ["1", "2", "3"]
    );
}

async fn a_body_that_fails_before_sending_spares_its_group<DB: Tables>(db: &TestDb<DB>) {
    tables::create(db).await;
    let (store, runs) = (db.store().await, &0.into());
    let call = |slot, id| async move {
        write(slot, id, &[Write::Log(id)], id == 2, runs)
            .await
            .map_err(|error| error.to_string())
    };
    let results = store.batch(1..=3, call).await;
    assert_eq!(
        results,
        [
            Ok(Outcome::Applied(())),
            Err("failed 2".to_owned()),
            Ok(Outcome::Applied(()))
        ]
    );
    assert_eq!(runs.get(), 3);
    assert!(deliver(&store, 2, &[Write::Log(2)]).await);
    assert_eq!(
        db.column("SELECT n FROM log ORDER BY place").await,
        ["1", "3", "2"]
    );
}

async fn a_groups_rows_share_statements(db: &TestDb<Postgres>) {
    tables::create(db).await;
    db.run(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO effects VALUES (TG_TABLE_NAME); RETURN NULL;
         END $$;
         CREATE TRIGGER note AFTER INSERT ON items EXECUTE FUNCTION note();
         CREATE TRIGGER note AFTER INSERT ON parts EXECUTE FUNCTION note();
         CREATE TRIGGER note AFTER INSERT ON folds EXECUTE FUNCTION note()",
    )
    .await;
    let call = |slot, id| async move {
        deliver(
            slot,
            id,
            &[Write::Item(id), Write::Part(id), Write::Fold(id % 10, 1)],
        )
        .await
    };
    assert_eq!(db.store().await.batch(1..=20, call).await, [true; 20]);
    assert_eq!(db.effects().await, ["folds", "folds", "items", "parts"]);
}

/// A group's statements have room for more rows than they are given.
async fn a_row_means_the_same_in_a_group_of_any_size(db: &TestDb<Postgres>) {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn shapes(tx: &mut Tx<Postgres>, id: i64, runs: &AtomicUsize) -> Result<()> {
        runs.fetch_add(1, SeqCst);
        stage!(
            tx,
            "INSERT INTO selected values (nextval('n'), 'open', NULL, $1 + $1, '{}') -- ,",
            id
        );
        stage!(tx, "INSERT INTO defaulted VALUES (DEFAULT, $1)", id);
        stage!(tx, "INSERT INTO paired VALUES (($1, 'open'))", id);
        Ok(())
    }

    db.run(
        "CREATE SEQUENCE n; CREATE TYPE state AS ENUM ('open'); CREATE TYPE pair AS (id BIGINT, state state);
         CREATE TABLE selected (n INT, state state, absent INT, twice INT, document JSONB);
         CREATE TABLE defaulted (n SERIAL, id INT); CREATE TABLE paired (pair pair)",
    )
    .await;
    let (store, runs) = (db.store_on(db.pool(1).await).await, AtomicUsize::new(0));
    let mut ids = 1..;
    for size in [1, 2, 7, 8, 9, 31, 32] {
        let ids = ids.by_ref().take(size);
        for result in store.batch(ids, |slot, id| shapes(slot, id, &runs)).await {
            result.unwrap();
        }
    }
    assert_eq!(runs.into_inner(), 90, "no group failed");
    for rows in [
        "selected WHERE twice = 2 * n",
        "selected",
        "defaulted WHERE id = n",
        "paired",
    ] {
        assert_eq!(db.int(&format!("SELECT count(*) FROM {rows}")).await, 90);
    }
}

async fn keys_that_only_the_database_finds_equal_both_count(db: &TestDb<Postgres>) {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn count(tx: &mut Tx<Postgres>, id: i32, names: [&'static str; 2]) -> Result<()> {
        for name in names {
            stage!(
                tx,
                "INSERT INTO names (name, n) VALUES (lower($1), 1) ON CONFLICT (name) DO UPDATE SET n = names.n + 1",
                name
            );
        }
        Ok(())
    }

    db.run("CREATE TABLE names (name TEXT PRIMARY KEY, n INT)")
        .await;
    let items = [(1, ["Ann", "ANN"]), (2, ["ann", "Bob"])];
    for result in db
        .store()
        .await
        .batch(items, |slot, (id, names)| count(slot, id, names))
        .await
    {
        result.unwrap();
    }
    assert_eq!(
        db.run("SELECT * FROM names ORDER BY 1").await,
        [["ann", "3"], ["bob", "1"]]
    );
}

async fn a_lax_server_forgives_no_more_than_in_place(db: &TestDb<MySql>) {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn label(tx: &mut Tx<MySql>, id: i32, label: Option<&'static str>) -> Result<()> {
        stage!(tx, "INSERT INTO effects VALUES (?)", label);
        Ok(())
    }

    let store = db
        .store_on(db.pool_with(1, "SET sql_mode = ''").await)
        .await;
    let results = store
        .batch([(1, Some("a")), (2, None)], |slot, (id, text)| {
            label(slot, id, text)
        })
        .await;
    assert!(matches!(results[..], [Ok(_), Err(_)]), "{results:?}");
    assert_eq!(db.effects().await, ["a"]);
}

#[derive(serde::Deserialize)]
struct Note {
    id: String,
    text: String,
}

async fn any_value_stays_a_value_and_the_kit_sees_it(db: &TestDb<Sqlite>) {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn note(tx: &mut Tx<Sqlite>, note: &Note) -> Result<()> {
        stage!(
            tx,
            "INSERT INTO effects VALUES (? || '?$1')",
            note.text.clone()
        );
        Ok(())
    }

    #[idempotent(
        key = "id",
        strategy = "natural",
        assume_safe = "the kit is to find that it is not"
    )]
    async fn careless(tx: &mut Tx<Sqlite>, note: &Note) -> Result<()> {
        stage!(tx, "INSERT INTO effects VALUES (?)", note.text.clone());
        Ok(())
    }

    let (store, kit) = (
        db.store().await,
        Kit::json([r#"{"id": "a", "text": "'); DROP TABLE effects; -- $2 idem_"}"#]),
    );
    let fresh = async || {
        db.run("DELETE FROM effects; DELETE FROM idem_claims").await;
        store.clone()
    };
    kit.check(fresh, note, async |_| db.effects().await)
        .await
        .unwrap();
    assert_eq!(
        db.effects().await,
        ["'); DROP TABLE effects; -- $2 idem_?$1"]
    );
    kit.check(fresh, careless, async |_| db.effects().await)
        .await
        .unwrap_err();
}
