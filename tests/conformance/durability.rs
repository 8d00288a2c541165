//! `Applied` means on disk, even in a session that has traded durability for speed.

use std::pin::pin;

use futures_util::future::join_all;
use idem_runtime::{ErrorKind, Store};
use idem_support::database::{Server, TestDb};
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record, run};
use idem_support::wait::{until, within};
use sqlx::{MySql, Postgres, Sqlite};

use crate::harness::{
    APPLIED, DUPLICATE, Handler, Pause, assert_fails, assert_redelivery_applies, assert_waits,
};

database_tests!(sqlite: synchronous_is_extra);
database_tests!(postgres: synchronous_commit_is_never_off_or_weakened);
database_tests!(sqlite: a_database_with_no_journal_is_refused);
database_tests!(postgres: database_crash_or_not_no_ok_comes_before_the_standby_has_it);
database_tests!(mysql: database_crash_amid_commits_leaves_the_binlog_and_the_tables_agreed);
database_tests!(servers: database_crash_keeps_what_was_applied_and_nothing_else);

async fn synchronous_is_extra(db: &TestDb<Sqlite>) {
    for (session, level) in [("OFF", 3), ("NORMAL", 3), ("FULL", 3), ("EXTRA", 3)] {
        let setting = format!("PRAGMA synchronous = {session}");
        let store = db.store_on(db.pool_with(1, &setting).await).await;
        for handler in Handler::ALL {
            // SQLite refuses to change this inside a transaction, so it holds for the commit.
            let call = handler.run(&store, session, async |tx| {
                let found: u8 = run(&mut *tx, "PRAGMA synchronous").await?[0][0].parse()?;
                assert!(found >= level, "{handler:?} in {session}: {found}");
                Ok(())
            });
            assert_eq!(call.await.unwrap(), APPLIED);
        }
    }
}

async fn synchronous_commit_is_never_off_or_weakened(db: &TestDb<Postgres>) {
    // A deferred trigger runs inside the commit.
    db.run(
        "CREATE TABLE at_commit (label TEXT, setting TEXT);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO at_commit VALUES (NEW.label, current_setting('synchronous_commit'));
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT ON effects
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
    )
    .await;
    for (session, expected) in [
        ("off", "on"),
        ("on", "on"),
        ("remote_apply", "remote_apply"),
    ] {
        let setting = format!("SET synchronous_commit = {session}");
        let store = db.store_on(db.pool_with(1, &setting).await).await;
        for handler in Handler::ALL {
            handler.deliver(&store, session).await.unwrap();
        }
        let seen = format!("SELECT setting FROM at_commit WHERE label = '{session}'");
        assert_eq!(db.column(&seen).await, [expected; 3]);
    }

    let store = db.store().await;
    for (set, expected) in [
        ("off", "on"),
        ("local", "local"),
        ("remote_apply", "remote_apply"),
    ] {
        let id = format!("body {set}");
        let call = Handler::Dedup.run(&store, &id, async |tx| {
            run(&mut *tx, &format!("SET LOCAL synchronous_commit = {set}")).await?;
            Ok(record(&mut *tx, &id).await?)
        });
        assert_eq!(call.await.unwrap(), APPLIED);
        let seen = format!("SELECT setting FROM at_commit WHERE label = '{id}'");
        assert_eq!(db.column(&seen).await, [expected]);
    }
}

async fn database_crash_keeps_what_was_applied_and_nothing_else<DB: TestBackend>(db: &TestDb<DB>) {
    let hasty = match DB::DIALECT {
        Dialect::Postgres => "SET synchronous_commit = off",
        _ => "DO 0",
    };
    let store = db.store_on(db.pool_with(2, hasty).await).await;
    let (handler, pause) = (Handler::Dedup, Pause::default());
    let mut unfinished = pin!(handler.deliver_paused(&store, "unfinished", &pause, Ok(())));
    pause.reach(&mut unfinished).await;
    let ids: Vec<_> = (10..30).map(|n| n.to_string()).collect();
    for id in &ids {
        assert_eq!(handler.deliver(&store, id).await.unwrap(), APPLIED);
    }

    Server::<DB>::crash().await;
    Server::<DB>::start().await;

    pause.resume();
    assert_fails(unfinished.await, ErrorKind::Unavailable);
    assert_eq!(db.effects().await, ids);
    for id in &ids {
        assert_eq!(handler.deliver(&store, id).await.unwrap(), DUPLICATE);
    }
    assert_redelivery_applies(db, handler, &store, "unfinished").await;
}

