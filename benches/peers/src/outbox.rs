//! Runs one job of the outbox benchmark on a peer crate. Each has batches of 1,000, and one that only
//! polls does so every 10 ms.

#[path = "../../outbox/ledger.rs"]
mod ledger;
mod migrations;
#[path = "../../outbox/workload.rs"]
mod workload;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use backbone_outbox::OutboxRecord;
use backbone_outbox::runner::{RelayConfig, run};
use outbox_core::prelude::{Event, OutboxConfig, OutboxError, OutboxManagerBuilder, OutboxService, Transport};
use outbox_postgres::{PostgresOutbox, PostgresWriter};
use sqlx::PgPool;
use uuid::Uuid;

use crate::migrations::migrate;
use crate::workload::{Contender, Job, Order, Sink};

#[tokio::main]
async fn main() -> Result<()> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, peer, job] if peer == "backbone-outbox" => Job::run::<Backbone>(job).await,
        [_, peer, job] if peer == "outbox-postgres" => Job::run::<Oxide>(job).await,
        _ => bail!("the outbox benchmark runs this program"),
    }
}

#[derive(Clone)]
struct Backbone(PgPool);

impl Contender for Backbone {
    async fn create_tables(job: &Job) -> Result<()> {
        Ok(backbone_outbox::outbox::migrate(&ledger::create(job).await?, "backbone").await?)
    }

    async fn open(job: &Job) -> Result<Self> {
        ledger::connect(job).await.map(Self)
    }

    async fn commit(&self, orders: Vec<Order>) -> Result<()> {
        let mut tx = self.0.begin().await?;
        ledger::write(&mut tx, &orders).await?;
        for order in orders {
            let (payload, time) = (serde_json::to_value(&order)?, order.placed_at.into());
            let record = OutboxRecord::new("placed", "order", order.account, Uuid::max(), payload, time);
            backbone_outbox::outbox::stage(&mut *tx, "backbone", &record).await?;
        }
        Ok(tx.commit().await?)
    }

    async fn relay(self, sink: Sink) -> Result<()> {
        let config = RelayConfig { schema: "backbone".into(), batch: 1000, poll_interval: Duration::from_millis(10) };
        let send = move |record: OutboxRecord| {
            let sink = sink.clone();
            async move { Ok(sink.send(&serde_json::from_value(record.payload).expect("an order")).await) }
        };
        Ok(run(self.0, config, send, pending()).await?)
    }
}

#[derive(Clone)]
struct Oxide(PgPool, Arc<OutboxConfig<Order>>);

#[async_trait::async_trait]
impl Transport<Order> for Sink {
    async fn publish(&self, event: Event<Order>) -> Result<(), OutboxError> {
        Ok(self.send(event.payload.as_value()).await)
    }
}

impl Contender for Oxide {
    async fn create_tables(job: &Job) -> Result<()> {
        migrate(job, "outbox-postgres").await
    }

    async fn open(job: &Job) -> Result<Self> {
        let mut config = OutboxConfig::default();
        config.batch_size = 1000;
        Ok(Self(ledger::connect(job).await?, Arc::new(config)))
    }

    async fn commit(&self, orders: Vec<Order>) -> Result<()> {
        let (service, mut tx) = (OutboxService::new(Arc::new(PostgresWriter), self.1.clone()), self.0.begin().await?);
        ledger::write(&mut tx, &orders).await?;
        for order in orders {
            service.add_event("placed", order, None, &mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    async fn relay(self, sink: Sink) -> Result<()> {
        let (_stop, stopped) = tokio::sync::watch::channel(false);
        let storage = Arc::new(PostgresOutbox::new(self.0, self.1.clone()));
        let manager = OutboxManagerBuilder::new().storage(storage).publisher(Arc::new(sink));
        Ok(manager.config(self.1).shutdown_rx(stopped).build()?.run().await?)
    }
}
