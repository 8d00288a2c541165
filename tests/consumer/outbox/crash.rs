//! Producers, relays and a consumer, each a process, are killed at random, and their database crashes.
//!
//! The checker knows nothing of idem: it reads the two services' own tables. Each test runs its own
//! executable again for each role. `IDEM_FULL=1` selects the long form.

use std::time::{Duration, Instant};
use std::{env, slice};

use idem_consumer::{BoxError, Consumer, Envelope, Message, Relay, Relayed, Sink, SinkError, json};
use idem_runtime::{Outgoing, Store, Tx, idempotent};
use idem_support::database::{Server, TestDb};
use idem_support::wait::until;
use serde::{Deserialize, Serialize};
use sqlx::Postgres;
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::fixture::{ORDERS, until_rows};
use crate::brokers::Remote;
use crate::child;

macro_rules! crash_tests {
    ($($feature:literal $module:ident::$broker:ident),*) => {$(
        #[cfg(feature = $feature)]
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs the broker, and a PostgreSQL that it may crash"]
        async fn $module() {
            let name = concat!("outbox::crash::database_crash_and_kills::", stringify!($module));
            Box::pin(super::run::<crate::brokers::$module::$broker>(name)).await;
        }
    )*};
}

mod database_crash_and_kills {
    crash_tests!("kafka" kafka::Kafka, "nats" nats::Nats, "amqp" amqp::Amqp, "sqs" sqs::Sqs);
}

const ACCOUNTS: i64 = 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Role {
    Producer,
    Relay,
    Consumer,
}

const ROLES: [Role; 5] = [
    Role::Producer,
    Role::Relay,
    Role::Consumer,
    Role::Producer,
    Role::Relay,
];

#[derive(Serialize, Deserialize)]
struct Setup {
    role: Role,
    database: String,
    broker: [String; 2],
}

#[derive(Clone, Serialize, Deserialize)]
struct Placed {
    number: i64,
    account: i64,
    /// Its place among its account's orders.
    turn: i64,
}

/// Every seventh order is rolled back after it has published.
fn is_refused(number: i64) -> bool {
    number % 7 == 0
}

