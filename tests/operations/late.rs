//! A message that returns after the provider has forgotten its key.

use futures_util::future::join_all;
use idem_runtime::{Outcome, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use idem_support::stripe::FakeStripe;

use crate::shop::{APPLIED, Order, Plan, Shop, Strategy, order, pay, refusal};

database_tests!(
    no_second_charge_until_released,
    within_the_window_the_key_is_reused,
    the_window_counts_from_the_first_run,
    a_run_that_takes_no_key_leaves_no_record,
    copies_that_take_no_key_leave_the_record_of_one_that_did,
    concurrent_copies_charge_once,
    a_claim_answers_however_late,
    a_natural_handler_is_refused_late_even_after_it_committed,
    versions_and_scopes_are_late_apart,
    the_error_names_a_given_key,
    no_run_begins_without_its_record,
    handlers_that_never_call_out_write_nothing,
);

async fn no_second_charge_until_released<DB: TestBackend>(db: &TestDb<DB>) {
    for strategy in Strategy::ALL {
        let (shop, id) = (Shop::open(db).await, strategy.handler());
        shop.deliver(strategy, id, Plan::FailAfterCharge)
            .await
            .unwrap_err();
        shop.pass_hours(48).await;

        for _ in 0..2 {
            let error = refusal(shop.deliver(strategy, id, Plan::Succeed).await);
            let sent = shop.stripe.requests()[0].key.clone().unwrap();
            assert!(error.contains(&sent), "{error}");
            assert!(
                error.contains(&format!("`idem release {id} {id}")),
                "{error}"
            );
        }
        assert_eq!(shop.stripe.requests().len(), 1);
        assert!(!db.effects().await.contains(&id.to_owned()));

        shop.release(id, id).await;
        assert_eq!(
            shop.deliver(strategy, id, Plan::Succeed).await.unwrap(),
            APPLIED
        );
        assert_eq!(shop.charges(), 2);
    }
    assert_eq!(db.effects().await.len(), 3);
}

async fn within_the_window_the_key_is_reused<DB: TestBackend>(db: &TestDb<DB>) {
    for strategy in Strategy::ALL {
        let shop = Shop::open(db).await;
        shop.deliver(strategy, "a", Plan::FailAfterCharge)
            .await
            .unwrap_err();
        assert_eq!(shop.store.unresolved_attempts(9).await.unwrap().len(), 1);
        shop.pass_hours(23).await;

        assert_eq!(
            shop.deliver(strategy, "a", Plan::Succeed).await.unwrap(),
            APPLIED
        );
        assert_eq!((shop.stripe.requests().len(), shop.charges()), (2, 1));
        assert_eq!(shop.store.unresolved_attempts(9).await.unwrap(), []);
    }
}

async fn the_window_counts_from_the_first_run<DB: TestBackend>(db: &TestDb<DB>) {
    let shop = Shop::open(db).await;
    for _ in 0..2 {
        shop.deliver(Strategy::Dedup, "a", Plan::FailAfterCharge)
            .await
            .unwrap_err();
        shop.pass_hours(13).await;
    }
    refusal(shop.deliver(Strategy::Dedup, "a", Plan::Succeed).await);
    assert_eq!(shop.charges(), 1);
}

async fn a_run_that_takes_no_key_leaves_no_record<DB: TestBackend>(db: &TestDb<DB>) {
    let shop = Shop::open(db).await;
    for strategy in Strategy::ALL {
        shop.deliver(strategy, "failed", Plan::FailBeforeKey)
            .await
            .unwrap_err();
        shop.deliver(strategy, "free", Plan::SucceedWithoutKey)
            .await
            .unwrap();
    }
    shop.expect_records(0).await;
    shop.pass_hours(48).await;
    for strategy in Strategy::ALL {
        assert_eq!(
            shop.deliver(strategy, "failed", Plan::Succeed)
                .await
                .unwrap(),
            APPLIED
        );
    }
}

async fn copies_that_take_no_key_leave_the_record_of_one_that_did<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let shop = Shop::open(db).await;
    let plans = [
        Plan::FailBeforeKey,
        Plan::FailAfterCharge,
        Plan::FailBeforeKey,
        Plan::FailBeforeKey,
    ];
    for strategy in Strategy::ALL {
        let copies = join_all(plans.map(|plan| shop.deliver(strategy, "a", plan))).await;
        assert!(copies.iter().all(Result::is_err));
    }
    shop.expect_records(3).await;
    shop.pass_hours(48).await;

    for strategy in Strategy::ALL {
        let copies =
            join_all([Plan::Succeed; 4].map(|plan| shop.deliver(strategy, "a", plan))).await;
        for copy in copies {
            refusal(copy);
        }
    }
    shop.expect_records(3).await;
    assert_eq!(shop.charges(), 3);
}

