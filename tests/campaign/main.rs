//! Worker processes handle a seeded stream of messages while faults are injected. A checker then
//! compares the database with what was sent and acked.
//!
//! These tests run a short form. `scripts/campaign` runs the same ones at any size.

mod broker;
mod checker;
mod crew;
mod faults;
mod handlers;
mod protocol;
mod worker;

use std::cell::RefCell;
use std::env;
use std::time::Instant;

use futures_util::future::join_all;
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use idem_support::stripe::FakeStripe;

use crate::broker::Broker;
use crate::checker::{Books, Violation};
use crate::crew::Seat;
use crate::protocol::Design;

database_tests!(sqlite: nothing_is_lost_or_doubled);
database_tests!(servers: nothing_is_lost_or_doubled_through_a_database_crash);
database_tests!(
    a_naive_handler_is_flagged,
    a_guard_outside_the_transaction_is_flagged
);

async fn nothing_is_lost_or_doubled<DB: TestBackend>(db: &TestDb<DB>) {
    let plan = Plan {
        design: Design::Idem,
        seed: setting("CAMPAIGN_SEED", 1),
        deliveries: setting("CAMPAIGN_DELIVERIES", 3000),
        faults: setting("CAMPAIGN_FAULTS", faults::deck::<DB>().len()),
    };
    let violations = campaign(db, plan).await;
    assert_eq!(violations.len(), 0, "violations");
}

async fn nothing_is_lost_or_doubled_through_a_database_crash<DB: TestBackend>(db: &TestDb<DB>) {
    nothing_is_lost_or_doubled(db).await;
}

async fn a_naive_handler_is_flagged<DB: TestBackend>(db: &TestDb<DB>) {
    let violations = campaign(db, Plan::control(Design::Naive)).await;
    assert!(
        violations
            .iter()
            .any(|found| matches!(found, Violation::Doubled(_)))
    );
}

/// Duplicates alone do this design no harm, so this also shows that the faults strike mid-handler.
async fn a_guard_outside_the_transaction_is_flagged<DB: TestBackend>(db: &TestDb<DB>) {
    let violations = campaign(db, Plan::control(Design::GuardOutside)).await;
    assert!(
        violations
            .iter()
            .any(|found| matches!(found, Violation::Lost(_)))
    );
}

/// A campaign goes on until it has reached both `deliveries` and `faults`.
#[derive(Clone, Copy, Debug)]
struct Plan {
    design: Design,
    seed: u64,
    deliveries: usize,
    faults: usize,
}

impl Plan {
    fn control(design: Design) -> Self {
        Self {
            design,
            seed: setting("CAMPAIGN_SEED", 1),
            deliveries: 1000,
            faults: 20,
        }
    }
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number"))
    })
}

async fn campaign<DB: TestBackend>(db: &TestDb<DB>, plan: Plan) -> Vec<Violation> {
    // One worker gets only batches, or faults would seldom strike the commit of a group.
    const BATCH_PERCENT_BY_WORKER: [u8; 3] = [0, 4, 100];

    let started = Instant::now();
    db.run(&handlers::schema::<DB>()).await;
    let stripe = FakeStripe::start().await;
    let broker = RefCell::new(Broker::new(plan));
    let seats =
        BATCH_PERCENT_BY_WORKER.map(|percent| Seat::new(db, stripe.url(), plan.design, percent));

    let working = join_all(seats.iter().map(|seat| seat.work(&broker)));
    let (_, struck) = tokio::join!(working, faults::inject::<DB>(plan, &broker, &seats));

    let history = broker.into_inner().into_history();
    let books = Books::read(db, &stripe).await;
    let violations = checker::check(&history, &books);
    println!(
        "\n{} {plan:?}, {:.0?}\n{history}",
        DB::NAME,
        started.elapsed()
    );
    for (fault, count) in struck {
        println!("{count:>9} fault: {fault}");
    }
    println!("{:>9} violations", violations.len());
    for violation in violations.iter().take(5) {
        println!("{}", violation.with_evidence(&history, &books));
    }
    violations
}