#[idempotent(key = "number", strategy = "dedup_table")]
async fn place(tx: &mut Tx<Postgres>, number: i64) -> anyhow::Result<()> {
    let account = number % ACCOUNTS;
    let count = sqlx::query_scalar(
        "UPDATE accounts SET orders = orders + 1 WHERE id = $1 RETURNING orders",
    );
    let turn = count.bind(account).fetch_one(&mut *tx).await?;
    tx.publish(
        Outgoing::json(
            ORDERS,
            &Placed {
                number,
                account,
                turn,
            },
        )?
        .with_key(account),
    )?;
    let insert = sqlx::query("INSERT INTO orders VALUES ($1, $2, $3)");
    insert
        .bind(number)
        .bind(account)
        .bind(turn)
        .execute(&mut *tx)
        .await?;
    // Keeps the transaction open for long enough that a kill can land inside it.
    sleep(Duration::from_millis(1)).await;
    anyhow::ensure!(!is_refused(number), "refused");
    Ok(())
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn invoice(tx: &mut Tx<Postgres>, placed: &Relayed<(Placed, String)>) -> sqlx::Result<()> {
    let (order, position) = &placed.body;
    sqlx::query("INSERT INTO invoices (number, account, turn, position) VALUES ($1, $2, $3, $4)")
        .bind(order.number)
        .bind(order.account)
        .bind(order.turn)
        .bind(position)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

/// The position tells whether an order was out of turn before the broker, or after it.
fn decode(message: &Message) -> Result<Option<Relayed<(Placed, String)>>, BoxError> {
    Relayed::new(message, (json(message)?, message.position.to_string())).map(Some)
}

/// Draws out the time before and after the broker has a message, so that kills land in both.
struct Slow<S>(S);

impl<S: Sink> Sink for Slow<S> {
    async fn send(&self, envelope: &Envelope) -> Result<(), SinkError> {
        self.send_batch(slice::from_ref(envelope)).await.remove(0)
    }

    fn batch_size(&self) -> usize {
        self.0.batch_size()
    }

    async fn send_batch(&self, envelopes: &[Envelope]) -> Vec<Result<(), SinkError>> {
        sleep(Duration::from_millis(50)).await;
        let results = self.0.send_batch(envelopes).await;
        sleep(Duration::from_millis(50)).await;
        results
    }
}

async fn run<B: Remote>(test: &str) {
    let Some(setup) = child::setup::<Setup>() else {
        return supervise::<B>(test).await;
    };
    let (store, [server, queue]) = (child::open(&setup.database).await, &setup.broker);
    let work = async {
        match setup.role {
            Role::Producer => produce(&store).await,
            Role::Relay => {
                let sink = Slow(B::attach_sink(server, queue).await);
                Relay::new(ORDERS, &store, sink).run().await.unwrap();
            }
            Role::Consumer => Consumer::new("billing", &store, B::attach(server, queue).await)
                .prefetch(B::ORDERED_PREFETCH)
                .order_by(|message| message.header("idem-key").map(Vec::from))
                .run_with(decode, |slot, placed| async move {
                    invoice(slot, &placed).await
                })
                .await
                .unwrap(),
        }
    };
    // The standard input closes if the supervisor dies.
    let mut input = tokio::io::stdin();
    tokio::select! {
        () = work => {}
        _ = input.read_u8() => {}
    }
}

/// Places the orders that are due and missing, some alone and some in batches. The other producer races it.
async fn produce(store: &Store<Postgres>) {
    const MISSING: &str = "SELECT number FROM due, generate_series(1, last) AS number \
         WHERE number % 7 <> 0 AND number NOT IN (SELECT number FROM orders) ORDER BY random() LIMIT $1";
    loop {
        let missing = sqlx::query_scalar(MISSING).bind(fastrand::i64(1..6));
        let mut numbers: Vec<i64> = missing.fetch_all(store.pool()).await.unwrap_or_default();
        if let Some(first) = numbers.first().filter(|_| fastrand::bool()) {
            numbers.insert(fastrand::usize(..=numbers.len()), first * 7);
        }
        store.batch(numbers, place).await;
        sleep(Duration::from_millis(5)).await;
    }
}

/// Orders fall due in waves, and each kill comes partway through one.
async fn supervise<B: Remote>(test: &str) {
    let (wave, kills) = if env::var_os("IDEM_FULL").is_some() {
        (200, 20)
    } else {
        (40, 3)
    };
    let (orders, billing) = (
        TestDb::<Postgres>::create().await,
        TestDb::<Postgres>::create().await,
    );
    let broker = B::create_ordered().await;
    create_tables(&orders, &billing).await;
    orders.run(&format!("UPDATE due SET last = {wave}")).await;
    let spawn = |role| {
        let database = if matches!(role, Role::Consumer) {
            &billing
        } else {
            &orders
        };
        let (database, broker) = (database.url().to_owned(), broker.address());
        child::spawn(
            test,
            &Setup {
                role,
                database,
                broker,
            },
        )
    };
    let committable = |last: i64| last - last / 7;
    let (mut children, mut random, started) = (
        ROLES.map(spawn),
        fastrand::Rng::with_seed(14),
        Instant::now(),
    );

    let mut victims: Vec<_> = (0..kills).map(|number| number % ROLES.len()).collect();
    random.shuffle(&mut victims);
    for (number, victim) in (0..).zip(victims) {
        if matches!(ROLES[victim], Role::Relay) {
            // From rest, the consumer's progress is the relay's.
            reach(&billing, "invoices", committable((number + 1) * wave)).await;
        }
        orders
            .run(&format!("UPDATE due SET last = last + {wave}"))
            .await;
        let kill_at = committable((number + 1) * wave) + random.i64(1..wave / 4);
        match ROLES[victim] {
            Role::Producer => reach(&orders, "orders", kill_at).await,
            Role::Relay | Role::Consumer => reach(&billing, "invoices", kill_at).await,
        }
        // Of the relays it takes the one that has the lease.
        let holder = orders
            .column("SELECT relay FROM idem_outbox_leases")
            .await
            .concat();
        let holds =
            |it: &tokio::process::Child| holder.ends_with(&format!("pid {}", it.id().unwrap_or(0)));
        let victim = match ROLES[victim] {
            Role::Relay => children.iter().position(holds).unwrap_or(victim),
            _ => victim,
        };
        children[victim].kill().await.unwrap();
        children[victim] = spawn(ROLES[victim]);
        if number % 5 == 1 {
            Server::<Postgres>::crash().await;
            Server::<Postgres>::start().await;
        }
    }

    let last = orders.int("SELECT last FROM due").await;
    reach(&billing, "invoices", committable(last)).await;
    until_rows(&orders, 0).await;
    broker.until_drained().await;
    for (mut child, role) in children.into_iter().zip(ROLES) {
        assert_eq!(
            child.try_wait().unwrap(),
            None,
            "a {role:?} ended by itself"
        );
        child.kill().await.unwrap();
    }

    check(&orders, &billing, last).await;
    println!(
        "{test}: {} messages, {kills} kills, {:.0?}",
        committable(last),
        started.elapsed()
    );
    broker.remove().await;
    tokio::join!(orders.remove(), billing.remove());
}

/// Waits for as long as rows keep coming.
async fn reach(db: &TestDb<Postgres>, table: &str, rows: i64) {
    let count = async || db.int(&format!("SELECT count(*) FROM {table}")).await;
    while let before = count().await
        && before < rows
    {
        until(&format!("more {table}"), async || count().await > before).await;
    }
}

async fn check(orders: &TestDb<Postgres>, billing: &TestDb<Postgres>, last: i64) {
    let numbers = (1..=last).filter(|&number| !is_refused(number));
    let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
    assert!(orders.column("SELECT number FROM orders ORDER BY 1").await == numbers);
    let placed = orders
        .run("SELECT account, turn, number FROM orders ORDER BY account, turn")
        .await;
    let invoiced = billing
        .run("SELECT account, turn, number FROM invoices ORDER BY account, arrival")
        .await;
    let out_of_turn = "SELECT * FROM (SELECT *, lag(turn, 1, 0::bigint) OVER (PARTITION BY account ORDER BY arrival) AS last \
         FROM invoices) AS arrived WHERE turn <> last + 1 ORDER BY account, arrival";
    assert!(
        invoiced == placed,
        "an order has no invoice, or two, or one out of turn: {:?}",
        billing.run(out_of_turn).await
    );
    assert_eq!(
        billing.int("SELECT count(*) FROM idem_dead_letters").await,
        0
    );
}

async fn create_tables(orders: &TestDb<Postgres>, billing: &TestDb<Postgres>) {
    orders
        .run(&format!(
            "CREATE TABLE orders (number bigint, account bigint, turn bigint); CREATE TABLE due AS SELECT 0::bigint AS last; \
             CREATE TABLE accounts AS SELECT id, 0::bigint AS orders FROM generate_series(0, {ACCOUNTS}) AS id"
        ))
        .await;
    billing
        .run(
            "CREATE TABLE invoices (arrival bigserial, number bigint, account bigint, turn bigint, position text)",
        )
        .await;
}
