//! A handler that can ask its provider settles a late redelivery by itself.

use std::sync::Mutex;

use anyhow::{Result, ensure};
use idem_runtime::{OutboundKey, Outcome, Reconciled, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};

use crate::shop::{Plan, Shop, pay};

database_tests!(a_late_call_is_made_only_if_the_provider_never_got_it);

/// The fake's charges by reference, which outlive its keys. `None` while it cannot be searched.
type References = Mutex<Option<Vec<OutboundKey>>>;

/// Returns whether it asked.
#[idempotent(key = "id", strategy = "dedup_table", calls_out = true)]
async fn charge<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    plan: Option<Plan>,
    shop: &Shop<'_, DB>,
    references: &References,
) -> Result<bool> {
    let mut asked = false;
    let find = async |key| {
        asked = true;
        let found = references
            .lock()
            .unwrap()
            .as_ref()
            .map(|known| known.contains(&key));
        Ok::<_, anyhow::Error>(
            found
                .ok_or(anyhow::anyhow!("search is down"))?
                .then_some(()),
        )
    };
    if let Reconciled::Call(key) = tx.reconcile("charge", find).await? {
        ensure!(plan.is_some(), "the request never left");
        pay(&shop.stripe, key.clone()).await?;
        references.lock().unwrap().get_or_insert_default().push(key);
    }
    ensure!(plan == Some(Plan::Succeed), "failed after the charge");
    record(&mut *tx, id).await?;
    Ok(asked)
}

async fn a_late_call_is_made_only_if_the_provider_never_got_it<DB: TestBackend>(db: &TestDb<DB>) {
    let (shop, references) = (Shop::open(db).await, References::default());
    let deliver = async |id, plan| charge(&shop.store, id, plan, &shop, &references).await;
    assert_eq!(
        deliver("prompt", Some(Plan::Succeed)).await.unwrap(),
        Outcome::Applied(false)
    );
    deliver("charged", Some(Plan::FailAfterCharge))
        .await
        .unwrap_err();
    deliver("unsent", None).await.unwrap_err();
    shop.pass_hours(48).await;

    let known = references.lock().unwrap().take();
    assert_eq!(
        deliver("charged", Some(Plan::Succeed))
            .await
            .unwrap_err()
            .to_string(),
        "search is down"
    );
    *references.lock().unwrap() = known;
    for id in ["charged", "unsent"] {
        assert_eq!(
            deliver(id, Some(Plan::Succeed)).await.unwrap(),
            Outcome::Applied(true)
        );
    }
    assert_eq!((shop.charges(), db.effects().await.len()), (3, 3));
    assert_eq!(db.int("SELECT count(*) FROM idem_attempts").await, 0);
}
