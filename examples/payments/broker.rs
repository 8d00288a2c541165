//! Delivers events at least once, with the mishaps that real brokers and networks have.

use anyhow::Context;
use futures_util::future::try_join_all;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::stripe::{FakeStripe, Object, http_client};

use crate::events::ChargeRequested;
use crate::stripe::Stripe;

const MOST_ATTEMPTS: u32 = 5;

#[derive(Clone, Copy)]
pub enum Mishap {
    Nothing,
    PublishedTwice,
    ConcurrentCopies,
    FailureAfterCharge,
    LostAck,
}

impl Mishap {
    /// Gives the events each mishap in turn.
    pub fn assign(events: &[ChargeRequested]) -> impl Iterator<Item = (&ChargeRequested, Self)> {
        let all = [
            Self::Nothing,
            Self::PublishedTwice,
            Self::ConcurrentCopies,
            Self::FailureAfterCharge,
            Self::LostAck,
        ];
        events.iter().zip(all.into_iter().cycle())
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Nothing => "delivered once",
            Self::PublishedTwice => "published twice",
            Self::ConcurrentCopies => "3 copies at once",
            Self::FailureAfterCharge => "fails after the charge",
            Self::LostAck => "the ack is lost",
        }
    }
}

/// Delivers `events` to `handler` until all are acked, and returns the charges that Stripe made.
pub async fn deliver(
    events: &[ChargeRequested],
    handler: impl AsyncFn(&ChargeRequested, &Stripe) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Object>> {
    let fake = FakeStripe::start().await;
    let network = Proxy::start(fake.url());
    let stripe = Stripe {
        http: http_client(),
        url: network.url().parse()?,
    };

    // One copy of a message, which comes again until its ack arrives.
    let send_copy = async |event: &ChargeRequested, mut loses_ack: bool| {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match handler(event, &stripe).await {
                Ok(()) if loses_ack => loses_ack = false,
                Err(_) if attempts < MOST_ATTEMPTS => {}
                last => return last.with_context(|| format!("gave up on {}", event.event_id)),
            }
        }
    };

    for (event, mishap) in Mishap::assign(events) {
        match mishap {
            Mishap::Nothing => send_copy(event, false).await?,
            Mishap::PublishedTwice => {
                send_copy(event, false).await?;
                send_copy(event, false).await?;
            }
            Mishap::ConcurrentCopies => {
                try_join_all((0..3).map(|_| send_copy(event, false))).await?;
            }
            Mishap::FailureAfterCharge => {
                // Stripe makes the charge, and the connection drops before its answer arrives.
                network.cut(Cut::Reply(Point::Word("POST")));
                send_copy(event, false).await?;
                network.cancel_cut();
            }
            Mishap::LostAck => send_copy(event, true).await?,
        }
    }
    Ok(fake.created("charges"))
}
