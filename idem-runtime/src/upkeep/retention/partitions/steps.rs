//! Moving partitions through their stages while claims go on.
//!
//! A transaction acts on the stages in its snapshot. So wherever two stages would let a duplicate
//! through, there is a third between them, which lasts until every transaction that began before
//! it has ended. The database holds all the state: any node can take the next step at any time.

use crate::db::retry;
use crate::tables::claims;
use crate::tables::partitions::{self, Partition, Stage, load, run};
use crate::upkeep::retention::pruner::{Expiring, Pruner, Walk};
use crate::{Backend, Error, ErrorKind, Result, Store};

/// Moves on the partitions that are `due`, and any that an earlier prune left midway.
pub(super) async fn take_all<DB: Backend>(
    pruner: &mut Pruner<'_, DB>,
    due: &[Partition],
) -> Result<()> {
    let store = pruner.store;
    loop {
        let partitions = load(&store.db).await?;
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
        if load(&store.db).await? == partitions {
            return Err(explain_refusal(error));
        }
    }
}

async fn take_one<DB: Backend>(pruner: &mut Pruner<'_, DB>, partition: Partition) -> Result<()> {
    let store = pruner.store;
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
        Stage::Attached => drop(run(&store.db, &partition.open()).await?),
        Stage::Open => {
            let added = run(&store.db, &partition.attach_next()).await?;
            pruner.report.partitions_added += u32::from(!added.rows.is_empty());
        }
        // Stragglers may put claims into this partition alone.
        Stage::Closing => drop(run(&store.db, &partition.enter(Stage::Sealed)).await?),
        Stage::Sealed => carry(pruner, partition).await?,
        // Stragglers may not see the carried claims, or may still lock this partition.
        Stage::Carried | Stage::Detaching => {
            drop(
                retry(store.db.patience(), |_| {
                    store.db.run_outside_transaction(partition.detach())
                })
                .await?,
            );
        }
        Stage::Detached => {
            let expired = partition.detached(claims::expired::<DB>());
            let counts = pruner.count(&expired).await?;
            run(&store.db, &partition.drop_table()).await?;
            pruner.report.partitions_dropped += 1;
            pruner.tally(Expiring::Claims, counts).await?;
        }
    }
    Ok(())
}

/// Whether the transactions that began before the partition's stage ended within the guard's wait.
async fn outwait_stragglers<DB: Backend>(store: &Store<DB>, partition: Partition) -> Result<bool> {
    run(&store.db, &partition.list_stragglers()).await?;
    let find = &partition.find_stragglers();
    let all_ended = |_| async move {
        let ended = run(&store.db, find).await?.rows.is_empty();
        ended
            .then_some(true)
            .ok_or_else(|| Error::new(ErrorKind::Busy, "stragglers"))
    };
    let ended = retry(store.guard_wait, all_ended).await;
    ended.or_else(|error| {
        (error.kind() == ErrorKind::Busy)
            .then_some(false)
            .ok_or(error)
    })
}

/// Copies the claims that are still live to partition 0.
async fn carry<DB: Backend>(pruner: &mut Pruner<'_, DB>, partition: Partition) -> Result<()> {
    let store = pruner.store;
    let file = run(&store.db, &partition.file()).await?.row()?.get(0)?;
    let live = partitions::within(partition.number, &claims::live::<DB>());
    let mut walk = Walk::through(&live);
    while let Some(slice) = pruner.advance(&mut walk).await? {
        walk.changed(run(&store.db, &Partition::carry(&slice)).await?.affected);
    }
    run(&store.db, &partition.finish_carrying(file))
        .await
        .map(drop)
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
