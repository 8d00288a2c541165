//! What the fake remembers, and the rules by which it answers.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

/// The `source` that is always declined.
pub const DECLINED_CARD: &str = "tok_chargeDeclined";

const KEY_LIFETIME: Duration = Duration::from_hours(24);
const LONGEST_KEY: usize = 255;

pub(super) type Parameters = BTreeMap<String, String>;

/// A request as it arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Its `Idempotency-Key` header.
    pub key: Option<String>,
    /// The path after `/v1/`.
    pub resource: String,
    /// Its form.
    pub parameters: Parameters,
}

/// A charge, customer or other thing that a request created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Its id, such as `ch_1`.
    pub id: String,
    /// The path after `/v1/`.
    pub resource: String,
    /// Its `amount`, or 0 if it has none.
    pub amount: i64,
    /// The form that created it.
    pub parameters: Parameters,
}

#[derive(Default)]
pub(super) struct Account {
    pub requests: Vec<Request>,
    pub objects: Vec<Object>,
    pub clock: Duration,
    pub failing: bool,
    keys: HashMap<String, KeyUse>,
}

struct KeyUse {
    request: Request,
    at: Duration,
    /// `None` while the request is in flight.
    reply: Option<Reply>,
}

impl Account {
    /// Answers a request that needs no work. Otherwise its key is in flight until `finish`.
    pub fn begin(&mut self, request: &Request) -> Option<Reply> {
        self.requests.push(request.clone());
        let key = request.key.as_ref();
        if key.is_some_and(|key| key.chars().count() > LONGEST_KEY) {
            return Some(Reply::invalid(
                "An idempotency key has at most 255 characters.",
            ));
        }
        if let Some(earlier) = key.and_then(|key| self.keys.get(key))
            && self.clock < earlier.at + KEY_LIFETIME
        {
            return Some(earlier.answer(request));
        }
        // A request that fails validation leaves its key unused.
        if request.parameters.contains_key("amount") && amount(request) <= 0 {
            return Some(Reply::invalid("The amount must be a positive integer."));
        }
        let first_use = KeyUse {
            request: request.clone(),
            at: self.clock,
            reply: None,
        };
        self.keys.insert(key?.clone(), first_use);
        None
    }

    pub fn finish(&mut self, request: Request) -> Reply {
        let key = request.key.clone();
        let reply = self.carry_out(request);
        if let Some(key_use) = key.and_then(|key| self.keys.get_mut(&key)) {
            key_use.reply = Some(reply.clone());
        }
        reply
    }

    fn carry_out(&mut self, request: Request) -> Reply {
        if std::mem::take(&mut self.failing) {
            let status = StatusCode::INTERNAL_SERVER_ERROR;
            return Reply::error(status, "api_error", None, "Something went wrong.");
        }
        if request.parameters.get("source").map(String::as_str) == Some(DECLINED_CARD) {
            let (status, code) = (StatusCode::PAYMENT_REQUIRED, Some("card_declined"));
            return Reply::error(status, "card_error", code, "Your card was declined.");
        }
        let prefix: String = request.resource.chars().take(2).collect();
        let object = Object {
            id: format!("{prefix}_{}", self.objects.len() + 1),
            amount: amount(&request),
            resource: request.resource,
            parameters: request.parameters,
        };
        let mut body = json!(object.parameters);
        body["id"] = json!(object.id);
        body["object"] = json!(object.resource.trim_end_matches('s'));
        if object.amount > 0 {
            body["amount"] = json!(object.amount);
        }
        if object.resource == "charges" {
            complete_charge(&mut body);
        }
        self.objects.push(object);
        Reply::new(StatusCode::OK, body)
    }
}

/// Adds the fields without which a typed client, such as async-stripe, cannot read a charge.
fn complete_charge(charge: &mut Value) {
    charge["amount_captured"] = charge["amount"].clone();
    charge["amount_refunded"] = json!(0);
    charge["billing_details"] = json!({});
    charge["captured"] = json!(true);
    charge["created"] = json!(0);
    charge["disputed"] = json!(false);
    charge["livemode"] = json!(false);
    charge["metadata"] = json!({});
    charge["paid"] = json!(true);
    charge["refunded"] = json!(false);
    // A reply's `source` is an object, where a request's is a token.
    charge["source"] = Value::Null;
    charge["status"] = json!("succeeded");
}

fn amount(request: &Request) -> i64 {
    let text = request.parameters.get("amount");
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl KeyUse {
    fn answer(&self, repeat: &Request) -> Reply {
        let Some(reply) = &self.reply else {
            let code = Some("idempotency_key_in_use");
            let message = "Another request with this key is in progress.";
            return Reply::error(StatusCode::CONFLICT, "idempotency_error", code, message)
                .with("stripe-should-retry", "true");
        };
        if *repeat != self.request {
            let message = "This key was first used on another endpoint or with other parameters.";
            return Reply::error(StatusCode::BAD_REQUEST, "idempotency_error", None, message);
        }
        reply.clone().with("idempotent-replayed", "true")
    }
}

#[derive(Clone)]
pub(super) struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Value,
}

impl Reply {
    fn new(status: StatusCode, body: Value) -> Self {
        Self {
            status,
            headers: HeaderMap::new(),
            body,
        }
    }

    fn error(status: StatusCode, kind: &str, code: Option<&str>, message: &str) -> Self {
        let body = json!({ "error": { "type": kind, "code": code, "message": message } });
        Self::new(status, body).with("stripe-should-retry", "false")
    }

    fn invalid(message: &str) -> Self {
        Self::error(
            StatusCode::BAD_REQUEST,
            "invalid_request_error",
            None,
            message,
        )
    }

    fn with(mut self, header: &'static str, value: &'static str) -> Self {
        self.headers.insert(header, HeaderValue::from_static(value));
        self
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (self.status, self.headers, Json(self.body)).into_response()
    }
}
