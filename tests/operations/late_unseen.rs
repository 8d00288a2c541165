//! Late redeliveries for handlers that call out where the attribute cannot see it.

use anyhow::ensure;
use idem_runtime::middleware::IdempotencyKeys;
use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use idem_support::stripe::{FakeStripe, http_client};
use reqwest_middleware::ClientBuilder;

use crate::shop::{APPLIED, Order, Plan, Shop, order, refusal};

database_tests!(
    a_later_process_learns_it_from_the_first,
    a_running_process_learns_it_in_time,
    a_batch_learns_it_too,
);
database_tests!(no_call_is_made_if_its_record_fails);

async fn bill(stripe: &FakeStripe, order: &Order) -> anyhow::Result<()> {
    let client = ClientBuilder::new(http_client())
        .with(IdempotencyKeys::new())
        .build();
    let request = client.post(format!("{}/v1/charges", stripe.url()));
    request
        .form(&[("amount", "500")])
        .send()
        .await?
        .error_for_status()?;
    ensure!(order.plan == Plan::Succeed, "failed after the charge");
    Ok(())
}

#[idempotent(key = "id", strategy = "dedup_table", name = "unseen")]
async fn unseen<DB: TestBackend>(
    tx: &mut Tx<DB>,
    order: &Order,
    stripe: &FakeStripe,
) -> anyhow::Result<()> {
    bill(stripe, order).await?;
    Ok(record(&mut *tx, &order.id).await?)
}

async fn a_later_process_learns_it_from_the_first<DB: TestBackend>(db: &TestDb<DB>) {
    let shop = Shop::open(db).await;
    assert!(!shop.store.handler("unseen").await.unwrap().calls_out());
    unseen(
        &shop.store,
        &order("a", Plan::FailAfterCharge),
        &shop.stripe,
    )
    .await
    .unwrap_err();
    shop.expect_records(1).await;
    shop.pass_hours(48).await;

    let (later, again) = (db.store().await, order("a", Plan::Succeed));
    for store in [&shop.store, &later] {
        let error = refusal(unseen(store, &again, &shop.stripe).await);
        assert!(error.contains("`idem release unseen a`"), "{error}");
    }
    assert_eq!(shop.stripe.requests().len(), 1);

    shop.release("unseen", "a").await;
    assert_eq!(unseen(&later, &again, &shop.stripe).await.unwrap(), APPLIED);
}

/// The other store opened before anyone knew.
async fn a_running_process_learns_it_in_time<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(
        key = "id",
        strategy = "dedup_table",
        name = "unseen.brief",
        outbound_window = "4s"
    )]
    async fn brief<DB: TestBackend>(
        _tx: &mut Tx<DB>,
        order: &Order,
        stripe: &FakeStripe,
    ) -> anyhow::Result<()> {
        bill(stripe, order).await
    }

    let other = db.store().await;
    let shop = Shop::open(db).await;
    brief(
        &shop.store,
        &order("a", Plan::FailAfterCharge),
        &shop.stripe,
    )
    .await
    .unwrap_err();
    shop.expect_records(1).await;
    shop.pass_hours(48).await;

    refusal(brief(&other, &order("a", Plan::Succeed), &shop.stripe).await);
    assert_eq!(shop.stripe.requests().len(), 1);
}

async fn a_batch_learns_it_too<DB: TestBackend>(db: &TestDb<DB>) {
    let shop = Shop::open(db).await;
    let deliver = async |orders: &[Order]| {
        let call = |slot, order| unseen(slot, order, &shop.stripe);
        shop.store.batch(orders, call).await
    };
    let first = deliver(&[order("a", Plan::FailAfterCharge), order("b", Plan::Succeed)]).await;
    assert!(first[0].is_err() && first[1].is_ok());
    shop.expect_records(1).await;
    shop.pass_hours(48).await;

    let mut second = deliver(&[order("a", Plan::Succeed), order("c", Plan::Succeed)]).await;
    refusal(second.remove(0));
    assert_eq!(db.effects().await, ["b", "c"]);
    assert_eq!(shop.stripe.requests().len(), 3);
}

async fn no_call_is_made_if_its_record_fails<DB: TestBackend>(db: &TestDb<DB>) {
    db.store().await;
    db.run("DROP TABLE idem_attempts").await;
    let shop = Shop::open(db).await;
    unseen(&shop.store, &order("a", Plan::Succeed), &shop.stripe)
        .await
        .unwrap_err();
    assert_eq!(shop.stripe.requests().len(), 0);
}
