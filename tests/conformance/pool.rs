//! What calls cost the application's pool, and what its hooks see.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use idem_runtime::ErrorKind;
use idem_support::database::{Server, TestDb, pool_options};
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record, run};
use idem_support::wait::{until, within};
use tokio::time::timeout;

use crate::harness::{APPLIED, DUPLICATE, Handler, Pause, Route, assert_fails, assert_waits};

database_tests!(
    hooks_run_for_every_transaction,
    a_runtime_that_idles_keeps_no_connection,
    a_transparent_error_keeps_its_kind,
);
database_tests!(sqlite: calls_share_a_connection_on_request);
database_tests!(servers:
    cancelled_statements_do_not_pile_up,
    copies_wait_without_a_connection,
    unpooled_read_only_connections_are_replaced,
);

tokio::task_local!(static TENANT: &'static str);

async fn hooks_run_for_every_transaction<DB: TestBackend>(db: &TestDb<DB>) {
    let (set, get) = match DB::DIALECT {
        Dialect::Sqlite => ("PRAGMA cache_size = ", "PRAGMA cache_size"),
        Dialect::Postgres => ("SET application_name = ", "SHOW application_name"),
        Dialect::MySql => ("SET @tenant = ", "SELECT @tenant"),
    };
    let options = pool_options::<DB>(1).before_acquire(move |connection, _| {
        let tenant = TENANT.try_with(|tenant| *tenant).unwrap_or("9");
        DB::on_connection(connection, &format!("{set}'{tenant}'"))
            .map_ok(|_| true)
            .boxed()
    });
    let store = db.store_on(options.connect(db.url()).await.unwrap()).await;
    for (n, tenant) in ["1", "2"].into_iter().cycle().take(60).enumerate() {
        let (handler, id) = (Handler::ALL[n % 3], format!("m{n}"));
        let call = handler.run(&store, &id, async |tx| {
            assert_eq!(run(&mut *tx, get).await?, [[tenant]], "call {n}");
            Ok(())
        });
        assert_eq!(TENANT.scope(tenant, call).await.unwrap(), APPLIED);
    }
}

async fn calls_share_a_connection_on_request<DB: TestBackend>(db: &TestDb<DB>) {
    let acquired = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&acquired);
    let options = pool_options::<DB>(1).before_acquire(move |_, _| {
        counter.fetch_add(1, SeqCst);
        Box::pin(async { Ok(true) })
    });
    let store = db
        .store_on(options.connect(db.url()).await.unwrap())
        .await
        .with_connection_reuse();
    until("two calls on one connection", async || {
        acquired.store(0, SeqCst);
        for _ in 0..2 {
            Handler::Dedup.deliver(&store, "a").await.unwrap();
        }
        acquired.load(SeqCst) < 2
    })
    .await;
    assert_eq!(db.effects().await, ["a"]);
    within("the pool to close", store.pool().close()).await;
}

async fn a_runtime_that_idles_keeps_no_connection<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    let variants = [store.clone(), store.clone().with_connection_reuse()];
    for (n, other) in variants.into_iter().enumerate() {
        let second = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            assert_eq!(
                runtime
                    .block_on(Handler::Dedup.deliver(&other, &format!("m{n}")))
                    .unwrap(),
                APPLIED
            );
            runtime
        });
        let idle = second.await.unwrap();
        let redelivery = timeout(
            Duration::from_secs(30),
            Handler::Dedup.deliver(&store, &format!("m{n}")),
        )
        .await;
        idle.shutdown_background();
        assert_eq!(redelivery.expect("a connection").unwrap(), DUPLICATE);
    }
}

