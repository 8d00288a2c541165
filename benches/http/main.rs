//! `POST /orders` on PostgreSQL with idem-axum, beside the same endpoint with no idempotency, with a
//! published middleware, and with a hand-written recipe.
//!
//! ```sh
//! scripts/with-servers postgres -- cargo bench --bench http
//! ```
//!
//! Every run has a new database, and its server is a process of its own.

mod client;
mod order;
mod servers;

use std::env;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use futures_util::future::try_join_all;
use idem_support::database::TestDb;
use idem_support::proxy::Proxy;
use sqlx::Postgres;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::client::Client;
use crate::servers::Way;

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/http/peer/Cargo.toml");
const WARM_UP: Duration = Duration::from_millis(200);
/// The share of requests that repeat an earlier one, in each part of a run.
const REPEATS: [f64; 3] = [0.0, 0.5, 1.0];

#[derive(Parser)]
struct Options {
    /// Measure only these.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Way>,
    /// How many callers send at once.
    #[arg(long, default_value_t = 8)]
    clients: u32,
    /// Milliseconds that a proxy adds to each round trip to the database; 0 is no proxy.
    #[arg(long, value_delimiter = ',', default_values_t = [0, 1])]
    delay_ms: Vec<u64>,
    /// How many times each way is run. The median is reported.
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long each part of a run is timed.
    #[arg(long, default_value_t = 1000)]
    run_ms: u64,
    /// The peer's program, if it is built already.
    #[arg(long)]
    peer: Option<PathBuf>,
    /// Makes this program a server.
    #[arg(long, hide = true)]
    serve: Option<Way>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(way) = options.serve {
        return tokio::runtime::Runtime::new()?.block_on(servers::serve(way));
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(compare(&options))
}

async fn compare(options: &Options) -> Result<()> {
    let mut ways = Way::value_variants().to_vec();
    ways.retain(|way| options.only.is_empty() || options.only.contains(way));
    println!("Requests a second, and in brackets their ratio to the peer's.\n");
    println!(
        "| Delay | Way | First requests | Half are repeats | All are repeats | First, to unguarded |"
    );
    println!("|---|---|--:|--:|--:|--:|");
    for &delay_ms in &options.delay_ms {
        let mut runs = vec![Vec::new(); ways.len()];
        // The ways take turns, so that a slow spell of the machine hits them alike.
        for _ in 0..options.rounds.max(1) {
            for (&way, runs) in ways.iter().zip(&mut runs) {
                runs.push(measure(way, Duration::from_millis(delay_ms), options).await?);
            }
        }
        let median = |wanted: Way, phase: usize| {
            let runs = &runs[ways.iter().position(|way| *way == wanted)?];
            let mut rates: Vec<f64> = runs
                .iter()
                .filter_map(|run| run.get(phase).copied())
                .collect();
            rates.sort_by(f64::total_cmp);
            rates.get(rates.len() / 2).copied()
        };
        for &way in &ways {
            let ratio = |phase, other| {
                let both = median(way, phase).zip(median(other, phase));
                both.map_or("-".to_owned(), |(own, other)| format!("{:.2}", own / other))
            };
            let cell = |phase| match median(way, phase) {
                Some(rate) => format!("{rate:.0} ({})", ratio(phase, Way::Peer)),
                None => String::new(),
            };
            let (cells, first) = ([0, 1, 2].map(cell).join(" | "), ratio(0, Way::Unguarded));
            println!("| {delay_ms} ms | {way:?} | {cells} | {first} |");
        }
    }
    Ok(())
}

/// Requests a second for each of [`REPEATS`]. It checks that each key made one order.
async fn measure(way: Way, delay: Duration, options: &Options) -> Result<Vec<f64>> {
    let db = TestDb::<Postgres>::create().await;
    db.run(servers::TABLES).await;
    let proxy = (!delay.is_zero()).then(|| Proxy::start(db.url()));
    let mut server = program(way, options)?
        .env("DATABASE_URL", proxy.as_ref().map_or(db.url(), Proxy::url))
        .env("CONNECTIONS", (options.clients + 2).to_string())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut output = BufReader::new(server.stdout.take().context("a pipe")?).lines();
    let address = output
        .next_line()
        .await?
        .context("the server did not start")?;
    let mut clients = try_join_all((0..options.clients).map(|_| Client::connect(&address))).await?;
    if let Some(proxy) = &proxy {
        proxy.set_delay(delay);
    }

    let time = Duration::from_millis(options.run_ms);
    let mut rates = Vec::new();
    for repeats in &REPEATS[..if way == Way::Unguarded {
        1
    } else {
        REPEATS.len()
    }] {
        rate(&mut clients, *repeats, WARM_UP).await?;
        rates.push(rate(&mut clients, *repeats, time).await?);
    }
    server.kill().await?;

    let sent: usize = clients.iter().map(|client| client.orders.len()).sum();
    let placed = db.int("SELECT count(*) FROM orders").await;
    ensure!(
        usize::try_from(placed)? == sent,
        "{way:?} made {placed} orders of {sent}"
    );
    db.remove().await;
    Ok(rates)
}

async fn rate(clients: &mut [Client], repeats: f64, time: Duration) -> Result<f64> {
    let started = Instant::now();
    let sending = clients
        .iter_mut()
        .map(|client| client.send(repeats, started + time));
    let requests: u32 = try_join_all(sending).await?.into_iter().sum();
    Ok(f64::from(requests) / started.elapsed().as_secs_f64())
}

fn program(way: Way, options: &Options) -> Result<Command> {
    let mut command = match (way, &options.peer) {
        (Way::Peer, Some(built)) => return Ok(Command::new(built)),
        (Way::Peer, None) => {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["run", "--quiet", "--release", "--manifest-path", PEER]);
            return Ok(cargo);
        }
        _ => Command::new(env::current_exe()?),
    };
    let name = way.to_possible_value().context("a name")?;
    command.args(["--serve", name.get_name()]);
    Ok(command)
}
