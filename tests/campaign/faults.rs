//! Injects faults, evenly spread over the deliveries. One counts only once it is seen to have struck.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use idem_support::database::Server;
use idem_support::proxy::{Cut, Point};
use idem_support::sql::{Dialect, TestBackend};
use idem_support::wait::{until, within};

use crate::Plan;
use crate::broker::Broker;
use crate::crew::Seat;
use crate::protocol::{Design, Order, Refusal};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    /// What a crash is to SQLite, which lives in the workers.
    KillAll,
    DatabaseCrash,
    Cancel,
    ExhaustPool,
    Cut(Cut),
    /// Cuts whichever request or reply comes up, a ping included.
    CutAnywhere,
}

/// The faults of one round, which is dealt in a seeded order.
pub fn deck<DB: TestBackend>() -> Vec<Fault> {
    let mut deck = [[Fault::Kill; 4], [Fault::Cancel; 4]].concat();
    deck.push(Fault::ExhaustPool);
    let idems_own = match DB::DIALECT {
        Dialect::Sqlite => return [deck, vec![Fault::KillAll; 2]].concat(),
        Dialect::Postgres => ["BEGIN", "idem_claim_in", "idem_advance_in", "RELEASE"],
        Dialect::MySql => ["START", "idem_claims", "idem_versions", "RELEASE"],
    };
    for word in idems_own
        .into_iter()
        .chain(["ledger", "accounts", "COMMIT", "ROLLBACK"])
    {
        deck.extend([Cut::Request, Cut::Reply].map(|side| Fault::Cut(side(Point::Word(word)))));
    }
    deck.extend([Fault::Cut(Cut::Reply(Point::Word("COMMIT"))); 3]);
    deck.extend([Fault::CutAnywhere; 3]);
    deck.extend([Fault::DatabaseCrash; 2]);
    deck
}

/// Returns how often each fault struck, and tells the broker when the plan is fulfilled.
pub async fn inject<DB: TestBackend>(
    plan: Plan,
    broker: &RefCell<Broker>,
    seats: &[Seat],
) -> BTreeMap<String, usize> {
    let mut deck = deck::<DB>();
    if plan.design != Design::Idem {
        // A control sends none of idem's statements, and shares its server with other tests.
        deck.retain(|fault| matches!(fault, Fault::Kill | Fault::Cancel | Fault::CutAnywhere));
    }
    let mut dealer = Rng::with_seed(!plan.seed);
    let mut injector = Injector {
        rng: dealer.fork(),
        broker,
        seats,
    };
    let mut struck = BTreeMap::new();
    for turn in 0..plan.faults {
        if turn % deck.len() == 0 {
            dealer.shuffle(&mut deck);
        }
        let fault = deck[turn % deck.len()];
        injector
            .await_deliveries(plan.deliveries * turn / plan.faults)
            .await;
        let striking = async { while !injector.strike::<DB>(fault).await {} };
        within(&format!("{fault:?} to strike"), striking).await;
        *struck.entry(format!("{fault:?}")).or_default() += 1;
    }
    injector.await_deliveries(plan.deliveries).await;
    broker.borrow_mut().stop_producing();
    struck
}

struct Injector<'a> {
    rng: Rng,
    broker: &'a RefCell<Broker>,
    seats: &'a [Seat],
}

impl Injector<'_> {
    /// Needs no time limit, because each seat has one for its worker.
    async fn await_deliveries(&self, count: usize) {
        while self.broker.borrow().sent() < count {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn strike<DB: TestBackend>(&mut self, fault: Fault) -> bool {
        let seat = &self.seats[self.rng.usize(..self.seats.len())];
        until("a worker to start", async || seat.is_up.get()).await;
        match fault {
            Fault::Kill => {
                self.causes(Refusal::Killed, async || seat.to_kill.set(true))
                    .await
            }
            Fault::KillAll => {
                let kill_all = async || self.seats.iter().for_each(|seat| seat.to_kill.set(true));
                self.causes(Refusal::Killed, kill_all).await
            }
            Fault::DatabaseCrash => {
                let crash = async || {
                    Server::<DB>::crash().await;
                    Server::<DB>::start().await;
                };
                self.causes(Refusal::Unavailable, crash).await
            }
            Fault::Cancel => {
                self.causes(Refusal::Cancelled, async || {
                    seat.to_order.set(Some(Order::Cancel));
                })
                .await
            }
            Fault::ExhaustPool => {
                self.causes(Refusal::PoolTimedOut, async || {
                    seat.to_order.set(Some(Order::ExhaustPool));
                })
                .await
            }
            Fault::Cut(cut) => is_reached(seat, cut).await,
            Fault::CutAnywhere => {
                let point = Point::After(self.rng.u64(..12));
                is_reached(
                    seat,
                    if self.rng.bool() {
                        Cut::Request(point)
                    } else {
                        Cut::Reply(point)
                    },
                )
                .await
            }
        }
    }

    /// Whether some delivery ends in `refusal` after `action`.
    async fn causes(&self, refusal: Refusal, action: impl AsyncFnOnce()) -> bool {
        let before = self.broker.borrow().refused(&refusal);
        action().await;
        soon(|| self.broker.borrow().refused(&refusal) > before).await
    }
}

async fn is_reached(seat: &Seat, cut: Cut) -> bool {
    let proxy = seat.proxy.as_ref().expect("a server");
    proxy.cut(cut);
    // The proxy tells whether a cut is pending only by giving it back.
    let reached = soon(|| {
        proxy
            .cancel_cut()
            .map(|pending| proxy.cut(pending))
            .is_none()
    })
    .await;
    reached || proxy.cancel_cut().is_none()
}

async fn soon(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(3);
    while Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
        if condition() {
            return true;
        }
    }
    false
}
