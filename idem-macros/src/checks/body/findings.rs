//! Judges the values that reach a key, a step or an executor.

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::{Error, Expr, ExprMethodCall, LitStr, Path, Token};

use super::nested::spoils_key;
use super::questions::Questions;
use super::value::{Cause, Query, Value};
use super::walk::variable;
use super::writes::writes;
use crate::checks::WAY_OUT;
use crate::checks::text::{Sql, Text};
use crate::words::Words;

type Arguments = Punctuated<Expr, Token![,]>;

pub struct Findings {
    pub errors: Vec<Error>,
    pub sql: Vec<Sql>,
    pub questions: Questions,
    /// The name of the `Tx` parameter.
    tx: Option<String>,
    /// The names in the handler's own key.
    identity: Vec<String>,
    /// Whether the handler vouches for types that are named like no id.
    assume_stable: bool,
}

impl Findings {
    pub fn new(tx: Option<String>, identity: Vec<String>, assume_stable: bool) -> Self {
        Self {
            errors: Vec::new(),
            sql: Vec::new(),
            questions: Questions::default(),
            tx,
            identity,
            assume_stable,
        }
    }

    pub fn key(&mut self, key: &impl ToTokens, value: &Value) {
        let fix = "send `tx.outbound_key(\"step\")?`, which repeats on every delivery";
        self.require_stable(key, value, "idempotency key", fix);
    }

    fn require_stable(&mut self, place: &impl ToTokens, value: &Value, what: &str, fix: &str) {
        let problem = match value.cause() {
            None => return,
            Some(Cause::Random) => "a random value, which is new at each delivery",
            Some(Cause::Clock) => "the clock, which has moved on by the next delivery",
            Some(Cause::Hash) => "a hash, which changes when the producer serialises a copy anew",
            Some(Cause::Payload | Cause::Serialised) => {
                "the message's content, which changes when the producer serialises a copy anew or adds a field"
            }
            Some(Cause::Delivery) => {
                "a value of one delivery, which a resent message does not repeat"
            }
            Some(Cause::Generated) => {
                "the id of a new row, which a rollback discards and the next delivery draws anew"
            }
        };
        let message = format!(
            "this {what} is made from {problem}, so the service would act twice on one message\nhelp: {fix}\n{WAY_OUT}"
        );
        self.errors.push(Error::new_spanned(place, message));
    }

    /// Checks a call of the function `name`. Says whether it found a mistake.
    pub fn call(&mut self, name: &str, arguments: &Arguments, values: &[Value]) -> bool {
        let (name, known) = (name.trim_end_matches("::new"), self.errors.len());
        // `idempotency_key(&payload)` reads a key out of the content.
        if !matches!(values, [Value::Unstable(Cause::Payload, _)]) || !carries_key(name) {
            self.arguments(name, arguments, values);
        }
        self.errors.len() > known
    }

    pub fn method_call(&mut self, call: &ExprMethodCall, receiver: &Value, values: &[Value]) {
        let method = call.method.to_string();
        self.arguments(&method, &call.args, values);
        if method.starts_with("outbound_key") && self.is_tx(&call.receiver) && !self.assume_stable {
            let given = call.args.iter().zip(values);
            for (argument, _) in given.filter(|(_, value)| value.cause().is_none()) {
                self.questions.about_key_parts(argument);
            }
        }
        if let ([value], Some(argument)) = (values, call.args.first()) {
            self.execution(&method, [(&call.receiver, receiver), (argument, value)]);
        }
    }

    fn arguments(&mut self, name: &str, arguments: &Arguments, values: &[Value]) {
        let takes_step = ["outbound_key", "outbound_key_as", "RequestStep::named"];
        match values {
            [step, id @ ..] if takes_step.iter().any(|it| name.ends_with(it)) => {
                let fix = "use a fixed label, with ids from the message if it repeats, as in `(\"refund\", line.id)`";
                self.require_stable(&arguments[0], step, "outbound step", fix);
                if let [id] = id {
                    self.key(&arguments[1], id);
                }
            }
            _ if values.iter().all(|value| value.cause().is_none()) => {}
            [key, ..] if carries_key(name) || name.ends_with("RequestStrategy::Idempotent") => {
                self.key(&arguments[0], key);
            }
            [_, message, ..] if self.runs_handlers(&arguments[0]) => {
                if spoils_key(message, &self.identity) {
                    self.questions.about_call_with(&arguments[1]);
                }
                self.pairs(arguments, values);
            }
            _ => self.pairs(arguments, values),
        }
    }

