//! The application's own write on PostgreSQL, for either version of sqlx.

use anyhow::Result;
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool};

use crate::workload::{Job, LEDGER, Order};

pub async fn connect(job: &Job) -> Result<PgPool> {
    let options = PgPoolOptions::new().max_connections(job.pool_size());
    Ok(options.connect(&job.url).await?)
}

pub async fn create(job: &Job) -> Result<PgPool> {
    let pool = connect(job).await?;
    sqlx::query(LEDGER).execute(&pool).await?;
    Ok(pool)
}

pub async fn write(connection: &mut PgConnection, orders: &[Order]) -> Result<()> {
    let column = |of: fn(&Order) -> i64| orders.iter().map(of).collect::<Vec<_>>();
    let insert = match orders {
        [order] => sqlx::query("INSERT INTO ledger VALUES ($1, $2)")
            .bind(order.number)
            .bind(order.amount),
        _ => sqlx::query("INSERT INTO ledger SELECT unnest($1), unnest($2)")
            .bind(column(|order| order.number))
            .bind(column(|order| order.amount)),
    };
    insert.execute(connection).await?;
    Ok(())
}
