//! An order service and a billing service, joined by the outbox, with crashes between them. It needs
//! no server: each service has a SQLite file, and the broker is in memory.

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use idem_consumer::memory::MemoryQueue;
use idem_consumer::{Consumer, Envelope, Relay, Relayed};
use idem_runtime::{Outcome, Outgoing, Store, Tx, idempotent};
use serde::{Deserialize, Serialize};
use sqlx::{Sqlite, SqlitePool};
use tokio::sync::mpsc;

struct PlaceOrder {
    order_id: &'static str,
    amount: i64,
}

#[derive(Serialize, Deserialize)]
struct OrderPlaced {
    order_id: String,
    amount: i64,
}

/// The order service.
#[idempotent(key = "order_id", strategy = "dedup_table")]
async fn place(tx: &mut Tx<Sqlite>, order: &PlaceOrder) -> Result<()> {
    let placed = OrderPlaced {
        order_id: order.order_id.to_owned(),
        amount: order.amount,
    };
    tx.publish(Outgoing::json("orders", &placed)?.with_key(order.order_id))?;
    let insert = sqlx::query("INSERT INTO orders VALUES (?, ?)");
    let insert = insert.bind(order.order_id).bind(order.amount);
    insert.execute(&mut *tx).await?;
    Ok(())
}

/// The billing service. Its key is the id that the outbox gave the message.
#[idempotent(key = "id", strategy = "dedup_table")]
async fn bill(tx: &mut Tx<Sqlite>, placed: &Relayed<OrderPlaced>) -> Result<()> {
    let insert = sqlx::query("INSERT INTO invoices VALUES (?, ?)");
    let insert = insert.bind(&placed.body.order_id).bind(placed.body.amount);
    insert.execute(&mut *tx).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (directory, broker) = (tempfile::tempdir()?, MemoryQueue::new());
    let table = "CREATE TABLE orders (order_id TEXT, amount INTEGER CHECK (amount > 0))";
    let orders = open(&directory.path().join("orders.db"), table).await?;
    let table = "CREATE TABLE invoices (order_id TEXT, amount INTEGER)";
    let billing = open(&directory.path().join("billing.db"), table).await?;

    println!("The order service gets four requests, with no relay running:");
    for (order_id, amount) in [("ord_1", 30), ("ord_2", -5), ("ord_1", 30), ("ord_3", 12)] {
        match place(&orders, &PlaceOrder { order_id, amount }).await {
            Ok(outcome) => println!("  {order_id}: {outcome:?}"),
            Err(_) => println!("  {order_id}: rolled back, after it had published"),
        }
    }
    println!("  in the outbox: {}", backlog(&orders).await?);

    println!("A relay sends them, and crashes before the broker's confirmations reach it.");
    let (queue, (sent, mut progress)) = (broker.clone(), mpsc::unbounded_channel());
    let unconfirmed = move |envelope: Envelope| {
        queue.publish(envelope.message);
        let _ = sent.send(());
        pending()
    };
    tokio::select! {
        ended = Relay::new("orders", &orders, unconfirmed).run() => ended?,
        _ = async { (progress.recv().await, progress.recv().await) } => {}
    }

    println!("Another waits five seconds for the lease to run out, and sends them again.");
    Relay::new("orders", &orders, broker.sink())
        .until(emptied(orders.clone()))
        .run()
        .await?;
    println!("  with the broker: {}", broker.unacked());

    println!("The billing service commits an invoice, and crashes before its ack.");
    let (committed, mut progress) = mpsc::unbounded_channel();
    let consumer = Consumer::new("billing", &billing, broker.source());
    let crashing = consumer.run_with(Relayed::json, move |slot, placed: Relayed<OrderPlaced>| {
        let committed = committed.clone();
        async move {
            println!(
                "  {}: {:?}",
                placed.body.order_id,
                bill(slot, &placed).await?
            );
            committed.send(())?;
            pending::<Result<Outcome<()>>>().await
        }
    });
    tokio::select! {
        ended = crashing => ended?,
        _ = progress.recv() => {}
    }

    println!("It starts again:");
    Consumer::new("billing", &billing, broker.source())
        .until(broker.drained())
        .run_with(
            Relayed::json,
            |slot, placed: Relayed<OrderPlaced>| async move {
                let outcome = bill(slot, &placed).await?;
                println!("  {}: {outcome:?}", placed.body.order_id);
                anyhow::Ok(outcome)
            },
        )
        .await?;

    let placed = rows(&orders, "SELECT * FROM orders ORDER BY 1").await?;
    let invoiced = rows(&billing, "SELECT * FROM invoices ORDER BY 1").await?;
    println!("Orders:   {placed:?}\nInvoices: {invoiced:?}");
    ensure!(
        placed == invoiced && placed.len() == 2,
        "each order has one invoice"
    );
    Ok(())
}

async fn open(file: &Path, table: &'static str) -> Result<Store<Sqlite>> {
    let pool = SqlitePool::connect(&format!("sqlite:{}?mode=rwc", file.display())).await?;
    sqlx::query(table).execute(&pool).await?;
    Ok(Store::open(pool).await?)
}

async fn backlog(store: &Store<Sqlite>) -> Result<u64> {
    let destinations = store.outbox()?.destinations().await?;
    Ok(destinations.iter().map(|it| it.backlog).sum())
}

async fn emptied(store: Store<Sqlite>) -> Result<()> {
    while backlog(&store).await? > 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

async fn rows(store: &Store<Sqlite>, select: &'static str) -> Result<Vec<(String, i64)>> {
    Ok(sqlx::query_as(select).fetch_all(store.pool()).await?)
}