async fn concurrent_copies_charge_once<DB: TestBackend>(db: &TestDb<DB>) {
    for strategy in [Strategy::Dedup, Strategy::Versioned] {
        let shop = Shop::open(db).await;
        let copies =
            join_all([Plan::Succeed; 12].map(|plan| shop.deliver(strategy, "a", plan))).await;
        let applied = copies
            .into_iter()
            .filter_map(|copy| copy.unwrap().applied());
        assert_eq!((applied.count(), shop.stripe.requests().len()), (1, 1));
        assert_eq!(db.int("SELECT count(*) FROM idem_attempts").await, 0);
    }
}

async fn a_claim_answers_however_late<DB: TestBackend>(db: &TestDb<DB>) {
    for strategy in [Strategy::Dedup, Strategy::Versioned] {
        let shop = Shop::open(db).await;
        shop.deliver(strategy, "a", Plan::Succeed).await.unwrap();
        shop.pass_hours(48).await;
        assert_eq!(
            shop.deliver(strategy, "a", Plan::Succeed).await.unwrap(),
            Outcome::Duplicate
        );
        assert_eq!(shop.stripe.requests().len(), 1);
    }
}

async fn a_natural_handler_is_refused_late_even_after_it_committed<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let shop = Shop::open(db).await;
    shop.deliver(Strategy::Natural, "a", Plan::Succeed)
        .await
        .unwrap();
    assert_eq!(shop.store.unresolved_attempts(9).await.unwrap(), []);
    shop.pass_hours(48).await;
    refusal(shop.deliver(Strategy::Natural, "a", Plan::Succeed).await);
    assert_eq!(shop.charges(), 1);
}

async fn versions_and_scopes_are_late_apart<DB: TestBackend>(db: &TestDb<DB>) {
    let shop = Shop::open(db).await;
    let tenant = shop.store.scoped("acme");
    let deliver = async |store, version, plan| {
        let order = Order {
            version,
            ..order("a", plan)
        };
        Strategy::Versioned
            .charge(store, &order, &shop.stripe)
            .await
    };
    deliver(&tenant, 7, Plan::FailAfterCharge)
        .await
        .unwrap_err();
    shop.pass_hours(48).await;

    let error = refusal(deliver(&tenant, 7, Plan::Succeed).await);
    assert!(
        error.contains("`idem release charge.versioned a --scope acme --version=7`"),
        "{error}"
    );
    assert_eq!(
        deliver(&shop.store, 7, Plan::Succeed).await.unwrap(),
        APPLIED
    );
    assert_eq!(deliver(&tenant, 8, Plan::Succeed).await.unwrap(), APPLIED);
    assert_eq!(
        deliver(&tenant, 7, Plan::Succeed).await.unwrap(),
        Outcome::Stale
    );
    shop.expect_records(0).await;
}

async fn the_error_names_a_given_key<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(
        key = "id",
        strategy = "dedup_table",
        name = "given",
        outbound_window = "6h"
    )]
    async fn given<DB: TestBackend>(
        tx: &mut Tx<DB>,
        id: &str,
        stripe: &FakeStripe,
    ) -> anyhow::Result<()> {
        pay(stripe, tx.outbound_key_as("charge", "their-key")?).await?;
        anyhow::bail!("failed after the charge of {id}")
    }

    let shop = Shop::open(db).await;
    given(&shop.store, "a", &shop.stripe).await.unwrap_err();
    shop.pass_hours(7).await;
    let error = refusal(given(&shop.store, "a", &shop.stripe).await);
    assert!(
        error.contains("more than 6h ago") && error.contains("outbound key \"their-key\""),
        "{error}"
    );
}

async fn no_run_begins_without_its_record<DB: TestBackend>(db: &TestDb<DB>) {
    let shop = Shop::open(db).await;
    db.run("DROP TABLE idem_attempts").await;
    for strategy in Strategy::ALL {
        shop.deliver(strategy, "a", Plan::Succeed)
            .await
            .unwrap_err();
    }
    assert_eq!(shop.stripe.requests(), []);
}

async fn handlers_that_never_call_out_write_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "id", strategy = "dedup_table", name = "quiet.outer")]
    async fn outer<DB: TestBackend>(tx: &mut Tx<DB>, order: &Order) -> sqlx::Result<()> {
        inner(&mut *tx, order).await.map(drop)
    }

    #[idempotent(key = "id", strategy = "natural", name = "quiet.inner")]
    async fn inner<DB: TestBackend>(tx: &mut Tx<DB>, order: &Order) -> sqlx::Result<()> {
        record(&mut *tx, &order.id).await
    }

    let store = db.store().await;
    // Any statement on it would now fail the call.
    db.run("DROP TABLE idem_attempts").await;
    assert_eq!(
        outer(&store, &order("a", Plan::Succeed)).await.unwrap(),
        APPLIED
    );
    assert_eq!(
        inner(&store, &order("b", Plan::Succeed)).await.unwrap(),
        APPLIED
    );
    for name in ["quiet.outer", "quiet.inner"] {
        assert!(!store.handler(name).await.unwrap().calls_out());
    }
}
