//! Moving partitions through their stages while claims go on.
//!
//! A transaction acts on the stages in its snapshot. So wherever two stages would let a duplicate
//! through, there is a third between them, which lasts until every transaction that began before
//! it has ended. The database holds all the state: any node can take the next step at any time.

use std::time::{Duration, Instant};

use super::{load, run};
use crate::backend::Selection;
use crate::backend::partition::{self, Partition, Stage};
use crate::lease::Patience;
use crate::retention::expiry::{self, Expiring};
use crate::retention::pruner::{Pruner, Walk};
use crate::{Backend, Error, ErrorKind, Store};

/// Moves on the partitions that are `due`, and any that an earlier prune left midway.
pub(super) async fn take_all<DB: Backend>(
    pruner: &mut Pruner<'_, DB>,
    due: &[Partition],
) -> Result<(), Error> {
    let store = pruner.store();
    let mut patience = Patience::new(store.pool().options().get_acquire_timeout());
    loop {
        let partitions = load(store).await?;
        let moves = |partition: &&Partition| match partition.stage {
            Stage::Open => due.contains(partition) && partitions.last() == Some(partition),
            Stage::Sealed => due.contains(partition),
            _ => true,
        };
        // The furthest first: only one detach may be pending, and only one partition closing.
        let moving = partitions.iter().rev().filter(moves);
        let Some(&partition) = moving.max_by_key(|partition| partition.stage) else {
            return Ok(());
        };
        let Err(error) = take_one(pruner, partition).await else {
            if pruner.report.postponed {
                return Ok(());
            }
            continue;
        };
        // A step fails harmlessly if another node has just taken it.
        if load(store).await? == partitions {
            patience.outlast(error).await.map_err(explain_refusal)?;
        }
    }
}

async fn take_one<DB: Backend>(
    pruner: &mut Pruner<'_, DB>,
    partition: Partition,
) -> Result<(), Error> {
    let store = pruner.store();
    let waits = !matches!(
        partition.stage,
        Stage::Open | Stage::Sealed | Stage::Detached
    );
    if waits && !outwait_stragglers(store, partition).await? {
        pruner.report.postponed = true;
        return Ok(());
    }
    match partition.stage {
        // Stragglers may not know of the table.
        Stage::Attached => drop(run(store, &partition.open()).await?),
        Stage::Open => {
            let added = run(store, &partition.attach_next()).await?;
            pruner.report.partitions_added += u32::from(!added.rows.is_empty());
        }
        // Stragglers may put claims into this partition alone.
        Stage::Closing => drop(run(store, &partition.enter(Stage::Sealed)).await?),
        Stage::Sealed => carry(pruner, partition).await?,
        // Stragglers may not see the carried claims, or may still lock this partition.
        Stage::Carried | Stage::Detaching => drop(store.leases.read(partition.detach()).await?),
        Stage::Detached => {
            let expired = Selection {
                table: partition.table(),
                storage: partition.table(),
                ..Expiring::Claims.expired::<DB>()
            };
            let counts = pruner.count(&expired).await?;
            run(store, &partition.drop_table()).await?;
            pruner.report.partitions_dropped += 1;
            pruner.tally(Expiring::Claims, counts).await?;
        }
    }
    Ok(())
}

/// Whether the transactions that began before the partition's stage ended within the guard's wait.
async fn outwait_stragglers<DB: Backend>(
    store: &Store<DB>,
    partition: Partition,
) -> Result<bool, Error> {
    const POLL: Duration = Duration::from_millis(50);
    run(store, &partition.list_stragglers()).await?;
    let (began, find) = (Instant::now(), partition.find_stragglers());
    while !run(store, &find).await?.rows.is_empty() {
        if began.elapsed() >= store.guard_wait {
            return Ok(false);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(true)
}

/// Copies the claims that are still live to partition 0.
async fn carry<DB: Backend>(
    pruner: &mut Pruner<'_, DB>,
    partition: Partition,
) -> Result<(), Error> {
    let (store, file) = (pruner.store(), partition.file());
    let before: i64 = run(store, &format!("SELECT {file}")).await?.row()?.get(0)?;
    let live = partition::within(partition.number, &expiry::live_claims::<DB>());
    let mut walk = Walk::through(&live);
    while let Some(slice) = pruner.advance(&mut walk).await? {
        walk.changed(run(store, &Partition::carry(&slice)).await?.affected);
    }
    // After a VACUUM FULL the walk may have missed rows, so the partition stays sealed for another.
    let done = format!("{} AND {file} = {before}", partition.enter(Stage::Carried));
    run(store, &done).await.map(drop)
}

fn explain_refusal(error: Error) -> Error {
    if error.kind() != ErrorKind::Database {
        return error;
    }
    let message = format!(
        "could not add or drop a partition of idem_claims ({error}); prune as the role that owns that table"
    );
    error.explained(ErrorKind::Database, message)
}
