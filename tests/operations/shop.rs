//! Handlers that charge at the fake Stripe, and a world in which days can pass.

use std::time::Duration;

use anyhow::ensure;
use idem_runtime::{ErrorKind, OutboundKey, Outcome, RunOn, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::{TestBackend, record};
use idem_support::stripe::{FakeStripe, http_client};
use idem_support::wait::until;

pub type Handled = anyhow::Result<Outcome<()>>;
pub const APPLIED: Outcome<()> = Outcome::Applied(());

/// How one delivery goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Plan {
    Succeed,
    FailAfterCharge,
    FailBeforeKey,
    SucceedWithoutKey,
}

pub struct Order {
    pub id: String,
    pub version: i64,
    pub plan: Plan,
}

pub fn order(id: &str, plan: Plan) -> Order {
    Order {
        id: id.to_owned(),
        version: 7,
        plan,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Dedup,
    Versioned,
    Natural,
}

impl Strategy {
    pub const ALL: [Self; 3] = [Self::Dedup, Self::Versioned, Self::Natural];

    pub fn handler(self) -> &'static str {
        ["charge.dedup", "charge.versioned", "charge.natural"][self as usize]
    }

    pub async fn charge<DB: TestBackend>(
        self,
        on: impl RunOn<DB>,
        order: &Order,
        stripe: &FakeStripe,
    ) -> Handled {
        match self {
            Self::Dedup => dedup(on, order, stripe).await,
            Self::Versioned => versioned(on, order, stripe).await,
            Self::Natural => natural(on, order, stripe).await,
        }
    }
}

macro_rules! charging {
    ($function:ident, $($option:tt)*) => {
        #[idempotent(key = "id", $($option)*)]
        async fn $function<DB: TestBackend>(tx: &mut Tx<DB>, order: &Order, stripe: &FakeStripe) -> anyhow::Result<()> {
            ensure!(order.plan != Plan::FailBeforeKey, "failed before the key");
            if order.plan != Plan::SucceedWithoutKey {
                pay(stripe, tx.outbound_key("charge")?).await?;
            }
            record(&mut *tx, &order.id).await?;
            ensure!(order.plan != Plan::FailAfterCharge, "failed after the charge");
            Ok(())
        }
    };
}

charging!(dedup, name = "charge.dedup", strategy = "dedup_table");
charging!(
    versioned,
    name = "charge.versioned",
    strategy = "versioned",
    assume_stable = "one change a version",
    entity = "id"
);
charging!(natural, name = "charge.natural", strategy = "natural");

pub async fn pay(stripe: &FakeStripe, key: OutboundKey) -> anyhow::Result<()> {
    let request = http_client().post(format!("{}/v1/charges", stripe.url()));
    let request = request
        .header("Idempotency-Key", key)
        .form(&[("amount", "500")]);
    request.send().await?.error_for_status()?;
    Ok(())
}

pub struct Shop<'a, DB: TestBackend> {
    pub db: &'a TestDb<DB>,
    pub store: Store<DB>,
    pub stripe: FakeStripe,
}

impl<'a, DB: TestBackend> Shop<'a, DB> {
    pub async fn open(db: &'a TestDb<DB>) -> Self {
        Self {
            db,
            store: db.store().await,
            stripe: FakeStripe::start().await,
        }
    }

    pub async fn deliver(&self, strategy: Strategy, id: &str, plan: Plan) -> Handled {
        strategy
            .charge(&self.store, &order(id, plan), &self.stripe)
            .await
    }

    /// Moves the provider's clock on, and the records of attempts back.
    pub async fn pass_hours(&self, hours: u64) {
        let time = Duration::from_hours(hours);
        self.stripe.advance(time);
        let age = format!(
            "UPDATE idem_attempts SET started_at = started_at - {}",
            time.as_millis()
        );
        self.db.run(&age).await;
    }

    /// A failed run settles its records in the background.
    pub async fn expect_records(&self, count: i64) {
        let counted = async || self.db.int("SELECT count(*) FROM idem_attempts").await == count;
        until(&format!("{count} records of attempts"), counted).await;
    }

    pub async fn release(&self, handler: &str, id: &str) {
        let handler = self.store.handler(handler).await.unwrap();
        let attempts = handler.attempts(&[id], None).await.unwrap();
        assert_eq!(attempts.len(), 1);
        assert!(self.store.release(&attempts[0]).await.unwrap());
    }

    pub fn charges(&self) -> usize {
        self.stripe.created("charges").len()
    }
}

/// The text of a `LateRedelivery` error.
#[track_caller]
pub fn refusal(handled: Handled) -> String {
    let text = format!("{:#}", handled.as_ref().expect_err("a refusal"));
    let kind = ErrorKind::of(handled.unwrap_err().as_ref());
    assert_eq!(kind, Some(ErrorKind::LateRedelivery), "{text}");
    text
}
