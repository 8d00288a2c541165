//! Outbound keys that change between deliveries, or that two messages share.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use idem_runtime::middleware::IdempotencyKeys;
use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record, run};
use idem_support::stripe::{FakeStripe, http_client};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use uuid::Uuid;

use crate::harness::{DEPOSITS, Deposit, assert_says, assert_shown_by, check, emptied, kit};

database_tests!(
    a_step_that_counts_attempts_is_caught,
    a_given_key_that_is_random_or_shared_is_caught,
    a_random_header_is_caught_and_a_derived_one_passes,
    a_natural_handler_may_skip_a_call_that_it_has_made,
);

async fn a_step_that_counts_attempts_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    /// Like a serial id, the count does not roll back.
    #[idempotent(key = "event_id", strategy = "dedup_table")]
    async fn numbered<DB: TestBackend>(
        tx: &mut Tx<DB>,
        deposit: &Deposit,
        serial: &AtomicU32,
    ) -> sqlx::Result<()> {
        tx.outbound_key(("charge", serial.fetch_add(1, Relaxed)))?;
        record(&mut *tx, &deposit.event_id).await
    }

    let (store, serial) = (db.store().await, AtomicU32::new(0));
    let fresh = async || {
        serial.store(0, Relaxed);
        emptied(db, &store, "effects").await
    };
    let verdict = kit(DEPOSITS)
        .check(
            fresh,
            async |slot, deposit| numbered(slot, deposit, &serial).await,
            async |_| db.effects().await,
        )
        .await;

    assert_says(
        verdict.clone(),
        &[
            "outbound keys differ",
            r#"step "charge" "0""#,
            r#"step "charge" "1""#,
        ],
    );
    assert_shown_by(
        verdict,
        &["messages[0] fails between body and commit, and is delivered again"],
    );
}

async fn a_given_key_that_is_random_or_shared_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "dedup_table")]
    async fn send_as<DB: TestBackend>(
        tx: &mut Tx<DB>,
        deposit: &Deposit,
        id: &str,
    ) -> sqlx::Result<()> {
        tx.outbound_key_as("charge", id)?;
        record(&mut *tx, &deposit.event_id).await
    }

    let check = async |id: fn(&Deposit) -> String| {
        check(db, kit(DEPOSITS), async |slot, deposit| {
            send_as(slot, deposit, &id(deposit)).await
        })
        .await
    };
    check(|deposit| deposit.event_id.clone()).await.unwrap();
    assert_says(
        check(|_| Uuid::new_v4().to_string()).await,
        &["outbound keys differ", "`outbound_key_as`"],
    );
    assert_says(
        check(|deposit| deposit.account.clone()).await,
        &[r#"messages[0] and messages[2] differ, but both send the outbound key "ann""#],
    );
}

struct Provider {
    http: ClientWithMiddleware,
    stripe: FakeStripe,
    makes_up_keys: bool,
}

impl Provider {
    async fn charge(&self, amount: i64) -> anyhow::Result<()> {
        let mut request = self.http.post(format!("{}/v1/charges", self.stripe.url()));
        if self.makes_up_keys {
            request = request.header("Idempotency-Key", Uuid::new_v4().to_string());
        }
        request
            .form(&[("amount", amount)])
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }
}

async fn a_random_header_is_caught_and_a_derived_one_passes<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "dedup_table")]
    async fn pay<DB: TestBackend>(
        tx: &mut Tx<DB>,
        deposit: &Deposit,
        provider: &Provider,
    ) -> anyhow::Result<()> {
        provider.charge(deposit.amount).await?;
        Ok(record(&mut *tx, &deposit.event_id).await?)
    }

    let check = async |makes_up_keys| {
        let http = ClientBuilder::new(http_client())
            .with(IdempotencyKeys::new())
            .build();
        let provider = Provider {
            http,
            stripe: FakeStripe::start().await,
            makes_up_keys,
        };
        check(db, kit(DEPOSITS), async |slot, deposit| {
            pay(slot, deposit, &provider).await
        })
        .await
    };
    check(false).await.unwrap();
    assert_says(
        check(true).await,
        &["outbound keys differ", "the `idempotency-key` header"],
    );
}

async fn a_natural_handler_may_skip_a_call_that_it_has_made<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "natural")]
    async fn greet<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
        if run(&mut *tx, "SELECT 1 FROM greeting WHERE sent = 1")
            .await?
            .is_empty()
        {
            tx.outbound_key("greet")?;
            run(&mut *tx, "UPDATE greeting SET sent = 1").await?;
        }
        Ok(())
    }

    db.run("CREATE TABLE greeting (sent INTEGER); INSERT INTO greeting VALUES (0)")
        .await;
    let store = db.store().await;
    let fresh = async || {
        db.run("UPDATE greeting SET sent = 0").await;
        store.clone()
    };
    let kit = kit(DEPOSITS).reordering();
    kit.check(fresh, greet, async |_| {
        db.int("SELECT sent FROM greeting").await
    })
    .await
    .unwrap();
}
