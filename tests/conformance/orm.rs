//! SeaORM's entities are written in the handler's transaction, and go with it.

use idem_runtime::{ErrorKind, Outcome, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend};
use sea_orm::entity::prelude::*;
use sea_orm::{ConnectionTrait, TransactionSession, TransactionTrait};

database_tests!(
    a_model_and_its_relations_apply_once,
    a_transaction_inside_is_a_savepoint
);

mod order {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i32,
        pub label: String,
        #[sea_orm(has_many)]
        pub lines: HasMany<super::line::Entity>,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

mod line {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "order_lines")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i32,
        pub order_id: i32,
        pub quantity: i32,
        #[sea_orm(belongs_to, from = "order_id", to = "id")]
        pub order: BelongsTo<super::order::Entity>,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

/// The databases, each of which SeaORM has a driver for.
trait Sea: TestBackend {
    fn orm(tx: &mut Tx<Self>) -> impl ConnectionTrait + TransactionTrait + Send;
}

macro_rules! sea {
    ($($database:ty),*) => {$(
        impl Sea for $database {
            fn orm(tx: &mut Tx<Self>) -> impl ConnectionTrait + TransactionTrait + Send {
                tx.orm()
            }
        }
    )*};
}

sea!(sqlx::MySql, sqlx::Postgres, sqlx::Sqlite);

async fn create_tables<DB: Sea>(db: &TestDb<DB>) {
    let id = match DB::DIALECT {
        Dialect::Sqlite => "INTEGER PRIMARY KEY",
        Dialect::Postgres => "SERIAL PRIMARY KEY",
        Dialect::MySql => "INT PRIMARY KEY AUTO_INCREMENT",
    };
    db.run(&format!(
        "CREATE TABLE orders (id {id}, label VARCHAR(20) NOT NULL);
         CREATE TABLE order_lines (id {id}, order_id INT NOT NULL, quantity INT NOT NULL CHECK (quantity > 0))"
    ))
    .await;
}

fn order(label: &str, quantity: i32) -> order::ActiveModelEx {
    let line = line::ActiveModel::builder().set_quantity(quantity);
    order::ActiveModel::builder()
        .set_label(label)
        .add_line(line)
}

async fn labels<DB: Sea>(db: &TestDb<DB>) -> Vec<String> {
    db.column("SELECT label FROM orders ORDER BY id").await
}

/// Returns how many orders there are now.
#[idempotent(key = "id", strategy = "dedup_table")]
async fn place<DB: Sea>(tx: &mut Tx<DB>, id: &str, quantity: i32) -> Result<usize, DbErr> {
    let db = DB::orm(tx);
    order(id, quantity).insert(&db).await?;
    Ok(order::Entity::find().all(&db).await?.len())
}

async fn a_model_and_its_relations_apply_once<DB: Sea>(db: &TestDb<DB>) {
    create_tables(db).await;
    let store = db.store().await;
    assert_eq!(place(&store, "a", 1).await, Ok(Outcome::Applied(1)));
    let messages = [("a", 1), ("b", 2), ("c", 0), ("d", 3)];
    let results = store.batch(messages, |slot, (id, quantity)| place(slot, id, quantity));
    let kind = |error: DbErr| ErrorKind::of(&error);
    assert_eq!(
        results
            .await
            .into_iter()
            .map(|result| result.map_err(kind))
            .collect::<Vec<_>>(),
        [
            Ok(Outcome::Duplicate),
            Ok(Outcome::Applied(2)),
            Err(Some(ErrorKind::Database)),
            Ok(Outcome::Applied(3))
        ]
    );
    assert_eq!(labels(db).await, ["a", "b", "d"]);
    assert_eq!(db.int("SELECT sum(quantity) FROM order_lines").await, 6);
}

async fn a_transaction_inside_is_a_savepoint<DB: Sea>(db: &TestDb<DB>) {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn ending<DB: Sea>(tx: &mut Tx<DB>, id: &str) -> Result<(), DbErr> {
        // A nested handler that fails takes its dropped transaction with it.
        place(&mut *tx, id, 0).await.unwrap_err();
        let db = DB::orm(tx);
        let inner = db.begin().await?;
        order(id, 1).insert(&inner).await?;
        match id {
            "commit" => inner.commit().await,
            "rollback" => inner.rollback().await,
            _ => Ok(()),
        }
    }

    create_tables(db).await;
    let store = db.store().await;
    for id in ["commit", "rollback"] {
        assert_eq!(ending(&store, id).await, Ok(Outcome::Applied(())));
    }
    let dropped = ending(&store, "drop").await.unwrap_err();
    assert_eq!(ErrorKind::of(&dropped), Some(ErrorKind::TransactionLost));
    assert_eq!(labels(db).await, ["commit"]);
}
