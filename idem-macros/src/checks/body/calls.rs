//! What the walk makes of calls: of functions, of methods and of macros.

use syn::{Expr, ExprCall, ExprMethodCall, Lit, Macro, Path};

use super::macros::{self, Argument, Piece};
use super::value::{Cause, Query, Value};
use super::walk::{Walk, full_name};
use crate::checks::text::Text;
use crate::words::{Source, Words, is_among};

/// Functions and methods that give their input back, wrapped, unwrapped or in another type.
const CONVERSIONS: &str = "AssertSqlSafe Ok Some as_bytes as_deref as_mut as_ref as_slice as_str clone cloned \
    collect context copied expect from from_static from_str from_utf8 from_utf8_lossy into into_bytes \
    into_owned map_err ok ok_or ok_or_else to_owned to_str to_vec transpose trim try_from try_into unwrap \
    unwrap_or_default with_context";
const FALLBACKS: &str = "or or_else unwrap_or unwrap_or_else map_or map_or_else";
/// Methods whose closure is given what the receiver holds.
const MAPS: &str = "and_then filter_map flat_map for_each map try_for_each";
/// Methods whose arguments only choose among what the receiver holds.
const CHOICES: &str =
    "filter find get get_mut position remove skip skip_while take take_while try_get";
const APPENDS: &str = "extend extend_from_slice push push_bind push_str write_all write_str";

