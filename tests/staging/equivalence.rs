//! Seeded bodies give the same outcomes and state staged, alone or in a batch, as in place and one by one.

use futures_util::future::LocalBoxFuture;
use idem_runtime::{Outcome, RunOn, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Rows, run};

use crate::tables::{self, Tables, Write};

database_tests!(staging_changes_no_outcome_and_no_state);

#[derive(Debug)]
enum Step {
    Staged(Write),
    Direct(Write),
    Read,
    Flush,
    Savepoint {
        write: Write,
        commits: bool,
    },
    /// Its failure is ignored.
    Nested(Message),
    Fail,
}

#[derive(Debug)]
struct Message {
    id: u8,
    entity_id: u8,
    version: u8,
    strategy: u8,
    steps: Vec<Step>,
}

impl Message {
    /// `mixed` is how many steps in a hundred are not staged, which ends a run of rows.
    fn random(rng: &mut fastrand::Rng, mixed: u8, may_nest: bool) -> Self {
        let mut steps = Vec::new();
        for _ in 0..rng.u8(..5) {
            let write = match rng.u8(..12) {
                0 => Write::Item(rng.i64(0..60)),
                1 => Write::ItemUnlessTaken(rng.i64(0..60)),
                2..6 => Write::Fold(rng.i64(0..6), rng.i64(0..100)),
                6 => Write::FoldByParameter(rng.i64(0..6), rng.i64(0..100)),
                _ => Write::Log(rng.i64(0..1000)),
            };
            steps.push(match (rng.u8(..100) < mixed, rng.u8(..8)) {
                (false, _) => Step::Staged(write),
                (true, 0) => Step::Direct(write),
                (true, 1) => Step::Flush,
                (true, 2) if rng.bool() => Step::Savepoint {
                    write,
                    commits: rng.bool(),
                },
                (true, 3) if may_nest => Step::Nested(Self::random(rng, 30, false)),
                (true, 4) => Step::Fail,
                (true, 5) => Step::Staged(Write::Part(-1)),
                (true, _) => Step::Read,
            });
            if let Some(&Step::Staged(Write::Item(id) | Write::ItemUnlessTaken(id))) = steps.last()
            {
                steps.push(Step::Staged(Write::Part(id)));
            }
        }
        Self {
            id: rng.u8(1..60),
            entity_id: rng.u8(1..4),
            version: rng.u8(..50),
            strategy: rng.u8(..6),
            steps,
        }
    }
}

/// Returns all that it read.
fn body<'a, DB: Tables>(
    tx: &'a mut Tx<DB>,
    message: &'a Message,
    stages: bool,
) -> LocalBoxFuture<'a, sqlx::Result<Rows>> {
    Box::pin(async move {
        let mut seen = Rows::new();
        for step in &message.steps {
            match step {
                Step::Staged(write) if stages => DB::stage(tx, *write),
                Step::Staged(write) | Step::Direct(write) => {
                    drop(run(&mut *tx, &DB::in_place(*write)).await?);
                }
                Step::Read => {
                    let sums = "SELECT count(*), (SELECT sum(n) FROM folds), (SELECT count(*) FROM parts) FROM log";
                    seen.extend(run(&mut *tx, sums).await?);
                }
                Step::Flush => tx.flush().await?,
                Step::Savepoint { write, commits } => {
                    let mut savepoint = tx.begin().await?;
                    if DB::on_connection(&mut savepoint, &DB::in_place(*write))
                        .await
                        .is_ok()
                        && *commits
                    {
                        savepoint.commit().await?;
                    }
                }
                Step::Nested(inner) => seen.push(vec![format!(
                    "{:?}",
                    deliver(&mut *tx, inner, stages).await
                )]),
                Step::Fail => return Err(sqlx::Error::RowNotFound),
            }
        }
        Ok(seen)
    })
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn dedup<DB: Tables>(tx: &mut Tx<DB>, message: &Message, stages: bool) -> sqlx::Result<Rows> {
    body(tx, message, stages).await
}

#[idempotent(key = "id", strategy = "versioned")]
async fn versioned<DB: Tables>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<Rows> {
    body(tx, message, stages).await
}

#[idempotent(key = "id", strategy = "natural")]
async fn natural<DB: Tables>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<Rows> {
    body(tx, message, stages).await
}

async fn deliver<DB: Tables>(
    on: impl RunOn<DB>,
    message: &Message,
    stages: bool,
) -> Option<Outcome<Rows>> {
    let outcome = match message.strategy {
        0 => versioned(on, message, stages).await,
        1 => natural(on, message, stages).await,
        _ => dedup(on, message, stages).await,
    };
    outcome.ok()
}

async fn take_state<DB: Tables>(db: &TestDb<DB>) -> ([Rows; 4], i64) {
    let state = (
        tables::state(db).await,
        db.int("SELECT count(*) FROM idem_claims").await,
    );
    let empty = [
        "log",
        "parts",
        "items",
        "folds",
        "idem_claims",
        "idem_versions",
    ]
    .map(|table| format!("DELETE FROM {table}"));
    db.run(&empty.join(";")).await;
    state
}

async fn staging_changes_no_outcome_and_no_state<DB: Tables>(db: &TestDb<DB>) {
    tables::create(db).await;
    let pool = db.pool(2).await;
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mixed = [0, 3, 10, 40][rng.usize(..4)];
        let messages: Vec<_> = (0..30)
            .map(|_| Message::random(&mut rng, mixed, true))
            .collect();
        // A new store each time, since one that met failures stops forming groups for a while.
        let store = db.store_on(pool.clone()).await;
        let one_by_one = async |stages| {
            let mut outcomes = Vec::new();
            for message in &messages {
                outcomes.push(deliver(&store, message, stages).await);
            }
            (outcomes, take_state(db).await)
        };
        let in_place = one_by_one(false).await;
        assert_eq!(one_by_one(true).await, in_place, "alone, seed {seed}");
        let outcomes = store
            .batch(&messages, |slot, message| deliver(slot, message, true))
            .await;
        assert_eq!(
            (outcomes, take_state(db).await),
            in_place,
            "in a batch, seed {seed}"
        );
    }
}
