//! Methods, in `impl` blocks and in traits.

use std::sync::Arc;

use idem_runtime::Outcome::{Applied, Duplicate};
use idem_runtime::{Outcome, RunOn, Store, Tx, idempotent};
use sqlx::Sqlite;

use crate::{Event, event, open, record};

#[derive(Clone, Default)]
struct Ledger {
    total: i64,
}

impl Ledger {
    #[idempotent(key = "id", strategy = "dedup_table", name = "ledger.add")]
    async fn add(&mut self, _tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
        self.total += event.amount;
        Ok(())
    }

    #[idempotent(key = "id", strategy = "dedup_table", name = "ledger.peek")]
    async fn peek(&self, _tx: &mut Tx<Sqlite>, _event: &Event) -> sqlx::Result<&i64> {
        Ok(&self.total)
    }

    #[idempotent(key = "id", strategy = "dedup_table", name = "ledger.with")]
    async fn with(mut self, _tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<Self> {
        self.total += event.amount;
        Ok(self)
    }

    #[idempotent(key = "id", strategy = "dedup_table", name = "ledger.shared")]
    async fn shared(self: Arc<Self>, _tx: &mut Tx<Sqlite>, _event: &Event) -> sqlx::Result<i64> {
        Ok(self.total)
    }
}

struct Command {
    id: &'static str,
}

impl Command {
    #[idempotent(key = "self.id", strategy = "dedup_table", name = "command.apply")]
    async fn apply(&self, tx: &mut Tx<Sqlite>) -> sqlx::Result<()> {
        record(tx, self.id).await
    }
}

#[tokio::test]
async fn every_kind_of_receiver_works() {
    let (db, store) = open().await;
    let (mut ledger, event) = (Ledger::default(), event("a"));
    for fresh in [true, false] {
        ledger.add(&store, &event).await.unwrap();
        assert_eq!(
            ledger.peek(&store, &event).await.unwrap() == Applied(&10),
            fresh
        );
        assert_eq!(
            matches!(
                ledger.clone().with(&store, &event).await,
                Ok(Applied(Ledger { total: 20 }))
            ),
            fresh
        );
        assert_eq!(
            Arc::new(ledger.clone())
                .shared(&store, &event)
                .await
                .unwrap()
                == Applied(10),
            fresh
        );
        Command { id: "a" }.apply(&store).await.unwrap();
    }
    assert_eq!(ledger.total, 10);
    assert_eq!(db.effects().await, ["a"]);
}

trait Projection {
    type Message;

    #[idempotent]
    async fn project(&self, tx: &mut Tx<Sqlite>, message: &Self::Message) -> sqlx::Result<()>;

    #[idempotent(key = "id", strategy = "dedup_table", name = "projection.audit")]
    async fn audit(&self, tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
        record(tx, "audited").await
    }
}

impl Projection for Ledger {
    type Message = Event;

    #[idempotent(key = "id", strategy = "dedup_table", name = "ledger.project")]
    async fn project(&self, tx: &mut Tx<Sqlite>, message: &Self::Message) -> sqlx::Result<()> {
        record(tx, "projected").await
    }
}

#[tokio::test]
async fn a_trait_declares_and_provides_handlers() {
    async fn deliver(projection: &impl Projection<Message = Event>, store: &Store<Sqlite>) {
        projection.audit(store, "a").await.unwrap();
        projection.project(store, &event("a")).await.unwrap();
    }

    let (db, store) = open().await;
    deliver(&Ledger::default(), &store).await;
    deliver(&Ledger::default(), &store).await;
    assert_eq!(db.effects().await, ["audited", "projected"]);
}

#[tokio::test]
async fn a_trait_can_promise_a_send_future() {
    trait Spawnable: Send + Sync + 'static {
        fn run(
            &self,
            on: impl RunOn<Sqlite>,
            event: &Event,
        ) -> impl Future<Output = sqlx::Result<Outcome<()>>> + Send;
    }
    impl Spawnable for Ledger {
        #[idempotent(key = "id", strategy = "dedup_table", name = "ledger.run")]
        async fn run(&self, tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
            record(tx, &event.id).await
        }
    }
    async fn spawn(handler: impl Spawnable, store: Store<Sqlite>) -> Outcome<()> {
        tokio::spawn(async move { handler.run(&store, &event("a")).await })
            .await
            .unwrap()
            .unwrap()
    }

    let (_db, store) = open().await;
    assert_eq!(spawn(Ledger::default(), store.clone()).await, Applied(()));
    assert_eq!(spawn(Ledger::default(), store).await, Duplicate);
}

/// The fix that the error about `#[async_trait]` gives.
#[tokio::test]
async fn an_async_trait_method_can_call_a_handler() {
    #[async_trait::async_trait]
    trait Subscriber {
        async fn notify(&self, store: &Store<Sqlite>, event: &Event) -> sqlx::Result<Outcome<()>>;
    }
    #[async_trait::async_trait]
    impl Subscriber for Ledger {
        async fn notify(&self, store: &Store<Sqlite>, event: &Event) -> sqlx::Result<Outcome<()>> {
            self.project(store, event).await
        }
    }

    let (_db, store) = open().await;
    let subscriber: &dyn Subscriber = &Ledger::default();
    assert_eq!(
        subscriber.notify(&store, &event("a")).await.unwrap(),
        Applied(())
    );
    assert_eq!(
        subscriber.notify(&store, &event("a")).await.unwrap(),
        Duplicate
    );
}

#[tokio::test]
async fn the_impl_may_be_generic_if_the_message_is_not() {
    struct Envelope<'a, T> {
        id: &'a str,
        data: T,
    }
    struct Service<'a, Client>(&'a Client);
    impl<'a, Client: ToString> Service<'a, Client> {
        #[idempotent(key = "id", strategy = "dedup_table", name = "service.call")]
        async fn call(
            &self,
            _tx: &mut Tx<Sqlite>,
            message: &Envelope<'a, &str>,
        ) -> sqlx::Result<String> {
            Ok(self.0.to_string() + message.data)
        }
    }

    let (_db, store) = open().await;
    let message = Envelope { id: "a", data: "!" };
    assert_eq!(
        Service(&1).call(&store, &message).await.unwrap(),
        Applied("1!".to_owned())
    );
    assert_eq!(
        Service(&'x').call(&store, &message).await.unwrap(),
        Duplicate
    );
}

#[tokio::test]
async fn a_default_method_serves_one_implementor() {
    // With `Sized`, rustc cannot tell this from an `impl`.
    trait Sink: Sized {
        const LABEL: &str;

        #[idempotent(key = "id", strategy = "dedup_table", name = "sink.write")]
        async fn write(tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
            record(tx, Self::LABEL).await
        }
    }
    impl Sink for Ledger {
        const LABEL: &str = "ledger";
    }
    impl Sink for Command {
        const LABEL: &str = "command";
    }

    let (db, store) = open().await;
    assert_eq!(Ledger::write(&store, "a").await.unwrap(), Applied(()));
    let refusal = Command::write(&store, "a").await.unwrap_err().to_string();
    assert!(
        refusal.contains("Ledger` and `attribute::methods::Command`"),
        "{refusal}"
    );
    assert_eq!(db.effects().await, ["ledger"]);
}
