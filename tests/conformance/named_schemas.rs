//! idem keeps to the schema that it was opened on.

use idem_runtime::{ErrorKind, Store, StoreOptions};
use idem_support::database::{TestDb, behind_pgbouncer};
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, run};
use sqlx::{Postgres, Sqlite};

use crate::harness::{APPLIED, DUPLICATE, Handler, assert_fails};

database_tests!(servers: a_body_cannot_move_the_claims, each_named_schema_has_its_own_claims);
database_tests!(postgres: a_second_set_of_tables_must_be_named);
database_tests!(sqlite: sqlite_has_one_schema);

async fn a_body_cannot_move_the_claims<DB: TestBackend>(db: &TestDb<DB>) {
    let other = format!("{}_other", db.name());
    let moves = match DB::DIALECT {
        Dialect::Postgres if behind_pgbouncer::<DB>() => vec!["SET LOCAL search_path = "],
        Dialect::Postgres => vec!["SET LOCAL search_path = ", "SET search_path = "],
        _ => vec!["USE "],
    };
    let (store, witness) = (db.store_on(db.pool(1).await).await, db.store().await);
    // It has a set of tables too, where a stray claim would go unnoticed.
    db.run(&format!("CREATE SCHEMA {other}")).await;
    let setting = format!("{}{other}", moves[0]);
    let mut connection = db.pool(1).await.acquire().await.unwrap();
    DB::on_connection(
        &mut connection,
        &format!("BEGIN; {setting}; {} COMMIT", Store::<DB>::schema_sql()),
    )
    .await
    .unwrap();

    for (handler, command) in Handler::GUARDED
        .into_iter()
        .flat_map(|handler| moves.iter().map(move |it| (handler, it)))
    {
        let [outer, inner, later] = ["outer", "inner", "later"].map(|id| handler.id((id, command)));
        let call = handler.run(&store, &outer, async |tx| {
            run(&mut *tx, &format!("{command}{other}")).await?;
            assert_eq!(
                handler.run(&mut *tx, &inner, async |_| Ok(())).await?,
                APPLIED
            );
            let current = if DB::DIALECT == Dialect::MySql {
                "database()"
            } else {
                "current_schema()"
            };
            assert_eq!(
                run(&mut *tx, &format!("SELECT {current}")).await?,
                [[&*other]]
            );
            Ok(())
        });
        assert_eq!(call.await.unwrap(), APPLIED);
        assert_eq!(
            handler.run(&store, &later, async |_| Ok(())).await.unwrap(),
            APPLIED
        );
        for id in [outer, inner, later] {
            assert_eq!(
                handler.deliver(&witness, &id).await.unwrap(),
                DUPLICATE,
                "{id}"
            );
        }
    }
    assert_eq!(
        store
            .status(idem_runtime::admin::Counting::Exact)
            .await
            .unwrap(),
        witness
            .status(idem_runtime::admin::Counting::Exact)
            .await
            .unwrap()
    );
    remove_schema(db, &other).await;
}

async fn remove_schema<DB: TestBackend>(db: &TestDb<DB>, name: &str) {
    // On PostgreSQL it goes with its database.
    if DB::DIALECT == Dialect::MySql {
        db.run(&format!("DROP SCHEMA `{}`", name.replace('`', "``")))
            .await;
    }
}

async fn each_named_schema_has_its_own_claims<DB: TestBackend>(db: &TestDb<DB>) {
    let pool = db.pool(2).await;
    let names = [
        format!("{}_a", db.name()),
        format!("{} idem_?'\"`\\; É", db.name()),
    ];
    for name in &names {
        let options = StoreOptions::new().schema(name).layout(db.layout());
        for (options, outcome) in [(options.clone(), APPLIED), (options.existing(), DUPLICATE)] {
            let store = options.open(pool.clone()).await.unwrap();
            for handler in Handler::GUARDED {
                assert_eq!(
                    handler.deliver(&store, "a").await.unwrap(),
                    outcome,
                    "{name}"
                );
            }
            assert!(store.prune().await.unwrap().claims.is_empty());
        }
        remove_schema(db, name).await;
    }
    assert_eq!(db.effects().await, ["a"; 4]);

    for bad in ["", "$user", &"x".repeat(64)] {
        let opened = StoreOptions::new().schema(bad).open(pool.clone()).await;
        assert_fails(opened.map_err(Into::into), ErrorKind::Schema);
    }
}

async fn a_second_set_of_tables_must_be_named(db: &TestDb<Postgres>) {
    assert_eq!(
        Handler::Dedup
            .deliver(&db.store().await, "a")
            .await
            .unwrap(),
        APPLIED
    );
    db.run("CREATE SCHEMA reports").await;
    let elsewhere = db.pool_with(1, "SET search_path = reports").await;
    let refusal = assert_fails(
        Store::open(elsewhere.clone()).await.map_err(Into::into),
        ErrorKind::Schema,
    );
    for fix in [r#".schema("public")"#, r#".schema("reports")"#] {
        assert!(refusal.contains(fix), "{refusal}");
    }

    let named = StoreOptions::new()
        .schema("public")
        .open(elsewhere)
        .await
        .unwrap();
    let within_reach = db
        .store_on(db.pool_with(1, "SET search_path = reports, public").await)
        .await;
    for store in [named, within_reach] {
        assert_eq!(
            Handler::Dedup.deliver(&store, "a").await.unwrap(),
            DUPLICATE
        );
    }
}

async fn sqlite_has_one_schema(db: &TestDb<Sqlite>) {
    let opened = StoreOptions::new()
        .schema("other")
        .open(db.pool(1).await)
        .await;
    assert!(assert_fails(opened.map_err(Into::into), ErrorKind::Schema).contains("scoped"));
}
