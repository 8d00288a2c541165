//! Counting the rows of a large table without reading them all.
//!
//! Digests are spread evenly, so the rows in any range of the primary key are a fair sample.
//! Several ranges are read, because a pruner that goes in key order thins one end first.

use super::sweep::Selection;
use crate::db::{Db, Sql};
use crate::identity::Digest;
use crate::{Backend, Result};

const SAMPLES: u128 = 16;
const ROWS_PER_SAMPLE: u32 = 1024;

/// How [`Store::status`](crate::Store::status) counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// Reads at most 16,384 rows of a table, and estimates from them if it has more.
    Quick,
    /// Reads every row.
    Exact,
}

/// A range of a table's key, whose rows stand for `weight` times as many.
pub(crate) struct Sample {
    first: Digest,
    last: Digest,
    weight: f64,
}

impl Sample {
    /// Ranges that together stand for the whole of `table`.
    pub(crate) async fn all<DB: Backend>(
        db: &Db<DB>,
        Selection { table, key, .. }: &Selection,
        counting: Counting,
    ) -> Result<Vec<Self>> {
        if counting == Counting::Exact {
            return Ok(vec![Self::whole(0, u128::MAX)]);
        }
        let first_unread = format!(
            "SELECT {key} FROM {table} WHERE {key} BETWEEN ? AND ? ORDER BY {key} LIMIT 1 OFFSET {ROWS_PER_SAMPLE}"
        );
        let width = u128::MAX / SAMPLES + 1;
        let mut samples = Vec::new();
        for first in (0..SAMPLES).map(|index| index * width) {
            let mut sample = Self::whole(first, first + (width - 1));
            let reply = db.read(sample.bind(&first_unread)).await?;
            if let Some(row) = reply.rows.first() {
                let read = (row.get::<Digest>(0)?.as_u128() - first).max(1);
                sample.last = Digest::from_u128(first + (read - 1));
                #[allow(clippy::cast_precision_loss, reason = "it is an estimate")]
                let weight = width as f64 / read as f64;
                sample.weight = weight;
            }
            samples.push(sample);
        }
        Ok(samples)
    }

    fn whole(first: u128, last: u128) -> Self {
        Self {
            first: Digest::from_u128(first),
            last: Digest::from_u128(last),
            weight: 1.0,
        }
    }

    /// A statement whose two parameters are this range's ends.
    pub(super) fn bind(&self, statement: &str) -> Sql {
        Sql::new(statement).bind(self.first).bind(self.last)
    }

    pub(crate) fn is_estimate(&self) -> bool {
        self.weight > 1.0
    }

    /// How many rows `count` of this range's stand for.
    #[allow(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "counts are positive and far below 2^53"
    )]
    pub(super) fn scale(&self, count: i64) -> u64 {
        (count as f64 * self.weight).round() as u64
    }
}
