//! Where a change lies in its database's log.

use serde::Deserialize;

/// An event's `source` block.
#[derive(Deserialize)]
#[serde(tag = "connector", rename_all = "lowercase")]
pub(super) enum Source {
    #[serde(alias = "mariadb")]
    Mysql {
        db: String,
        table: String,
        file: String,
        pos: u64,
        row: u64,
    },
    Postgresql {
        schema: String,
        table: String,
        /// JSON in a string: the end of the last commit, if the connector has seen one, and the change's own place.
        sequence: String,
    },
}

impl Source {
    pub(super) fn table(&self) -> String {
        let (Self::Mysql {
            db: schema, table, ..
        }
        | Self::Postgresql { schema, table, .. }) = self;
        format!("{schema}.{table}")
    }

    /// Stored versions are made of these numbers, so they are frozen. A snapshot's row is not `streamed`, and
    /// goes before a change at the same place.
    pub(super) fn position(&self, streamed: bool) -> Result<[u64; 4], &'static str> {
        match self {
            Self::Mysql { file, pos, row, .. } => {
                let number = file.rsplit_once('.').and_then(|(_, it)| it.parse().ok());
                let number = number.ok_or("its `source.file` does not end in a binlog's number")?;
                Ok([number, *pos, *row, streamed.into()])
            }
            Self::Postgresql { sequence, .. } => {
                let (last_commit, lsn) = lsns(sequence).ok_or(
                    "its `source.sequence` is not two places in the log; upgrade Debezium",
                )?;
                // A transaction that was open during a snapshot writes before it and commits after it, so a
                // snapshot's own place says nothing. The last commit puts changes in the order of their commits,
                // but a restarted connector may not know it, and then the row's lock has ordered them.
                let rank = if streamed {
                    last_commit.max(lsn)
                } else {
                    last_commit
                };
                Ok([rank, streamed.into(), lsn, 0])
            }
        }
    }
}

fn lsns(sequence: &str) -> Option<(u64, u64)> {
    let (last_commit, lsn): (Option<&str>, &str) = serde_json::from_str(sequence).ok()?;
    Some((last_commit.unwrap_or("0").parse().ok()?, lsn.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Source;

    fn postgres(last_commit: Option<u64>, lsn: u64, streamed: bool) -> [u64; 4] {
        let sequence = json!([last_commit.map(|it| it.to_string()), lsn.to_string()]);
        let source = Source::Postgresql {
            schema: String::new(),
            table: String::new(),
            sequence: sequence.to_string(),
        };
        source.position(streamed).unwrap()
    }

    /// A model of the log: transactions take turns at one row, among others' commits, snapshots and restarts.
    #[test]
    fn a_rows_positions_rise_in_the_order_of_its_changes() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..2000 {
            // The first transaction may have written before the snapshot.
            let mut positions = vec![postgres(None, 100, false)];
            let (mut end, mut last_commit) = (random.u64(90..110), None);
            for _ in 0..4 {
                let lsns = [(); 3].map(|()| {
                    end += random.u64(1..4);
                    end
                });
                end = end.max(100) + 1;
                if random.bool() {
                    last_commit = Some(end);
                }
                for lsn in lsns {
                    positions.push(postgres(last_commit, lsn, true));
                    // Restarted with no commit on record, the connector takes its last change for one.
                    last_commit = last_commit.or(random.bool().then_some(lsn));
                }
                end += 1;
                last_commit = Some(end);
                match random.u8(..4) {
                    0 => positions.push(postgres(last_commit, end + random.u64(..50), false)),
                    1 => last_commit = None,
                    _ => {}
                }
            }
            assert!(positions.is_sorted_by(|a, b| a < b), "{positions:?}");
        }
    }

    #[test]
    fn a_binlogs_number_is_read_by_value() {
        let position = |file: &str, streamed| {
            let source = json!({"connector": "mariadb", "db": "", "table": "", "file": file, "pos": 4, "row": 0});
            serde_json::from_value::<Source>(source)
                .unwrap()
                .position(streamed)
        };
        assert_eq!(position("db.eu-bin.999999", false), Ok([999_999, 4, 0, 0]));
        assert_eq!(
            position("db.eu-bin.1000000", true),
            Ok([1_000_000, 4, 0, 1])
        );
        assert!(position("", false).is_err());
    }
}
