//! Pruning the partitioned layout.
//!
//! All handlers share the partitions, and each partition follows the retention of most of its
//! claims. Claims that expire sooner are swept from it. Those that expire later are carried to
//! partition 0 before it is dropped. So the choice of when to drop affects only the cost.

mod plan;
mod steps;

use self::plan::Survey;
use super::expiry::{self, Expiring};
use super::pruner::Pruner;
use crate::backend::Reply;
use crate::backend::partition::{self, Partition, Stage};
use crate::{Backend, Error, Store};

pub(super) async fn prune<DB: Backend>(pruner: &mut Pruner<'_, DB>) -> Result<(), Error> {
    let (store, expired) = (pruner.store(), Expiring::Claims.expired::<DB>());
    let mut surveys = Vec::new();
    for partition in load(store).await? {
        let retentions = run(store, &partition.retentions()).await?;
        surveys.push(Survey {
            partition,
            usual_retention: retentions.row()?.get(0)?,
            shortest_retention: retentions.row()?.optional(1)?.unwrap_or(i64::MAX),
        });
    }
    let clock = run(store, &format!("SELECT {}", DB::CLAIM_CLOCK)).await?;
    let due = plan::due(&surveys, clock.row()?.get(0)?);

    // Sweeping comes first, because it needs no right to change tables.
    let kept = partition::within(0, &expired);
    pruner.sweep(Expiring::Claims, &kept).await?;
    for survey in &surveys {
        let Partition { number, stage, .. } = survey.partition;
        let leaving =
            stage > Stage::Sealed || stage == Stage::Sealed && due.contains(&survey.partition);
        if matches!(stage, Stage::Open | Stage::Closing) {
            let rows = partition::within(number, &expired);
            pruner.sweep(Expiring::Claims, &rows).await?;
        } else if leaving && pruner.is_dry_run() {
            let counts = pruner.count(&partition::within(number, &expired)).await?;
            pruner.tally(Expiring::Claims, counts).await?;
            pruner.report.partitions_dropped += 1;
        } else if !leaving && survey.shortest_retention < survey.usual_retention {
            let rows = expiry::short_lived_claims::<DB>(survey.usual_retention);
            let rows = partition::within(number, &rows);
            pruner.sweep(Expiring::Claims, &rows).await?;
        }
    }
    if pruner.is_dry_run() {
        pruner.report.partitions_added = due.iter().any(|due| due.stage == Stage::Open).into();
        return Ok(());
    }
    steps::take_all(pruner, &due).await
}

async fn load<DB: Backend>(store: &Store<DB>) -> Result<Vec<Partition>, Error> {
    run(store, Partition::SELECT).await?.map(Partition::read)
}

async fn run<DB: Backend>(store: &Store<DB>, statements: &str) -> Result<Reply<DB>, Error> {
    store.leases.read(DB::aside(statements)).await
}