    /// Checks each value that follows the name of a key's header.
    pub fn pairs(&mut self, exprs: &Arguments, values: &[Value]) {
        for at in (1..values.len()).filter(|&at| values[at].cause().is_some()) {
            let mut names = Spellings(Vec::new());
            names.visit_expr(&exprs[at - 1]);
            let texts = values[at - 1].texts().iter().map(|text| &text.value);
            if texts.chain(&names.0).any(|name| carries_key(name)) {
                self.key(&exprs[at], &values[at]);
            }
        }
    }

    fn is_tx(&self, expr: &Expr) -> bool {
        self.tx.is_some() && variable(expr) == self.tx
    }

    /// Whether `expr` is what a handler is called on.
    fn runs_handlers(&self, expr: &Expr) -> bool {
        self.is_tx(expr) || Words::of(&expr.to_token_stream().to_string()).ends_in("store")
    }

    /// Checks `query.execute(executor)` and `executor.execute(query)`, and the same with `fetch`.
    fn execution(&mut self, method: &str, [receiver, argument]: [(&Expr, &Value); 2]) {
        let executes = method == "execute" || method == "execute_many";
        if !executes && !method.starts_with("fetch") {
            return;
        }
        // Of sqlx's executors, only a pool is taken by shared reference.
        let is_shared = matches!(argument.0, Expr::Reference(it) if it.mutability.is_none());
        let (pool, sql): (_, &[Text]) = match (receiver.1, argument.1) {
            (Value::Query(query), Value::Pool) => (argument.0, &query.sql),
            (Value::Query(query), _) if is_shared => (argument.0, &query.sql),
            (_, Value::Pool) => (argument.0, &[]),
            (Value::Pool, Value::Query(Query { sql, .. }) | Value::Text(sql)) => (receiver.0, sql),
            (_, Value::Text(sql)) => {
                let (sql, binds) = (sql.clone(), Vec::new());
                return self.query(&Query { sql, binds });
            }
            _ => return,
        };
        let is_in_sight = !sql.is_empty() && sql.iter().all(|text| text.is_whole);
        if executes && !is_in_sight || sql.iter().any(|text| writes(&text.value)) {
            let message = format!(
                "this write goes to a pool, past the handler's transaction: it stays when the handler fails, \
                 and the redelivery writes it again\nhelp: run it on the transaction, `&mut *tx`\n{WAY_OUT}"
            );
            self.errors.push(Error::new_spanned(pool, message));
        }
    }

    /// Notes a query when it is made, and again as values are bound to it.
    pub fn query(&mut self, query: &Query) {
        for text in &query.sql {
            let fresh_binds = (0..query.binds.len()).filter(|&at| query.binds[at]);
            match self.sql.iter_mut().find(|it| it.text.value == text.value) {
                Some(known) => known.fresh_binds.extend(fresh_binds),
                None => self.sql.push(Sql {
                    text: text.clone(),
                    fresh_binds: fresh_binds.collect(),
                }),
            }
        }
    }
}

/// Whether a header, field, method or variable of this name carries an idempotency key to a service.
pub fn carries_key(name: &str) -> bool {
    const CARRIERS: &str = "idempotency_key idempotence_key idempotent_key idempotency_token idempotency_id \
        idempotency_header idempotency_key_header idempotency pay_pal_request_id paypal_request_id \
        client_token client_request_token deduplication_id nats_msg_id nats_message_id";
    !name.contains(char::is_whitespace) && Words::of(name).ends_in(CARRIERS)
}

/// The strings and the constants' names in an expression, any of which may spell a header's name.
struct Spellings(Vec<String>);

impl Visit<'_> for Spellings {
    /// An expression that does more than convert a name is no name.
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Call(call) if call.args.len() > 1 => {}
            Expr::MethodCall(call) if !call.args.is_empty() && call.method != "expect" => {}
            Expr::Array(_) | Expr::Struct(_) | Expr::Tuple(_) => {}
            _ => syn::visit::visit_expr(self, expr),
        }
    }

    fn visit_lit_str(&mut self, text: &LitStr) {
        self.0.push(text.value());
    }

    fn visit_path(&mut self, path: &Path) {
        let name = path.segments.last().map(|last| last.ident.to_string());
        self.0
            .extend(name.filter(|it| !it.contains(char::is_lowercase)));
    }
}