async fn a_transparent_error_keeps_its_kind<DB: TestBackend>(db: &TestDb<DB>) {
    #[derive(Debug, thiserror::Error)]
    enum Own {
        #[error(transparent)]
        Idem(#[from] idem_runtime::Error),
        #[error(transparent)]
        Sqlx(#[from] sqlx::Error),
    }

    let store = db.store().await;
    let blank = Handler::Dedup.deliver(&store, " ").await.unwrap_err();
    let blank: idem_runtime::Error = blank.downcast().unwrap();
    let refused = db.try_run("SELECT * FROM missing").await.unwrap_err();
    for (error, kind) in [
        (Own::Idem(blank.clone()), ErrorKind::InvalidKey),
        (Own::Sqlx(blank.into()), ErrorKind::InvalidKey),
        (
            Own::Idem(sqlx::Error::PoolTimedOut.into()),
            ErrorKind::Unavailable,
        ),
        (Own::Sqlx(refused), ErrorKind::Database),
    ] {
        assert_eq!(ErrorKind::of(&error), Some(kind), "{error:?}");
    }
}

async fn cancelled_statements_do_not_pile_up<DB: TestBackend>(db: &TestDb<DB>) {
    // MariaDB's `sleep` notices a closed connection, and a wait for a lock does not.
    const SLOW: &str = "UPDATE locked SET n = n + 1";
    let running = match DB::DIALECT {
        Dialect::Postgres => {
            "pg_stat_activity WHERE datname = current_database() AND state = 'active' AND query"
        }
        _ => "information_schema.processlist WHERE db = database() AND info",
    };
    let running = format!("SELECT count(*) FROM {running} = '{SLOW}'");
    db.run("CREATE TABLE locked (n INT); INSERT INTO locked VALUES (0)")
        .await;
    let (store, rivals) = (db.store_on(db.pool(3).await).await, db.pool(1).await);
    let mut rival = rivals.begin().await.unwrap();
    DB::on_connection(&mut rival, "UPDATE locked SET n = 1")
        .await
        .unwrap();

    for (round, route) in Route::BOTH.into_iter().cycle().take(4).enumerate() {
        let ids = [1, 2, 3].map(|n| format!("m{round}.{n}"));
        let calls = ids.iter().map(|id| {
            Handler::Dedup.run(&store, id, async |tx| {
                Ok(route.run(tx, SLOW).await.map(drop)?)
            })
        });
        tokio::select! {
            results = join_all(calls) => panic!("{results:?}"),
            () = until("the statements to wait", async || db.int(&running).await >= 3) => {}
        }
        assert!(db.int(&running).await <= 3, "round {round}");
        let ended = until("their sessions to end", async || {
            db.int(&running).await == 0
        });
        timeout(Duration::from_secs(30), ended)
            .await
            .expect("well before the server's own lock timeout");
    }
    assert_eq!(
        Handler::Dedup.deliver(&store, "m0.1").await.unwrap(),
        APPLIED
    );
}

async fn copies_wait_without_a_connection<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(2).await).await;
    for handler in Handler::GUARDED {
        let (id, pause) = (handler.id("slow"), Pause::default());
        let mut first = pin!(handler.deliver_paused(&store, &id, &pause, Ok(())));
        pause.reach(&mut first).await;
        let mut copies = pin!(try_join_all((0..200).map(|_| handler.deliver(&store, &id))));
        assert_waits(&mut copies).await;

        let other = handler.id("other");
        tokio::select! {
            copies = &mut copies => panic!("the copies went first: {copies:?}"),
            other = handler.deliver(&store, &other) => assert_eq!(other.unwrap(), APPLIED),
        }
        pause.resume();
        assert_eq!(
            tokio::try_join!(first, copies).unwrap(),
            (APPLIED, vec![DUPLICATE; 200])
        );
    }
}

/// Sessions that were read-only when the server was, as those to a former primary stay.
async fn unpooled_read_only_connections_are_replaced<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(5).await).await;
    let demote = match DB::DIALECT {
        Dialect::Postgres => "SET default_transaction_read_only = on",
        _ => "SET SESSION TRANSACTION READ ONLY",
    };
    for handler in Handler::ALL {
        for mut connection in try_join_all((0..5).map(|_| store.pool().acquire()))
            .await
            .unwrap()
        {
            DB::on_connection(&mut connection, demote).await.unwrap();
        }
        until("the pool to settle", async || store.pool().num_idle() == 5).await;
        for n in 0..10 {
            assert_eq!(
                handler.deliver(&store, &handler.id(n)).await.unwrap(),
                APPLIED
            );
        }
    }

    if DB::DIALECT == Dialect::Postgres {
        let operator = format!(
            "ALTER DATABASE {} SET default_transaction_read_only = on",
            db.name()
        );
        Server::<DB>::run(&operator).await.unwrap();
        for connection in try_join_all((0..5).map(|_| store.pool().acquire()))
            .await
            .unwrap()
        {
            connection.close().await.unwrap();
        }
        for handler in Handler::ALL {
            let call = handler.run(&store, "refused", async |tx| {
                Ok(record(&mut *tx, "refused").await?)
            });
            assert_fails(call.await, ErrorKind::Unavailable);
        }
    }
}
