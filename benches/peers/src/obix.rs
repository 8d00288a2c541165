//! Runs one job of the outbox benchmark on obix. It is a program of its own, since it does not compile
//! beside a crate that turns on sqlx's `time` feature.

#[path = "../../outbox/ledger.rs"]
mod ledger;
mod migrations;
#[path = "../../outbox/workload.rs"]
mod workload;

use anyhow::{Context, Result};
use futures_util::StreamExt;

use crate::migrations::migrate;
use crate::workload::{Contender, Job, Order, Sink};

#[tokio::main]
async fn main() -> Result<()> {
    Job::run::<Obix>(&std::env::args().nth(2).context("the outbox benchmark runs this program")?).await
}

/// Its listener keeps no record of what was sent, so this does less than the others.
#[derive(Clone)]
struct Obix(obix::out::Outbox<Order>);

impl Contender for Obix {
    async fn create_tables(job: &Job) -> Result<()> {
        migrate(job, "obix").await
    }

    async fn open(job: &Job) -> Result<Self> {
        let config = obix::MailboxConfig::builder().event_buffer_size(1000).event_cache_size(30_000).build();
        Ok(Self(obix::out::Outbox::init(&ledger::connect(job).await?, config).await?))
    }

    async fn commit(&self, orders: Vec<Order>) -> Result<()> {
        let mut op = self.0.begin_op().await?;
        ledger::write(op.tx_mut(), &orders).await?;
        self.0.publish_all_persisted(&mut op, orders).await?;
        Ok(op.commit().await?)
    }

    async fn relay(self, sink: Sink) -> Result<()> {
        let mut events = self.0.listen_persisted(obix::EventSequence::BEGIN);
        while let Some(event) = events.next().await {
            if let Some(order) = &event?.payload {
                sink.send(order).await;
            }
        }
        Ok(())
    }
}
