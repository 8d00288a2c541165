//! A small client for the payment API.

use anyhow::bail;
use reqwest::StatusCode;
use serde::Deserialize;

use crate::events::ChargeRequested;

/// The form field that ties a charge to its event.
pub const EVENT_FIELD: &str = "metadata[event_id]";

pub struct Stripe {
    pub http: reqwest::Client,
    pub url: reqwest::Url,
}

pub enum Charge {
    Paid { id: String },
    Declined,
}

#[derive(Deserialize)]
struct Created {
    id: String,
}

impl Stripe {
    pub async fn charge(
        &self,
        event: &ChargeRequested,
        key: Option<&str>,
    ) -> anyhow::Result<Charge> {
        let mut request = self.http.post(self.url.join("/v1/charges")?).form(&[
            ("amount", &event.amount.to_string()),
            ("source", &event.card),
            (EVENT_FIELD, &event.event_id),
        ]);
        if let Some(key) = key {
            request = request.header("Idempotency-Key", key);
        }
        let response = request.send().await?;
        match response.status() {
            StatusCode::OK => {
                let Created { id } = response.json().await?;
                Ok(Charge::Paid { id })
            }
            StatusCode::PAYMENT_REQUIRED => Ok(Charge::Declined),
            status => bail!("Stripe answered {status}: {}", response.text().await?),
        }
    }
}
