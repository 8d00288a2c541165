//! idem, and the relay that one would write by hand.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use idem_consumer::{Envelope, Relay};
use idem_runtime::{Outgoing, Store, Tx, idempotent, stage};
use sqlx::{PgPool, Postgres};

use crate::ledger;
use crate::workload::{Contender, Job, Order, Sink};

/// `SKIP LOCKED`: any number of relays, and no order.
#[derive(Clone)]
pub struct ByHand(PgPool);

impl Contender for ByHand {
    async fn create_tables(job: &Job) -> Result<()> {
        let create =
            sqlx::query("CREATE TABLE outbox (id bigserial PRIMARY KEY, body bytea NOT NULL)");
        create.execute(&ledger::create(job).await?).await?;
        Ok(())
    }

    async fn open(job: &Job) -> Result<Self> {
        ledger::connect(job).await.map(Self)
    }

    async fn commit(&self, orders: Vec<Order>) -> Result<()> {
        let bodies = orders.iter().map(serde_json::to_vec);
        let mut bodies = bodies.collect::<Result<Vec<_>, _>>()?;
        let insert = match orders.len() {
            1 => sqlx::query("INSERT INTO outbox (body) VALUES ($1)").bind(bodies.remove(0)),
            _ => sqlx::query("INSERT INTO outbox (body) SELECT unnest($1)").bind(bodies),
        };
        let mut tx = self.0.begin().await?;
        ledger::write(&mut tx, &orders).await?;
        insert.execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    async fn relay(self, sink: Sink) -> Result<()> {
        const TAKE: &str =
            "SELECT id, body FROM outbox ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED";
        loop {
            let mut tx = self.0.begin().await?;
            let rows: Vec<(i64, Vec<u8>)> = sqlx::query_as(TAKE).fetch_all(&mut *tx).await?;
            let orders = rows.iter().map(|(_, body)| serde_json::from_slice(body));
            let orders = orders.collect::<Result<Vec<_>, _>>()?;
            join_all(orders.iter().map(|order| sink.send(order))).await;
            let ids: Vec<_> = rows.iter().map(|(id, _)| *id).collect();
            // A kept plan would be the one for an empty table.
            let delete = sqlx::query("DELETE FROM outbox WHERE id = ANY ($1)").persistent(false);
            delete.bind(ids).execute(&mut *tx).await?;
            tx.commit().await?;
            if rows.len() < 1000 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
}

/// How idem's messages are published.
pub mod way {
    /// `store.publish` in a plain transaction, as the peers do it.
    pub const PLAIN: u8 = 0;
    /// `tx.publish` in a handler, which also claims each order.
    pub const HANDLER: u8 = 1;
    /// The same handler, publishing nothing.
    pub const SILENT: u8 = 2;
}

#[derive(Clone)]
pub struct Idem<const WAY: u8>(Store<Postgres>);

fn placed(order: &Order) -> Result<Outgoing, idem_runtime::Error> {
    Ok(Outgoing::json("orders", order)?.with_key(&order.account))
}

#[idempotent(key = "account, number", strategy = "dedup_table")]
async fn place(tx: &mut Tx<Postgres>, order: &Order, publishes: bool) -> sqlx::Result<()> {
    stage!(
        tx,
        "INSERT INTO ledger (number, amount) VALUES ($1, $2)",
        order.number,
        order.amount
    );
    if publishes {
        tx.publish(placed(order)?)?;
    }
    Ok(())
}

impl<const WAY: u8> Contender for Idem<WAY> {
    async fn create_tables(job: &Job) -> Result<()> {
        ledger::create(job).await.map(drop)
    }

    async fn open(job: &Job) -> Result<Self> {
        Ok(Self(Store::open(ledger::connect(job).await?).await?))
    }

    async fn commit(&self, orders: Vec<Order>) -> Result<()> {
        if WAY == way::PLAIN {
            let mut tx = self.0.pool().begin().await?;
            ledger::write(&mut tx, &orders).await?;
            for order in &orders {
                self.0.publish(&mut tx, placed(order)?).await?;
            }
            return Ok(tx.commit().await?);
        }
        let publishes = WAY == way::HANDLER;
        if let [order] = &*orders {
            return Ok(place(&self.0, order, publishes).await.map(drop)?);
        }
        let results = self
            .0
            .batch(&orders, |slot, order| place(slot, order, publishes));
        Ok(results.await.into_iter().try_for_each(|it| it.map(drop))?)
    }

    async fn relay(self, sink: Sink) -> Result<()> {
        let send = move |envelope: Envelope| {
            let sink = sink.clone();
            async move {
                sink.send(&idem_consumer::json(&envelope.message)?).await;
                Ok(())
            }
        };
        // As many as the hand-written relay has under way.
        let relay = Relay::new("orders", &self.0, send).concurrency(1000);
        Ok(relay.run().await?)
    }
}
