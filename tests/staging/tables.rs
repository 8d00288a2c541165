//! The tables that the tests write, with each write both staged and in place.

use idem_runtime::{Tx, stage};
use idem_support::database::TestDb;
use idem_support::sql::{Dialect, Rows, TestBackend};
use sqlx::{MySql, Postgres, Sqlite};

#[derive(Clone, Copy, Debug)]
pub enum Write {
    /// Into a table that numbers its rows.
    Log(i64),
    /// Fails if the id is taken.
    Item(i64),
    ItemUnlessTaken(i64),
    /// Fails unless the item is there.
    Part(i64),
    /// Upserts, and depends on the order.
    Fold(i64, i64),
    /// The same with a parameter outside the row.
    FoldByParameter(i64, i64),
}

pub trait Tables: TestBackend {
    fn stage(tx: &mut Tx<Self>, write: Write);
    /// The same statement with its values spelled out.
    fn in_place(write: Write) -> String;
    fn stage_bytes(tx: &mut Tx<Self>, bytes: Vec<u8>);
}

macro_rules! tables {
    ($database:ty, $unless_taken:literal, $fold:literal, $fold_by_parameter:literal) => {
        impl Tables for $database {
            fn stage(tx: &mut Tx<Self>, write: Write) {
                match write {
                    Write::Log(n) => stage!(tx, "INSERT INTO log (n) VALUES ($1)", n),
                    Write::Item(id) => stage!(tx, "INSERT INTO items VALUES (?)", id),
                    Write::ItemUnlessTaken(id) => stage!(tx, $unless_taken, id),
                    Write::Part(item) => stage!(tx, "INSERT INTO parts (item) VALUES ($1)", item),
                    Write::Fold(id, n) => stage!(tx, $fold, id, n),
                    Write::FoldByParameter(id, n) => stage!(tx, $fold_by_parameter, id, n),
                }
            }

            fn in_place(write: Write) -> String {
                let (sql, first, second) = match write {
                    Write::Log(n) => ("INSERT INTO log (n) VALUES ($1)", n, 0),
                    Write::Item(id) => ("INSERT INTO items VALUES ($1)", id, 0),
                    Write::ItemUnlessTaken(id) => ($unless_taken, id, 0),
                    Write::Part(item) => ("INSERT INTO parts (item) VALUES ($1)", item, 0),
                    Write::Fold(id, n) => ($fold, id, n),
                    Write::FoldByParameter(id, n) => ($fold_by_parameter, id, n),
                };
                sql.replace("$1", &first.to_string())
                    .replace("$2", &second.to_string())
            }

            fn stage_bytes(tx: &mut Tx<Self>, bytes: Vec<u8>) {
                stage!(tx, "INSERT INTO blobs VALUES ($1)", Some(bytes));
            }
        }
    };
}

tables!(
    Sqlite,
    "INSERT OR IGNORE INTO items VALUES ($1)",
    "INSERT INTO folds (id, n) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = (n * 3 + excluded.n) % 1009",
    "INSERT INTO folds (id, n) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = (n * 5 + $2) % 1009"
);
tables!(
    Postgres,
    "INSERT INTO items VALUES ($1) ON CONFLICT DO NOTHING",
    "INSERT INTO folds (id, n) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = (folds.n * 3 + excluded.n) % 1009",
    "INSERT INTO folds (id, n) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = (folds.n * 5 + $2) % 1009"
);
tables!(
    MySql,
    "INSERT IGNORE INTO items VALUES ($1)",
    "INSERT INTO folds (id, n) VALUES ($1, $2) ON DUPLICATE KEY UPDATE n = (n * 3 + VALUES(n)) % 1009",
    "INSERT INTO folds (id, n) VALUES ($1, $2) ON DUPLICATE KEY UPDATE n = (n * 5 + $2) % 1009"
);

pub async fn create<DB: Tables>(db: &TestDb<DB>) {
    let (serial, bytes) = match DB::DIALECT {
        Dialect::Sqlite => ("INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB"),
        Dialect::Postgres => ("SERIAL PRIMARY KEY", "BYTEA"),
        Dialect::MySql => ("INT PRIMARY KEY AUTO_INCREMENT", "LONGBLOB"),
    };
    db.run(&format!(
        "CREATE TABLE log (place {serial}, n BIGINT NOT NULL);
         CREATE TABLE items (id BIGINT PRIMARY KEY);
         CREATE TABLE parts (item BIGINT NOT NULL, FOREIGN KEY (item) REFERENCES items (id));
         CREATE TABLE folds (id BIGINT PRIMARY KEY, n BIGINT NOT NULL);
         CREATE TABLE blobs (bytes {bytes})"
    ))
    .await;
}

pub async fn state<DB: Tables>(db: &TestDb<DB>) -> [Rows; 4] {
    [
        db.run("SELECT n FROM log ORDER BY place").await,
        db.run("SELECT id FROM items ORDER BY 1").await,
        db.run("SELECT item FROM parts ORDER BY 1").await,
        db.run("SELECT id, n FROM folds ORDER BY 1").await,
    ]
}
