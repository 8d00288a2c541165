//! Looks in the body for outbound keys that will not repeat, and for writes that miss the transaction.

use proc_macro2::Group;
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Block, Error, Expr, LitStr, Member, Pat};

use super::values::{Scope, Value, full_name, is_query, macro_arguments, spellings};
use super::writes::writes;
use crate::signature::{Shape, bindings};
use crate::syntax::find_ident;
use crate::words::{Source, Words};

pub const WAY_OUT: &str = "help: if this is sound, add `assume_safe = \"why\"`";

#[derive(Default)]
pub struct Seen {
    pub errors: Vec<Error>,
    /// The SQL literals that the body runs, in order.
    pub sql: Vec<LitStr>,
}

pub fn check(shape: &Shape, body: &Group) -> Seen {
    let mut walk = Walk::default();
    for parameter in &shape.parameters {
        let is_pool = find_ident(parameter.ty.to_token_stream(), &|ty| {
            ty.to_string().ends_with("Pool")
        })
        .is_some();
        for binding in bindings(&parameter.pat) {
            walk.scope.bind(
                &binding.ident,
                if is_pool { Value::Pool } else { Value::Unknown },
            );
        }
    }
    // rustc reports a body that does not parse.
    if let Ok(body) = syn::parse2(body.to_token_stream()) {
        walk.visit_block(&body);
    }
    walk.seen
}

#[derive(Default)]
struct Walk {
    scope: Scope,
    seen: Seen,
}

impl Walk {
    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let mark = self.scope.enter();
        visit(self);
        self.scope.leave(mark);
    }

    /// Reports `key` if it would differ at the next delivery. Says whether it did.
    fn require_stable(&mut self, key: &Expr, what: &str, fix: &str) -> bool {
        let Value::Unstable(source) = self.scope.value(key) else {
            return false;
        };
        let problem = match source {
            Source::Random => "a random value, which is new at each delivery",
            Source::Clock => "the clock, which has moved on by the next delivery",
            Source::Hash | Source::Serialised => {
                "a hash, which changes when the producer serialises a copy anew"
            }
        };
        let message = format!(
            "this {what} is made from {problem}, so the service would act twice on one message\nhelp: {fix}\n{WAY_OUT}"
        );
        self.seen.errors.push(Error::new_spanned(key, message));
        true
    }

    fn require_stable_key(&mut self, key: &Expr) -> bool {
        self.require_stable(
            key,
            "idempotency key",
            "send `tx.outbound_key(\"step\")?`, which repeats on every delivery",
        )
    }

    /// Checks the arguments of a function, method or tuple called `name`.
    fn check_arguments(&mut self, name: &str, arguments: &[&Expr]) {
        let Some((first, rest)) = arguments.split_first() else {
            return;
        };
        if ["outbound_key", "outbound_key_as", "RequestStep::named"]
            .iter()
            .any(|takes_step| name.ends_with(takes_step))
        {
            let fix = "use a fixed label, with ids from the message if it repeats, as in `(\"refund\", line.id)`";
            self.require_stable(first, "outbound step", fix);
            if let [id] = rest {
                self.require_stable_key(id);
            }
        } else if carries_key(name) || name.ends_with("RequestStrategy::Idempotent") {
            self.require_stable_key(first);
        } else {
            for pair in arguments.windows(2) {
                if self.names_key_header(pair[0]) {
                    self.require_stable_key(pair[1]);
                }
            }
        }
    }

    fn names_key_header(&mut self, name: &Expr) -> bool {
        match self.scope.value(name) {
            Value::Text(name) => carries_key(&name.value()),
            _ => spellings(name).iter().any(|name| carries_key(name)),
        }
    }

    /// Checks `query.execute(executor)` and `executor.execute(query)`, and the same with `fetch`.
    fn check_execution(&mut self, call: &syn::ExprMethodCall) {
        let method = call.method.to_string();
        let executes = method == "execute" || method == "execute_many";
        let argument = call.args.first().filter(|_| call.args.len() == 1);
        let Some(argument) = argument.filter(|_| executes || method.starts_with("fetch")) else {
            return;
        };
        // Of sqlx's executors, only a pool is taken by shared reference.
        let is_shared =
            matches!(argument, Expr::Reference(reference) if reference.mutability.is_none());
        let (pool, sql) = match (self.scope.value(&call.receiver), self.scope.value(argument)) {
            (Value::Query(sql), Value::Pool) => (argument, sql),
            (Value::Query(sql), _) if is_shared => (argument, sql),
            (_, Value::Pool) => (argument, None),
            (Value::Pool, Value::Query(sql)) => (&*call.receiver, sql),
            (Value::Pool, Value::Text(sql)) => (&*call.receiver, Some(sql)),
            (_, Value::Text(sql)) => return self.seen.sql.push(sql),
            _ => return,
        };
        if sql.map_or(executes, |sql| writes(&sql.value())) {
            let message = format!(
                "this write goes to a pool, past the handler's transaction: it stays when the handler fails, \
                 and the redelivery writes it again\nhelp: run it on the transaction, `&mut *tx`\n{WAY_OUT}"
            );
            self.seen.errors.push(Error::new_spanned(pool, message));
        }
    }

    fn check_assignment(&mut self, assignment: &syn::ExprAssign) {
        match &*assignment.left {
            Expr::Field(field) => self.check_field(&field.member, &assignment.right),
            Expr::Path(variable) => {
                let value = self.scope.value(&assignment.right);
                self.scope.assign(&full_name(&variable.path), value);
            }
            _ => {}
        }
    }

    fn check_field(&mut self, field: &Member, value: &Expr) {
        if matches!(field, Member::Named(name) if carries_key(&name.to_string())) {
            self.require_stable_key(value);
        }
    }

    fn note_sql(&mut self, query: Value) {
        if let Value::Query(sql) = query {
            self.seen.sql.extend(sql);
        }
    }
}