impl Walk<'_> {
    /// A variable, a constant, or a function passed by name, as in `unwrap_or_else(Uuid::new_v4)`.
    pub fn path(&self, path: &Path) -> Value {
        let name = full_name(path);
        self.scope.get(&name).unwrap_or_else(|| match cause(&name) {
            Some(cause) if last_name(&name).starts_with(char::is_lowercase) => cause.into(),
            _ if Words::of(&name).ends_in("pool") => Value::Pool,
            _ => Value::Unknown,
        })
    }

    pub fn call(&mut self, call: &ExprCall) -> Value {
        let Expr::Path(function) = &*call.func else {
            self.values(&call.args);
            return self.value(&call.func);
        };
        let (name, mut inputs) = (full_name(&function.path), self.values(&call.args));
        if is_query(&name) {
            return self.query(inputs.first().map_or(&[], Value::texts), &[]);
        }
        // Wherever its result goes, that is the same mistake.
        if self.found.call(&name, &call.args, &inputs) {
            return Value::Id;
        }
        // async-stripe's, which makes a key and sends it.
        if name.ends_with("idempotent_with_uuid") {
            self.found.key(call, &Cause::Random.into());
            return Value::Id;
        }
        if let Some(result) = self.own_result(&name, &call.args, &inputs) {
            return result;
        }
        match (self.scope.get(&name), &inputs[..]) {
            (Some(local), _) if !matches!(local, Value::Unknown | Value::Id) => local,
            (_, [_]) if name.ends_with("QueryBuilder::new") => inputs.remove(0).open_ended(),
            (_, [_]) if is_among(CONVERSIONS, last_name(&name)) || name.ends_with("Box::new") => {
                inputs.remove(0)
            }
            _ => Value::computed(inputs),
        }
    }

    pub fn method_call(&mut self, call: &ExprMethodCall) -> Value {
        let (method, receiver) = (call.method.to_string(), self.value(&call.receiver));
        let is_map = is_among(MAPS, &method);
        let input = |argument: &Expr| match argument {
            Expr::Closure(closure) if is_map => self.closure(closure, &receiver),
            other => self.value(other),
        };
        let inputs: Vec<_> = call.args.iter().map(input).collect();
        self.found.method_call(call, &receiver, &inputs);
        match receiver {
            Value::Query(mut query) => {
                if let ("bind", [bound]) = (&*method, &inputs[..]) {
                    query.binds.push(bound.is_fresh());
                    self.found.query(&query);
                }
                Value::Query(query)
            }
            Value::Pool if method == "acquire" || method == "begin" => Value::Pool,
            Value::Text(sql) if method == "build" || method.starts_with("build_query") => {
                self.query(&sql, &[])
            }
            _ if is_among(CONVERSIONS, &method) => receiver,
            _ if is_among("iter into_iter", &method) => receiver.element(),
            _ if is_among(APPENDS, &method) => self.appended(call, receiver, inputs),
            _ if is_map && matches!(call.args.first(), Some(Expr::Closure(_))) => {
                Value::either(inputs)
            }
            _ => self.method_result(call, receiver, inputs),
        }
    }

    fn method_result(
        &mut self,
        call: &ExprMethodCall,
        receiver: Value,
        mut inputs: Vec<Value>,
    ) -> Value {
        let method = &*call.method.to_string();
        if method.starts_with("outbound_key") {
            // Sound whatever went in, or else reported at the call itself.
            return Value::Id;
        } else if method == "to_string"
            || is_among("concat join", method) && receiver.cause().is_some()
        {
            return receiver.printed();
        } else if is_among(FALLBACKS, method) {
            return Value::either([receiver].into_iter().chain(inputs));
        } else if is_among(CHOICES, method) {
            return self.chosen(receiver, call.args.first());
        }
        inputs.insert(0, receiver);
        if let Some(result) = self.own_result(method, &call.args, &inputs) {
            return result;
        }
        match (self.scope.named(method), inputs.remove(0).processed()) {
            (Value::Pool, _) => Value::Pool,
            (named @ Value::Unstable(..), _) if inputs.is_empty() => named,
            // `refund.id()` reads a field, and `random.as_uuid()` does not.
            (Value::Id, _) if inputs.is_empty() && Words::of(method).ends_in("id") => Value::Id,
            (_, receiver @ Value::Unstable(..)) => receiver,
            (_, receiver) => {
                inputs.push(receiver);
                Value::computed(inputs)
            }
        }
    }

    /// The result of a call whose name says what it computes.
    fn own_result<'e>(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = &'e Expr>,
        inputs: &[Value],
    ) -> Option<Value> {
        let is_named = |input: &Value| matches!(input, Value::Id | Value::Text(_));
        let cause = cause(name)?;
        // A name-based UUID is fixed by its standard, so one of an id is as good as the id.
        let keeps_ids = cause == Cause::Serialised || Words::of(name).ends_in("new_v3 new_v5");
        if keeps_ids && inputs.last().is_some_and(is_named) {
            return Some(Value::Id);
        }
        // `getrandom(&mut bytes)` leaves its result there.
        for argument in arguments.into_iter().filter(|_| cause == Cause::Random) {
            if matches!(argument, Expr::Reference(buffer) if buffer.mutability.is_some()) {
                self.change(argument, cause.into());
            }
        }
        Some(cause.into())
    }

    /// `row.get("id")`, `headers.get("x-signature")` or `lines.filter(..)`.
    fn chosen(&self, receiver: Value, choice: Option<&Expr>) -> Value {
        let name = match choice {
            Some(Expr::Lit(literal)) => match &literal.lit {
                Lit::Str(name) => name.value(),
                Lit::Int(position) if receiver.field("0").is_some() => position.to_string(),
                _ => return receiver.element(),
            },
            _ => return receiver.element(),
        };
        receiver
            .field(&name)
            .unwrap_or_else(|| self.scope.named(&name))
    }

    fn appended(&mut self, call: &ExprMethodCall, receiver: Value, inputs: Vec<Value>) -> Value {
        let added = Value::either(inputs);
        let value = match &receiver {
            _ if call.method == "push_bind" => receiver.followed_by(Value::Unknown, " :bound "),
            Value::Text(_) => receiver.followed_by(added, "_"),
            _ if added.cause().is_some() => Value::either([receiver, added]),
            _ => receiver,
        };
        let mut place = &*call.receiver;
        while let Expr::MethodCall(earlier) = place
            && is_among(APPENDS, &earlier.method.to_string())
        {
            place = &earlier.receiver;
        }
        self.change(place, value.clone());
        value
    }

    /// What a database or a service answers does not depend on, say, a time that it was sent.
    pub fn awaited(&mut self, future: &Expr) -> Value {
        let name = || match future {
            Expr::Call(call) => match &*call.func {
                Expr::Path(function) => full_name(&function.path),
                _ => String::new(),
            },
            Expr::MethodCall(call) => call.method.to_string(),
            _ => String::new(),
        };
        let value = self.value(future);
        match value {
            #[cfg(feature = "sql-checks")]
            Value::Query(query) => {
                let sql = query.sql.iter();
                let generated = sql.flat_map(|sql| crate::checks::sql::generated(self.shape, sql));
                Value::Record(
                    generated
                        .map(|name| (name, Cause::Generated.into()))
                        .collect(),
                )
            }
            Value::Pool => value,
            Value::Unstable(..) if computes(&name()) => value,
            _ if matches!(future, Expr::Async(_)) => value,
            _ => Value::Unknown,
        }
    }

    pub fn macro_call(&mut self, call: &Macro) -> Value {
        let name = full_name(&call.path);
        let arguments = macros::arguments(call.tokens.clone());
        let input = |argument: &Argument| {
            let value = self.value(&argument.value);
            match &argument.name {
                Some(field) if name.ends_with("json") => self.stored(field, &argument.value, value),
                _ => value,
            }
        };
        let mut inputs: Vec<_> = arguments.iter().map(input).collect();
        match (last_name(&name), &inputs[..]) {
            ("stage", [_, sql, binds @ ..]) => self.query(sql.texts(), binds),
            (form, _) if is_query(&name) => {
                let mut inputs = inputs.drain(..).skip(usize::from(form.contains("_as")));
                let mut sql = inputs.next().unwrap_or(Value::Unknown).texts().to_vec();
                if form.contains("file") {
                    sql = sql.iter().filter_map(macros::query_file).collect();
                }
                self.query(&sql, &inputs.collect::<Vec<_>>())
            }
            ("include_str", [path]) => {
                Value::Text(path.texts().iter().filter_map(macros::included).collect())
            }
            ("concat" | "concatcp" | "indoc", _) => inputs
                .into_iter()
                .reduce(|text, next| text.followed_by(next, "_"))
                .unwrap_or(Value::Unknown),
            ("write" | "writeln", [written, rest @ ..]) => {
                let added = self.formatted(&arguments[1..], rest);
                self.change(&arguments[0].value, written.clone().followed_by(added, "_"));
                Value::Unknown
            }
            (form, _) if form.starts_with("format") => self.formatted(&arguments, &inputs),
            ("json", _) => Cause::Payload.into(),
            ("vec", _) => Value::either(inputs),
            _ => cause(&name).map_or_else(|| Value::computed(inputs), Value::from),
        }
    }

    /// `inputs` are a format string and its arguments.
    fn formatted(&self, arguments: &[Argument], inputs: &[Value]) -> Value {
        let Some([template]) = inputs.first().map(Value::texts) else {
            return Value::computed(inputs.to_vec());
        };
        let text = |value| Value::Text(vec![Text { value, ..*template }]);
        let pieces = macros::template(&template.value).into_iter();
        pieces.fold(text(String::new()), |start, piece| match piece {
            Piece::Literal(literal) => start.followed_by(text(literal), ""),
            Piece::Hole(name) => {
                let is_named = |argument: &Argument| argument.name.as_ref() == Some(&name);
                let position = name.parse().ok().map(|at: usize| at.saturating_add(1));
                let given = position.or_else(|| arguments.iter().position(is_named));
                let value = match given {
                    Some(at) => inputs.get(at).cloned(),
                    None => self.scope.get(&name),
                };
                start.followed_by(value.unwrap_or(Value::Unknown), &format!("_{name}"))
            }
        })
    }

    fn query(&mut self, sql: &[Text], binds: &[Value]) -> Value {
        let query = Query {
            sql: sql.to_vec(),
            binds: binds.iter().map(Value::is_fresh).collect(),
        };
        self.found.query(&query);
        Value::Query(query)
    }
}

