//! The partitioned layout over weeks, with maintenance that runs, stops or is killed.

use std::time::Duration;

use idem_runtime::{ErrorKind, Store};
use idem_support::database::{Server, TestDb, pool_options};
use idem_support::wait::until;
use reqwest::Url;
use sqlx::Postgres;

use crate::harness::{
    APPLIED, DAY, DUPLICATE, Keeps, Transaction, counts, partitioned, prune_at, prune_for, run_now,
    stages,
};

macro_rules! partitioned_tests {
    ($($test:ident),* $(,)?) => {
        mod postgres {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                let db = super::partitioned("read committed").await;
                Box::pin(super::$test(&db, db.store().await)).await;
                db.remove().await;
            }
        )*}
    };
}

partitioned_tests!(
    every_retention_is_honoured_day_by_day,
    partitions_widen_with_the_retention,
    claims_kept_forever_need_one_partition,
    a_raised_retention_saves_sealed_claims,
    maintenance_may_stop_for_weeks,
    maintenance_may_be_killed_anywhere,
    a_killed_detach_is_finished_and_stalls_no_claim,
    a_table_rewritten_while_claims_are_carried_loses_none,
    a_claim_forgotten_while_it_is_carried_is_gone,
    a_role_without_ddl_rights_claims_but_cannot_roll_over,
);

async fn every_retention_is_honoured_day_by_day(db: &TestDb<Postgres>, store: Store<Postgres>) {
    let mut dropped = 0;
    for day in 0..40 {
        db.set_claim_clock(day * DAY + day).await;
        let foretold = store.prune().dry_run().await.unwrap();
        let report = store.prune().await.unwrap();
        assert_eq!(report, foretold, "day {day}");
        dropped += report.partitions_dropped;

        // A week's claims go with their partition, which was sealed a day after they were made.
        let expected = [("day", 1, 1), ("week", 8, 4), ("month", 35, 1)];
        let expected = expected.iter().filter(|(_, after, _)| day >= *after);
        let expected = expected.map(|&(name, _, claims)| (name.to_owned(), claims));
        assert_eq!(report.claims, expected.collect(), "day {day}");
        assert!(stages(db).await.len() <= 8);

        for id in 0..4 {
            Keeps::Week
                .expect(&store, &format!("{day} {id}"), APPLIED)
                .await;
        }
        for (handler, days) in [(Keeps::Day, 0), (Keeps::Month, 34), (Keeps::Forever, 99)] {
            handler.expect(&store, &day.to_string(), APPLIED).await;
            let oldest = (day - days).max(0).to_string();
            handler.expect(&store, &oldest, DUPLICATE).await;
        }
        let oldest = format!("{} 0", (day - 7).max(0));
        Keeps::Week.expect(&store, &oldest, DUPLICATE).await;
    }
    assert_eq!(dropped, 32);
    let tables = "SELECT count(*) FROM pg_tables WHERE tablename ~ '^idem_claims_'";
    assert_eq!(db.int(tables).await, 9);
}

async fn partitions_widen_with_the_retention(db: &TestDb<Postgres>, store: Store<Postgres>) {
    for day in 0..50 {
        prune_at(db, &store, day * DAY + day).await;
        Keeps::Month.expect(&store, &day.to_string(), APPLIED).await;
    }
    let sizes = "SELECT count(*) FROM idem_claims GROUP BY part ORDER BY part";
    assert_eq!(db.column(sizes).await, ["5"; 8]);
}

async fn claims_kept_forever_need_one_partition(db: &TestDb<Postgres>, store: Store<Postgres>) {
    Keeps::Forever.expect(&store, "a", APPLIED).await;
    prune_at(db, &store, 10_000 * DAY).await;
    assert_eq!(stages(db).await, ["open"]);
    Keeps::Forever.expect(&store, "a", DUPLICATE).await;
}

async fn a_raised_retention_saves_sealed_claims(db: &TestDb<Postgres>, store: Store<Postgres>) {
    Keeps::Week.expect(&store, "a", APPLIED).await;
    prune_at(db, &store, DAY).await;
    db.run("UPDATE idem_handlers SET retention_secs = 100 * 86400 WHERE name = 'week'")
        .await;
    prune_at(db, &store, 99 * DAY).await;
    Keeps::Week.expect(&store, "a", DUPLICATE).await;
    prune_at(db, &store, 102 * DAY).await;
    Keeps::Week.expect(&store, "a", APPLIED).await;
}

async fn maintenance_may_stop_for_weeks(db: &TestDb<Postgres>, store: Store<Postgres>) {
    for day in 0..45 {
        db.set_claim_clock(day * DAY).await;
        if day < 4 {
            store.prune().await.unwrap();
        }
        Keeps::Week.expect(&store, &day.to_string(), APPLIED).await;
        Keeps::Week.expect(&store, "0", DUPLICATE).await;
    }

    let report = store.prune().await.unwrap();
    assert_eq!(report.claims, counts([("week", 37)]));
    assert_eq!((report.partitions_added, report.partitions_dropped), (1, 3));
    Keeps::Week.expect(&store, "37", DUPLICATE).await;
    Keeps::Week.expect(&store, "36", APPLIED).await;
}

/// Makes partition 1 due to be dropped, with a claim in it that must survive.
async fn expire_first_partition(db: &TestDb<Postgres>, store: &Store<Postgres>) {
    for (handler, id) in [
        (Keeps::Day, "a"),
        (Keeps::Day, "b"),
        (Keeps::Forever, "kept"),
    ] {
        handler.expect(store, id, APPLIED).await;
    }
    prune_at(db, store, DAY).await;
    db.set_claim_clock(3 * DAY).await;
}