impl Visit<'_> for Walk {
    fn visit_block(&mut self, block: &Block) {
        self.scoped(|walk| visit::visit_block(walk, block));
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        self.scoped(|walk| visit::visit_arm(walk, arm));
    }

    fn visit_pat_ident(&mut self, binding: &syn::PatIdent) {
        self.scope.bind(&binding.ident, Value::Unknown);
    }

    fn visit_item_const(&mut self, constant: &syn::ItemConst) {
        let value = self.scope.value(&constant.expr);
        self.scope.bind(&constant.ident, value);
    }

    fn visit_local(&mut self, local: &syn::Local) {
        let Some(init) = &local.init else {
            return self.scope.bind_local(local);
        };
        self.visit_local_init(init);
        let pattern = if let Pat::Type(typed) = &local.pat {
            &typed.pat
        } else {
            &local.pat
        };
        match pattern {
            // Once it is reported here, its uses are the same mistake.
            Pat::Ident(binding)
                if carries_key(&binding.ident.to_string())
                    && self.require_stable_key(&init.expr) =>
            {
                self.scope.bind(&binding.ident, Value::Unknown);
            }
            _ => self.scope.bind_local(local),
        }
    }

    fn visit_field_value(&mut self, field: &syn::FieldValue) {
        self.check_field(&field.member, &field.expr);
        visit::visit_field_value(self, field);
    }

    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Closure(_) | Expr::ForLoop(_) | Expr::If(_) | Expr::While(_) => {
                return self.scoped(|walk| visit::visit_expr(walk, expr));
            }
            _ => visit::visit_expr(self, expr),
        }
        match expr {
            Expr::Assign(assignment) => self.check_assignment(assignment),
            Expr::Call(call) => {
                if let Expr::Path(function) = &*call.func {
                    let name = full_name(&function.path);
                    self.check_arguments(&name, &Vec::from_iter(&call.args));
                    // async-stripe's, which makes a key and sends it.
                    if name.ends_with("idempotent_with_uuid") {
                        self.require_stable_key(expr);
                    }
                    if is_query(&function.path) {
                        let query = self.scope.value(expr);
                        self.note_sql(query);
                    }
                }
            }
            Expr::MethodCall(call) => {
                self.check_arguments(&call.method.to_string(), &Vec::from_iter(&call.args));
                self.check_execution(call);
            }
            Expr::Tuple(tuple) => self.check_arguments("", &Vec::from_iter(&tuple.elems)),
            _ => {}
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if is_query(&call.path) {
            let query = self.scope.macro_call(call);
            self.note_sql(query);
        }
        let arguments = macro_arguments(call.tokens.clone());
        if let (true, [_, sql, ..]) = (
            call.path
                .segments
                .last()
                .is_some_and(|last| last.ident == "stage"),
            &arguments[..],
        ) && let Value::Text(sql) = self.scope.value(&sql.value)
        {
            self.seen.sql.push(sql);
        }
        for argument in arguments {
            if argument.name.is_some_and(|name| carries_key(&name)) {
                self.require_stable_key(&argument.value);
            }
            self.visit_expr(&argument.value);
        }
    }
}

/// Whether a header, field, method or variable of this name carries an idempotency key to a service.
fn carries_key(name: &str) -> bool {
    const CARRIERS: &str = "idempotency_key idempotence_key idempotent_key idempotency_token idempotency_id \
        idempotency_header idempotency_key_header idempotency pay_pal_request_id paypal_request_id \
        client_token client_request_token deduplication_id nats_msg_id nats_message_id";
    !name.contains(char::is_whitespace) && Words::of(name).ends_in(CARRIERS)
}
