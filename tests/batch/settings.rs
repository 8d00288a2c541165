//! Nothing that one body sets reaches another, and the session's own settings change no outcome.

use std::pin::pin;
use std::time::Duration;

use anyhow::bail;
use futures_util::{FutureExt, TryFutureExt};
use idem_runtime::{Outcome, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record, run};
use sqlx::{MySql, Postgres};
use tokio::sync::Notify;

database_tests!(postgres: a_setting_does_not_reach_the_next_body, a_group_holds_one_scope_and_its_hook_sees_it);
database_tests!(mysql: a_procedure_that_commits_loses_no_neighbour, a_connection_goes_back_in_no_chained_transaction, a_claim_that_rolls_back_is_no_duplicate, a_batch_works_without_autocommit, a_variable_does_not_reach_the_next_body);
database_tests!(
    a_deferred_constraint_judges_each_body,
    each_item_gets_its_own_hook
);

#[derive(Clone, Copy)]
enum Sql {
    OnTx(&'static str),
    OnConnection(&'static str),
}

/// Returns the last row.
#[idempotent(key = "id", strategy = "dedup_table")]
async fn send<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    sql: Sql,
) -> sqlx::Result<Option<Vec<String>>> {
    let rows = match sql {
        Sql::OnTx(sql) => run(&mut *tx, sql).await,
        Sql::OnConnection(sql) => DB::on_connection(tx, sql).await,
    };
    Ok(rows?.pop())
}

async fn assert_the_next_body_reads<DB: TestBackend>(
    store: &idem_runtime::Store<DB>,
    case: usize,
    set: Sql,
    get: &'static str,
    value: &str,
) {
    let items = [Sql::OnTx("SELECT 1"), set, Sql::OnTx(get)]
        .into_iter()
        .enumerate();
    let results = store.batch(items, |slot, (n, sql)| async move {
        send(slot, &format!("{case}.{n}"), sql).await
    });
    let mut results: Vec<_> = results.await.into_iter().map(Result::unwrap).collect();
    assert_eq!(
        results.pop(),
        Some(Outcome::Applied(Some(vec![value.to_owned()]))),
        "case {case}"
    );
}

async fn a_setting_does_not_reach_the_next_body(db: &TestDb<Postgres>) {
    db.run(
        "CREATE FUNCTION enter() RETURNS void LANGUAGE plpgsql AS $$ BEGIN SET LOCAL app.tenant = 'a'; END $$;
         CREATE FUNCTION on_login() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM enter(); RETURN NEW; END $$;
         CREATE TABLE logins (n INT);
         CREATE TRIGGER on_login BEFORE INSERT ON logins FOR EACH ROW EXECUTE FUNCTION on_login();
         CREATE VIEW visits AS SELECT n FROM logins;
         CREATE TABLE users (n INT PRIMARY KEY);
         CREATE TABLE sessions (n INT REFERENCES users ON DELETE CASCADE);
         INSERT INTO users VALUES (1); INSERT INTO sessions VALUES (1);
         CREATE TRIGGER on_login AFTER DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION on_login();
         CREATE TABLE defaults (tenant TEXT DEFAULT set_config('app.tenant', 'a', true))",
    )
    .await;
    let settings = [
        Sql::OnTx("SET LOCAL app.tenant = 'a'"),
        Sql::OnTx("SELECT set_config('app.tenant', 'a', true)"),
        Sql::OnConnection("SET LOCAL app.tenant = 'a'"),
        Sql::OnTx("SELECT enter()"),
        Sql::OnTx("INSERT INTO logins VALUES (1)"),
        Sql::OnTx("INSERT INTO visits VALUES (2)"),
        Sql::OnTx("DELETE FROM users"),
        Sql::OnTx("INSERT INTO defaults DEFAULT VALUES"),
    ];
    let get = "SELECT coalesce(current_setting('app.tenant', true), '')";
    for (case, set) in settings.into_iter().enumerate() {
        // A new store each time, since one remembers which handlers cannot share.
        assert_the_next_body_reads(&db.store().await, case, set, get, "").await;
    }
    assert_eq!(db.int("SELECT count(*) FROM logins").await, 2);
}

async fn a_variable_does_not_reach_the_next_body(db: &TestDb<MySql>) {
    let resetting = pool_options(1).after_release(|connection, _| {
        MySql::on_connection(connection, "SET @tenant = NULL")
            .map_ok(|_| true)
            .boxed()
    });
    let pool = resetting.connect(db.url()).await.unwrap();
    let settings = [
        Sql::OnTx("SET @tenant = 'a'"),
        Sql::OnTx("SELECT @tenant := 'a'"),
        Sql::OnConnection("SET @tenant = 'a'"),
    ];
    for (case, set) in settings.into_iter().enumerate() {
        assert_the_next_body_reads(
            &db.store_on(pool.clone()).await,
            case,
            set,
            "SELECT @tenant",
            "NULL",
        )
        .await;
    }
}

async fn a_deferred_constraint_judges_each_body<DB: TestBackend>(db: &TestDb<DB>) {
    let deferred = if DB::DIALECT == Dialect::MySql {
        ""
    } else {
        "DEFERRABLE INITIALLY DEFERRED"
    };
    db.run(&format!(
        "CREATE TABLE parents (id INT PRIMARY KEY);
         CREATE TABLE children (parent INT, FOREIGN KEY (parent) REFERENCES parents (id) {deferred})"
    ))
    .await;
    let items = [
        ("child", "INSERT INTO children VALUES (1)"),
        ("parent", "INSERT INTO parents VALUES (1)"),
    ];
    let results = db
        .store()
        .await
        .batch(items, |slot, (id, sql)| send(slot, id, Sql::OnTx(sql)))
        .await;
    assert!(
        matches!(results[..], [Err(_), Ok(Outcome::Applied(_))]),
        "{results:?}"
    );
}

async fn a_group_holds_one_scope_and_its_hook_sees_it(db: &TestDb<Postgres>) {
    tokio::task_local!(static TENANT: &'static str);
    let options = pool_options(1).before_acquire(|connection, _| {
        let tenant = TENANT.try_with(|tenant| *tenant).unwrap_or("nobody");
        Postgres::on_connection(connection, &format!("SET application_name = {tenant}"))
            .map_ok(|_| true)
            .boxed()
    });
    let store = db.store_on(options.connect(db.url()).await.unwrap()).await;
    let items = [
        ("ann", "1"),
        ("ann", "2"),
        ("bob", "1"),
        ("bob", "2"),
        ("ann", "3"),
    ];
    let get = Sql::OnTx("SELECT current_setting('application_name'), pg_current_xact_id()");
    let results = store
        .batch(items, |slot, (tenant, id)| {
            TENANT.scope(tenant, send(slot.scoped(tenant), id, get))
        })
        .await;
    let mut seen: Vec<_> = results
        .into_iter()
        .map(|result| result.unwrap().applied().unwrap().unwrap())
        .collect();
    assert!(
        seen.iter()
            .zip(items)
            .all(|(row, (tenant, _))| row[0] == tenant),
        "{seen:?}"
    );
    seen.dedup();
    assert_eq!(seen.len(), 3, "{seen:?}");
    assert_eq!(
        send(&store.scoped("bob"), "2", get).await.unwrap(),
        Outcome::Duplicate
    );
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn write(
    tx: &mut Tx<MySql>,
    id: &str,
    fails_after: Option<&[Notify; 2]>,
) -> anyhow::Result<()> {
    if let Some([reached, resumed]) = fails_after {
        reached.notify_one();
        resumed.notified().await;
        bail!("failed");
    }
    Ok(record(&mut *tx, id).await?)
}

async fn a_claim_that_rolls_back_is_no_duplicate(db: &TestDb<MySql>) {
    let dirty = db
        .pool_with(
            1,
            "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
        )
        .await;
    let (store, rival, pause) = (
        db.store_on(dirty).await,
        db.store().await,
        [Notify::new(), Notify::new()],
    );
    let batch = async {
        pause[0].notified().await;
        let mut batch = pin!(store.batch(["a", "b"], |slot, id| write(slot, id, None)));
        let early = tokio::time::timeout(Duration::from_millis(300), &mut batch).await;
        pause[1].notify_one();
        match early {
            Ok(results) => results,
            Err(_) => batch.await,
        }
    };
    let (first, results) = tokio::join!(write(&rival, "a", Some(&pause)), batch);
    assert!(
        first.is_err() && results.iter().all(Result::is_ok),
        "{results:?}"
    );
    assert_eq!(db.effects().await, ["a", "b"]);
}

async fn a_batch_works_without_autocommit(db: &TestDb<MySql>) {
    let pool = db
        .pool_with(
            1,
            "SET autocommit = 0, completion_type = CHAIN; SELECT * FROM effects",
        )
        .await;
    let store = db.store_on(pool).await;
    for ids in [["a", "b"], ["b", "c"], ["a", "c"]] {
        for result in store.batch(ids, |slot, id| write(slot, id, None)).await {
            result.unwrap();
        }
        // Leaves a transaction open on the connection.
        run(store.pool(), "SELECT * FROM effects").await.unwrap();
    }
    assert_eq!(db.effects().await, ["a", "b", "c"]);
}

async fn each_item_gets_its_own_hook<DB: TestBackend>(db: &TestDb<DB>) {
    tokio::task_local!(static TENANT: &'static str);
    let (set, get) = match DB::DIALECT {
        Dialect::Sqlite => ("PRAGMA cache_size = ", "SELECT * FROM pragma_cache_size"),
        Dialect::Postgres => ("SET application_name = ", "SHOW application_name"),
        Dialect::MySql => ("SET @tenant = ", "SELECT @tenant"),
    };
    let options = pool_options::<DB>(1).before_acquire(move |connection, _| {
        match TENANT.try_with(|tenant| *tenant) {
            Ok(tenant) => DB::on_connection(connection, &format!("{set}'{tenant}'"))
                .map_ok(|_| true)
                .boxed(),
            Err(_) => Box::pin(async { Ok(true) }),
        }
    });
    let store = db.store_on(options.connect(db.url()).await.unwrap()).await;
    let items = [("1", "a"), ("1", "b"), ("2", "c"), ("1", "d")];
    let results = store
        .batch(items, |slot, (tenant, id)| {
            TENANT.scope(tenant, send(slot, id, Sql::OnTx(get)))
        })
        .await;
    let seen = results
        .into_iter()
        .flat_map(|result| result.unwrap().applied().unwrap().unwrap());
    assert_eq!(seen.collect::<Vec<_>>(), ["1", "1", "2", "1"]);
}

async fn a_procedure_that_commits_loses_no_neighbour(db: &TestDb<MySql>) {
    db.run("CREATE PROCEDURE book() COMMIT").await;
    let write = Sql::OnTx("INSERT INTO effects VALUES ('written')");
    for (case, commit) in [Sql::OnTx("CALL book()"), Sql::OnConnection("CALL book()")]
        .into_iter()
        .enumerate()
    {
        let items = [commit, write, write].into_iter().enumerate();
        let store = db.store().await;
        let results = store
            .batch(items, |slot, (n, sql)| async move {
                send(slot, &format!("{case}.{n}"), sql).await
            })
            .await;
        assert!(
            matches!(
                results[..],
                [Err(_), Ok(Outcome::Applied(_)), Ok(Outcome::Applied(_))]
            ),
            "{results:?}"
        );
    }
    assert_eq!(db.effects().await.len(), 4);
}

async fn a_connection_goes_back_in_no_chained_transaction(db: &TestDb<MySql>) {
    let store = db
        .store_on(db.pool_with(1, "SET completion_type = CHAIN").await)
        .await;
    write(&store, "a", None).await.unwrap();
    record(store.pool(), "own").await.unwrap();
    assert_eq!(db.effects().await, ["a", "own"]);
}