async fn maintenance_may_be_killed_anywhere(db: &TestDb<Postgres>, store: Store<Postgres>) {
    expire_first_partition(db, &store).await;
    let node = db.store_on(db.pool(1).await).await;
    // Each prune gets a little further than the last before it is dropped.
    for polls in 1_u32.. {
        let finished = prune_for(polls, &node).await;
        Keeps::Forever.expect(&store, "kept", DUPLICATE).await;
        Keeps::Week
            .expect(&store, &polls.to_string(), APPLIED)
            .await;
        Keeps::Week.expect(&store, "1", DUPLICATE).await;
        if finished {
            break;
        }
    }
    assert_eq!(stages(db).await, ["sealed", "open"]);
    Keeps::Day.expect(&store, "a", APPLIED).await;
}

async fn a_killed_detach_is_finished_and_stalls_no_claim(
    db: &TestDb<Postgres>,
    store: Store<Postgres>,
) {
    expire_first_partition(db, &store).await;
    let bystander = Transaction::begin(&store).await;
    let impatient = store.clone().with_guard_wait(Duration::ZERO);
    assert!(impatient.prune().await.unwrap().postponed);
    let running = Transaction::begin(&store).await;
    running.deliver(Keeps::Week, "slow").await.unwrap();
    bystander.commit().await;

    let kill = async {
        let pending = "SELECT count(*) FROM pg_inherits WHERE inhdetachpending";
        until("a detach", async || db.int(pending).await == 1).await;
        Keeps::Week.expect(&store, "meanwhile", APPLIED).await;
        Keeps::Forever.expect(&store, "kept", DUPLICATE).await;
        db.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND query LIKE 'ALTER TABLE%CONCURRENTLY'",
        )
        .await;
    };
    let (killed, ()) = tokio::join!(impatient.prune(), kill);
    assert!(killed.map_or(true, |report| report.postponed));
    running.commit().await;

    let report = store.prune().await.unwrap();
    assert_eq!(report.claims, counts([("day", 2)]));
    assert_eq!(report.partitions_dropped, 1);
    Keeps::Forever.expect(&store, "kept", DUPLICATE).await;
}

async fn a_table_rewritten_while_claims_are_carried_loses_none(
    db: &TestDb<Postgres>,
    store: Store<Postgres>,
) {
    expire_first_partition(db, &store).await;
    db.run(
        "INSERT INTO idem_claims SELECT gen_random_uuid(), id, 0, NULL, 1
         FROM generate_series(1, 9000) n JOIN idem_handlers ON name = CASE n % 5 WHEN 0 THEN 'forever' ELSE 'day' END",
    )
    .await;

    let mut rewritten = false;
    let prune = store.prune().on_progress(|progress| {
        if progress.table == "idem_claims_1" && !std::mem::replace(&mut rewritten, true) {
            run_now(db, "CLUSTER idem_claims_1 USING idem_claims_1_pkey");
        }
    });
    assert_eq!(prune.await.unwrap().partitions_dropped, 1);
    assert_eq!(db.int("SELECT count(*) FROM idem_claims_0").await, 1801);
}

async fn a_claim_forgotten_while_it_is_carried_is_gone(
    db: &TestDb<Postgres>,
    store: Store<Postgres>,
) {
    expire_first_partition(db, &store).await;
    // Holds the copy up after its statement has read the claim.
    db.run(
        "CREATE TABLE gate ();
         CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP;
             RETURN NEW;
         END $$;
         CREATE TRIGGER pause BEFORE INSERT ON idem_claims_0 FOR EACH ROW EXECUTE FUNCTION pause()",
    )
    .await;
    let waits_for = async |event| {
        let waiting = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = '{event}'"
        );
        db.int(&waiting).await > 0
    };
    let forget = async {
        until("the copy", async || waits_for("PgSleep").await).await;
        let forget = tokio::spawn({
            let store = store.clone();
            async move { store.handler("forever").await?.forget(&["kept"]).await }
        });
        until("its turn", async || {
            forget.is_finished() || waits_for("advisory").await
        })
        .await;
        db.run("INSERT INTO gate DEFAULT VALUES").await;
        forget.await.unwrap()
    };
    let (pruned, forgotten) = tokio::join!(store.prune(), forget);
    assert!(pruned.is_ok() && forgotten.unwrap());
    Keeps::Forever.expect(&store, "kept", APPLIED).await;
}

async fn a_role_without_ddl_rights_claims_but_cannot_roll_over(
    db: &TestDb<Postgres>,
    store: Store<Postgres>,
) {
    let name = db.name();
    db.run(&format!(
        "CREATE USER {name} PASSWORD '{name}';
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {name}"
    ))
    .await;
    let mut url = Url::parse(db.url()).unwrap();
    url.set_username(name).unwrap();
    url.set_password(Some(name)).unwrap();
    let pool = pool_options(2).connect(url.as_str()).await.unwrap();
    let limited = db.store_on(pool).await;

    Keeps::Week.expect(&limited, "a", APPLIED).await;
    prune_at(db, &store, DAY).await;
    Keeps::Week.expect(&limited, "a", DUPLICATE).await;
    Keeps::Day.expect(&limited, "b", APPLIED).await;

    db.set_claim_clock(3 * DAY).await;
    let refusal = limited.prune().await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Database);
    assert!(refusal.to_string().contains("role that owns"), "{refusal}");
    Keeps::Day.expect(&limited, "b", APPLIED).await;

    limited.pool().close().await;
    db.run(&format!("DROP OWNED BY {name}")).await;
    let removal = format!("DROP USER {name}");
    Server::<Postgres>::run(&removal).await.unwrap();
}