async fn a_database_with_no_journal_is_refused(db: &TestDb<Sqlite>) {
    let opened = Store::open(db.pool_with(1, "PRAGMA journal_mode = OFF").await).await;
    assert!(assert_fails(opened.map_err(Into::into), ErrorKind::Misuse).contains("WAL"));
}

/// It changes the whole server, so it runs with the tests that crash it.
async fn database_crash_or_not_no_ok_comes_before_the_standby_has_it(db: &TestDb<Postgres>) {
    let end_waits = async |how: &str| {
        let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        until("a wait for the standby", async || {
            db.int(&format!("SELECT count(*) {waiting}")).await > 0
        })
        .await;
        db.run(&format!("SELECT {how}(pid) {waiting}")).await;
    };
    let (store, handler) = (db.store().await, Handler::Dedup);
    Server::await_standby("*").await;

    let scenario = async {
        let (first, ()) = tokio::join!(
            handler.deliver(&store, "ended"),
            end_waits("pg_terminate_backend")
        );
        assert_fails(first, ErrorKind::Unavailable);
        let mut cancelled = pin!(handler.deliver(&store, "cancelled"));
        tokio::select! {
            result = &mut cancelled => panic!("{result:?}"),
            () = end_waits("pg_cancel_backend") => {}
        }
        assert_waits(&mut cancelled).await;
        let mut again = pin!(handler.deliver(&store, "ended"));
        assert_waits(&mut again).await;

        let log = tempfile::tempdir().unwrap();
        let programs = db
            .column("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
            .await;
        let server =
            std::env::var("IDEM_POSTGRES_DIRECT_URL").unwrap_or_else(|_| Server::<Postgres>::url());
        let mut standby = tokio::process::Command::new(format!("{}/pg_receivewal", programs[0]));
        standby
            .args(["--synchronous", "--dbname", &server, "--directory"])
            .arg(log.path());
        let _standby = standby.kill_on_drop(true).spawn().unwrap();
        let outcomes = within("the standby", async { tokio::try_join!(cancelled, again) }).await;
        assert_eq!(outcomes.unwrap(), (APPLIED, DUPLICATE));
        for outcome in [APPLIED, DUPLICATE] {
            assert_eq!(
                handler.deliver(&store, "replicated").await.unwrap(),
                outcome
            );
        }
    };
    let passed =
        futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(scenario)).await;
    Server::await_standby("").await;
    passed.unwrap();
    assert_eq!(db.effects().await, ["cancelled", "ended", "replicated"]);
}

async fn database_crash_amid_commits_leaves_the_binlog_and_the_tables_agreed(db: &TestDb<MySql>) {
    let mut applied = Vec::new();
    for round in 1..=6 {
        let store = &db.store().await;
        let workers = (0..8).map(async |worker| {
            let mut applied = Vec::new();
            loop {
                let id = format!("{}.{round}.{worker}.{}", db.name(), applied.len());
                let delivery = tokio::time::timeout(
                    std::time::Duration::from_secs(2),
                    Handler::Dedup.deliver(store, &id),
                );
                if !matches!(delivery.await, Ok(Ok(_))) {
                    return applied;
                }
                applied.push(id);
            }
        });
        let crash = async {
            let enough = i64::try_from(applied.len()).unwrap() + 100;
            until("some commits", async || {
                db.int("SELECT count(*) FROM effects").await > enough
            })
            .await;
            Server::<MySql>::crash().await;
        };
        applied.extend(
            tokio::join!(join_all(workers), crash)
                .0
                .into_iter()
                .flatten(),
        );
        Server::<MySql>::start().await;
        assert_eq!(
            db.run("XA RECOVER").await.len(),
            0,
            "round {round} left a transaction prepared"
        );
    }
    let effects = db.effects().await;
    assert!(applied.iter().all(|id| effects.binary_search(id).is_ok()));

    if db.int("SELECT @@log_bin").await == 1 {
        let mut logged = 0;
        for file in db.column("SHOW BINARY LOGS").await {
            let events = db.run(&format!("SHOW BINLOG EVENTS IN '{file}'")).await;
            // A statement, or the table of a row.
            let marks = [
                format!("VALUES ('{}.", db.name()),
                format!("({}.effects)", db.name()),
            ];
            logged += events
                .iter()
                .filter(|event| marks.iter().any(|mark| event[5].contains(mark)))
                .count();
        }
        assert_eq!(logged, effects.len());
    }
}
