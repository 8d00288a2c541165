//! Late redeliveries of a message whose handler ran inside another's transaction.

use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use idem_support::stripe::FakeStripe;

use crate::shop::{APPLIED, Handled, Order, Plan, Shop, Strategy, order, refusal};

database_tests!(
    the_error_releases_both_messages,
    the_inner_message_is_late_under_any_caller,
    a_failure_that_the_caller_ignored_stays_on_record,
    a_message_that_failed_alone_is_late_when_nested,
    a_commit_clears_both_records,
);

struct Checkout {
    id: &'static str,
    strategy: Strategy,
    order: Order,
    ignores_failure: bool,
}

#[idempotent(key = "id", strategy = "dedup_table", name = "checkout")]
async fn checkout<DB: TestBackend>(
    tx: &mut Tx<DB>,
    cart: &Checkout,
    stripe: &FakeStripe,
) -> anyhow::Result<()> {
    match cart.strategy.charge(&mut *tx, &cart.order, stripe).await {
        Err(error) if !cart.ignores_failure => Err(error),
        _ => Ok(()),
    }
}

async fn check_out<DB: TestBackend>(
    shop: &Shop<'_, DB>,
    id: &'static str,
    strategy: Strategy,
    plan: Plan,
) -> Handled {
    let cart = Checkout {
        id,
        strategy,
        order: order("o", plan),
        ignores_failure: false,
    };
    checkout(&shop.store, &cart, &shop.stripe).await
}

async fn the_error_releases_both_messages<DB: TestBackend>(db: &TestDb<DB>) {
    let mut shop = Shop::open(db).await;
    // No record can be written beside the transaction, and none may wait for it.
    shop.store = db.store_on(db.pool(1).await).await;
    check_out(&shop, "c", Strategy::Dedup, Plan::FailAfterCharge)
        .await
        .unwrap_err();
    shop.expect_records(2).await;
    shop.pass_hours(48).await;

    let error = refusal(check_out(&shop, "c", Strategy::Dedup, Plan::Succeed).await);
    assert!(
        error.contains("`idem release checkout c && idem release charge.dedup o`"),
        "{error}"
    );
    assert_eq!(shop.charges(), 1);

    shop.release("checkout", "c").await;
    shop.release("charge.dedup", "o").await;
    assert_eq!(
        check_out(&shop, "c", Strategy::Dedup, Plan::Succeed)
            .await
            .unwrap(),
        APPLIED
    );
    assert_eq!(db.effects().await, ["o"]);
}

async fn the_inner_message_is_late_under_any_caller<DB: TestBackend>(db: &TestDb<DB>) {
    let shop = Shop::open(db).await;
    for strategy in Strategy::ALL {
        check_out(&shop, strategy.handler(), strategy, Plan::FailAfterCharge)
            .await
            .unwrap_err();
    }
    shop.expect_records(6).await;
    shop.pass_hours(48).await;

    for strategy in Strategy::ALL {
        refusal(check_out(&shop, "another", strategy, Plan::Succeed).await);
        refusal(shop.deliver(strategy, "o", Plan::Succeed).await);
    }
    assert_eq!(shop.charges(), 3);
}

async fn a_failure_that_the_caller_ignored_stays_on_record<DB: TestBackend>(db: &TestDb<DB>) {
    for strategy in Strategy::ALL {
        let shop = Shop::open(db).await;
        let order = order("o", Plan::FailAfterCharge);
        let cart = Checkout {
            id: strategy.handler(),
            strategy,
            order,
            ignores_failure: true,
        };
        assert_eq!(
            checkout(&shop.store, &cart, &shop.stripe).await.unwrap(),
            APPLIED
        );
        shop.pass_hours(48).await;

        refusal(shop.deliver(strategy, "o", Plan::Succeed).await);
        assert_eq!(shop.charges(), 1);
    }
}

async fn a_message_that_failed_alone_is_late_when_nested<DB: TestBackend>(db: &TestDb<DB>) {
    for (strategy, charges_on_record) in Strategy::ALL.into_iter().zip(1..) {
        let shop = Shop::open(db).await;
        shop.deliver(strategy, "o", Plan::FailAfterCharge)
            .await
            .unwrap_err();
        shop.pass_hours(48).await;

        let error = refusal(check_out(&shop, "c", strategy, Plan::Succeed).await);
        assert!(!error.contains("release checkout"), "{error}");
        assert_eq!(shop.charges(), 1);
        shop.expect_records(charges_on_record).await;
    }
}

async fn a_commit_clears_both_records<DB: TestBackend>(db: &TestDb<DB>) {
    for strategy in [Strategy::Dedup, Strategy::Versioned] {
        let (shop, id) = (Shop::open(db).await, strategy.handler());
        check_out(&shop, id, strategy, Plan::FailAfterCharge)
            .await
            .unwrap_err();
        shop.expect_records(2).await;

        assert_eq!(
            check_out(&shop, id, strategy, Plan::Succeed).await.unwrap(),
            APPLIED
        );
        assert_eq!(db.int("SELECT count(*) FROM idem_attempts").await, 0);
        assert_eq!(shop.charges(), 1);
    }
}
