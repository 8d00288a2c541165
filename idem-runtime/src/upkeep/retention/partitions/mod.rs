//! Pruning the partitioned layout.
//!
//! All handlers share the partitions, and each partition follows the retention of most of its
//! claims. Claims that expire sooner are swept from it. Those that expire later are carried to
//! partition 0 before it is dropped. So the choice of when to drop affects only the cost.

mod plan;
mod steps;

use self::plan::Survey;
use super::pruner::{Expiring, Pruner};
use crate::tables::claims;
use crate::tables::partitions::{self, Partition, Stage};
use crate::{Backend, Result};

pub(super) async fn prune<DB: Backend>(pruner: &mut Pruner<'_, DB>) -> Result<()> {
    let (db, expired) = (&pruner.store.db, claims::expired::<DB>());
    let mut surveys = Vec::new();
    for partition in partitions::load(db).await? {
        let retentions = partitions::run(db, &partition.retentions()).await?;
        surveys.push(Survey {
            partition,
            usual_retention: retentions.row()?.get(0)?,
            shortest_retention: retentions.row()?.optional(1)?.unwrap_or(i64::MAX),
        });
    }
    let due = plan::due(&surveys, partitions::now(db).await?);

    // Sweeping comes first, because it needs no right to change tables.
    let kept = partitions::within(0, &expired);
    pruner.sweep(Expiring::Claims, &kept).await?;
    for survey in &surveys {
        let Partition { number, stage, .. } = survey.partition;
        let leaving =
            stage > Stage::Sealed || stage == Stage::Sealed && due.contains(&survey.partition);
        if matches!(stage, Stage::Open | Stage::Closing) {
            let rows = partitions::within(number, &expired);
            pruner.sweep(Expiring::Claims, &rows).await?;
        } else if leaving && pruner.dry_run {
            let counts = pruner.count(&partitions::within(number, &expired)).await?;
            pruner.tally(Expiring::Claims, counts).await?;
            pruner.report.partitions_dropped += 1;
        } else if !leaving && survey.shortest_retention < survey.usual_retention {
            let rows = claims::short_lived::<DB>(survey.usual_retention);
            let rows = partitions::within(number, &rows);
            pruner.sweep(Expiring::Claims, &rows).await?;
        }
    }
    if pruner.dry_run {
        pruner.report.partitions_added = due.iter().any(|due| due.stage == Stage::Open).into();
        return Ok(());
    }
    steps::take_all(pruner, &due).await
}