/// What the name of a function, method or macro, with its path, says that it computes.
fn cause(name: &str) -> Option<Cause> {
    let words = Words::of(name);
    match Source::of_call(name) {
        Some(Source::Hash) if !words.has("by") => Some(Cause::Hash),
        Some(Source::Random) => Some(Cause::Random),
        Some(Source::Clock) => Some(Cause::Clock),
        _ if words.ends_in("serialize serialise to_json encode_to_vec") => Some(Cause::Serialised),
        _ if words.has("serde bincode postcard rmp toml") && words.has("to encode") => {
            Some(Cause::Serialised)
        }
        _ if words.has("last_insert_id last_insert_rowid") => Some(Cause::Generated),
        _ => None,
    }
}

/// Whether awaiting a call of this name gives what the call computed, and not what it looked up or stored.
fn computes(name: &str) -> bool {
    let words = Words::of(name);
    words.ends_in("spawn spawn_blocking")
        || cause(name).is_some() && !words.has("fetch find get insert load lookup save store")
}

fn last_name(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

/// Whether `name` is one of sqlx's functions or macros that make a query, imported or not.
fn is_query(name: &str) -> bool {
    let mut segments = name.rsplit("::");
    let function = segments.next().unwrap_or_default();
    let mut words = function.split('_');
    segments.next().is_none_or(|module| module == "sqlx")
        && (function == "raw_sql"
            || words.next() == Some("query")
                && words.all(|word| is_among("as file scalar unchecked with", word)))
}
