//! Calls that share a transaction.

use std::collections::HashMap;

use anyhow::Result;
use idem_runtime::{ErrorKind, Outcome, Reply, Slot, Tx, idempotent, stage};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::proxy::Proxy;
use idem_support::sql::TestBackend;

use crate::harness::{Payment, Receipt, applied, kind, new_label, pay, payment, stored_replies};

database_tests!(
    a_batch_replays_as_its_calls_would_one_by_one,
    large_replies_fit_in_a_groups_statements
);
database_tests!(servers: a_groups_replies_share_their_round_trips);

#[idempotent(key = "id", strategy = "dedup_table")]
async fn forward<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    inner: &Payment,
) -> Result<Reply<Receipt>> {
    pay(&mut *tx, inner).await
}

/// Seeded scripts of copies, conflicts, failures and nested calls, against a model of single calls.
async fn a_batch_replays_as_its_calls_would_one_by_one<DB: TestBackend>(db: &TestDb<DB>) {
    let pool = db.pool(2).await;
    let mut committed = HashMap::<String, (i64, Receipt)>::new();
    for seed in 0..30 {
        // A new store each time, since one that met failures stops forming groups for a while.
        let store = db.store_on(pool.clone()).await;
        let mut random = fastrand::Rng::with_seed(seed);
        let script: Vec<_> = (0..12)
            .map(|place| {
                let message = Payment {
                    // Half of these were in the last script too.
                    id: format!("p{}", 4 * seed + random.u64(..8)),
                    amount: (random.u8(..8) == 0).into(),
                    fails: random.u8(..16) == 0,
                    note: format!("{seed}.{place}"),
                };
                (message, random.u8(..6) == 0)
            })
            .collect();
        let call = async |slot: Slot<DB>, (message, nests): &(Payment, bool)| {
            if *nests {
                let outcome = forward(slot, &format!("via {}", message.note), message).await;
                outcome.map(Outcome::applied).map(Option::unwrap)
            } else {
                pay(slot, message).await
            }
        };
        for ((message, _), result) in script.iter().zip(store.batch(&script, call).await) {
            match committed.get(&message.id) {
                Some((amount, _)) if *amount != message.amount => {
                    assert_eq!(kind(result), Some(ErrorKind::KeyConflict), "{message:?}");
                }
                Some((_, first)) => {
                    assert_eq!(
                        result.unwrap(),
                        Reply::Replayed(first.clone()),
                        "{message:?}"
                    );
                }
                None if message.fails => assert!(result.is_err(), "{message:?}"),
                None => {
                    committed.insert(message.id.clone(), (message.amount, applied(result)));
                }
            }
        }
    }
    let mut runs: Vec<_> = committed.into_values().map(|(_, it)| it.run).collect();
    runs.sort();
    assert_eq!(db.effects().await, runs);
    assert_eq!(stored_replies(db).await, i64::try_from(runs.len()).unwrap());
}

async fn large_replies_fit_in_a_groups_statements<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    // Together more than MariaDB's packet of 16 MiB.
    let messages: Vec<_> = (0..70)
        .map(|index| Payment {
            note: "x".repeat(250_000),
            ..payment(&format!("p{index}"))
        })
        .collect();
    let firsts = store.batch(&messages, pay).await;
    for (first, again) in firsts.into_iter().zip(store.batch(&messages, pay).await) {
        assert!(again.unwrap() == Reply::Replayed(applied(first)));
    }
}

async fn a_groups_replies_share_their_round_trips<DB: TestBackend>(db: &TestDb<DB>)
where
    String: for<'q> sqlx::Encode<'q, DB> + sqlx::Type<DB>,
{
    #[idempotent(key = "id", strategy = "dedup_table", replay = "1h")]
    async fn scan<DB: TestBackend>(tx: &mut Tx<DB>, id: &String) -> Result<String>
    where
        String: for<'q> sqlx::Encode<'q, DB> + sqlx::Type<DB>,
    {
        let label = new_label(id);
        stage!(tx, "INSERT INTO effects (label) VALUES ($1)", label.clone());
        Ok(label)
    }

    let proxy = Proxy::start(db.url());
    let pool = sqlx::Pool::<DB>::connect(proxy.url()).await.unwrap();
    let store = db.store_on(pool).await;
    let ids: Vec<_> = (0..1000).map(|index| format!("s{index:03}")).collect();
    let before = proxy.round_trips();
    let firsts = store.batch(&ids, scan).await;
    let repeats = store.batch(&ids, scan).await;
    let round_trips = proxy.round_trips() - before;
    assert!(round_trips < 1000, "{round_trips} for 2,000 calls");

    let firsts: Vec<_> = firsts.into_iter().map(applied).collect();
    assert_eq!(db.effects().await, firsts);
    for (first, again) in firsts.into_iter().zip(repeats) {
        assert_eq!(again.unwrap(), Reply::Replayed(first));
    }
}
