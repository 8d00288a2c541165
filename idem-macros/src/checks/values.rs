//! Follows values through the body's expressions and local variables, as far as syntax shows them.

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{BinOp, Block, Expr, Ident, Lit, LitStr, Local, Macro, Pat, Path, Stmt, Token};

use crate::signature::bindings;
use crate::words::{Source, Words};

/// What is known about a value.
#[derive(Clone)]
pub enum Value {
    Unknown,
    /// Made from a hash, a random value or the clock.
    Unstable(Source),
    /// A pool, or a connection or transaction taken from one.
    Pool,
    Text(LitStr),
    /// A sqlx query, with its SQL if that is a literal.
    Query(Option<LitStr>),
}

/// The variables in scope, innermost last.
#[derive(Default)]
pub struct Scope(Vec<(String, Value)>);

impl Scope {
    pub fn bind(&mut self, name: &Ident, value: Value) {
        self.0.push((name.to_string(), value));
    }

    pub fn bind_local(&mut self, local: &Local) {
        self.bind_pattern(&local.pat, local.init.as_ref().map(|init| &*init.expr));
    }

    fn bind_pattern(&mut self, pattern: &Pat, init: Option<&Expr>) {
        match (pattern, init) {
            (Pat::Type(typed), _) => self.bind_pattern(&typed.pat, init),
            (Pat::Ident(binding), Some(init)) => {
                let value = self.value(init);
                self.bind(&binding.ident, value);
            }
            (Pat::Tuple(names), Some(Expr::Tuple(values)))
                if names.elems.len() == values.elems.len() =>
            {
                for (name, value) in names.elems.iter().zip(&values.elems) {
                    self.bind_pattern(name, Some(value));
                }
            }
            _ => bindings(pattern)
                .iter()
                .for_each(|binding| self.bind(&binding.ident, Value::Unknown)),
        }
    }

    pub fn assign(&mut self, name: &str, value: Value) {
        if let Some((_, known)) = self.0.iter_mut().rfind(|(known, _)| name == known) {
            *known = value;
        }
    }

    /// A mark to [`leave`](Self::leave) at, when a block ends.
    pub fn enter(&self) -> usize {
        self.0.len()
    }

    pub fn leave(&mut self, mark: usize) {
        self.0.truncate(mark);
    }

    fn variable(&self, name: &str) -> Value {
        match self.0.iter().rfind(|(known, _)| known == name) {
            None | Some((_, Value::Unknown)) => by_name(name),
            Some((_, value)) => value.clone(),
        }
    }

    pub fn value(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Lit(literal) => match &literal.lit {
                Lit::Str(text) => Value::Text(text.clone()),
                _ => Value::Unknown,
            },
            Expr::Path(path) => match path.path.get_ident() {
                Some(name) => self.variable(&name.to_string()),
                // A function passed by name, as in `unwrap_or_else(Uuid::new_v4)`.
                None => unstable(&full_name(&path.path)).unwrap_or(Value::Unknown),
            },
            Expr::Field(field) => match &field.member {
                syn::Member::Named(name) => by_name(&name.to_string()),
                syn::Member::Unnamed(_) => Value::Unknown,
            },
            Expr::Cast(syn::ExprCast { expr, .. })
            | Expr::Group(syn::ExprGroup { expr, .. })
            | Expr::Index(syn::ExprIndex { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Reference(syn::ExprReference { expr, .. })
            | Expr::Try(syn::ExprTry { expr, .. })
            | Expr::Unary(syn::ExprUnary { expr, .. })
            | Expr::Closure(syn::ExprClosure { body: expr, .. }) => self.value(expr),
            // What a database or a service answers does not depend on, say, a time that it was sent.
            Expr::Await(awaited) => match self.value(&awaited.base) {
                Value::Pool => Value::Pool,
                _ => Value::Unknown,
            },
            Expr::Binary(binary) => match (
                self.value(&binary.left),
                binary.op,
                self.value(&binary.right),
            ) {
                (Value::Text(left), BinOp::Add(_), Value::Text(right)) => {
                    Value::Text(joined(&left, &right))
                }
                (left, _, right) => made_from([left, right]),
            },
            Expr::Array(syn::ExprArray { elems, .. })
            | Expr::Tuple(syn::ExprTuple { elems, .. }) => self.combined(elems),
            Expr::Block(block) => self.block(&block.block),
            Expr::If(choice) => {
                let otherwise = choice
                    .else_branch
                    .as_ref()
                    .map(|(_, otherwise)| self.value(otherwise));
                made_from(
                    otherwise
                        .into_iter()
                        .chain([self.block(&choice.then_branch)]),
                )
            }
            Expr::Match(choice) => self.combined(choice.arms.iter().map(|arm| &*arm.body)),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(call) => self.macro_call(&call.mac),
            _ => Value::Unknown,
        }
    }

    fn combined<'a>(&mut self, parts: impl IntoIterator<Item = &'a Expr>) -> Value {
        made_from(parts.into_iter().map(|part| self.value(part)))
    }

    fn block(&mut self, block: &Block) -> Value {
        let mark = self.enter();
        let mut value = Value::Unknown;
        for statement in &block.stmts {
            match statement {
                Stmt::Local(local) => self.bind_local(local),
                Stmt::Expr(tail, None) => value = self.value(tail),
                _ => {}
            }
        }
        self.leave(mark);
        value
    }

    fn call(&mut self, call: &syn::ExprCall) -> Value {
        let Expr::Path(function) = &*call.func else {
            return self.value(&call.func);
        };
        if is_query(&function.path) {
            return Value::Query(call.args.first().and_then(|sql| self.text(sql)));
        }
        match call.args.first() {
            Some(sql) if last_name(&function.path) == "AssertSqlSafe" => self.value(sql),
            _ => unstable(&full_name(&function.path)).unwrap_or_else(|| self.combined(&call.args)),
        }
    }

    fn method_call(&mut self, call: &syn::ExprMethodCall) -> Value {
        let method = call.method.to_string();
        let keeps_pool = [
            "acquire", "as_mut", "as_ref", "begin", "clone", "context", "expect", "map_err",
            "unwrap",
        ];
        match self.value(&call.receiver) {
            query @ Value::Query(_) => query,
            Value::Pool if keeps_pool.contains(&&*method) => Value::Pool,
            _ if matches!(by_name(&method), Value::Pool) => Value::Pool,
            // Sound whatever went in, or else reported at the call itself.
            _ if method.starts_with("outbound_key") => Value::Unknown,
            receiver => unstable(&method)
                .unwrap_or_else(|| made_from([receiver, self.combined(&call.args)])),
        }
    }

    pub fn macro_call(&mut self, call: &Macro) -> Value {
        let arguments = macro_arguments(call.tokens.clone());
        let mut arguments = arguments.iter().map(|argument| &argument.value);
        let name = last_name(&call.path);
        if is_query(&call.path) {
            let sql = arguments.nth(usize::from(name.starts_with("query_as")));
            return Value::Query(
                sql.filter(|_| !name.contains("file"))
                    .and_then(|sql| self.text(sql)),
            );
        }
        if name == "concat" {
            let parts: Option<Vec<_>> = arguments.map(|part| self.text(part)).collect();
            let text = parts.and_then(|parts| {
                parts
                    .into_iter()
                    .reduce(|left, right| joined(&left, &right))
            });
            return text.map_or(Value::Unknown, Value::Text);
        }
        unstable(&name).unwrap_or_else(|| {
            made_from(arguments.map(|argument| match argument {
                Expr::Assign(named) => self.value(&named.right),
                _ => match self.value(argument) {
                    Value::Text(template) => self.interpolated(&template.value()),
                    value => value,
                },
            }))
        })
    }

    /// The variables that a format string captures, as in `"{id}"`.
    fn interpolated(&self, template: &str) -> Value {
        let names = template
            .split('{')
            .skip(1)
            .filter_map(|rest| rest.split(['}', ':']).next());
        made_from(names.map(|name| self.variable(name)))
    }

    fn text(&mut self, expr: &Expr) -> Option<LitStr> {
        match self.value(expr) {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }
}

fn by_name(name: &str) -> Value {
    if name.to_lowercase().ends_with("pool") && Words::of(name).ends_in("pool") {
        Value::Pool
    } else {
        Value::Unknown
    }
}

fn unstable(function: &str) -> Option<Value> {
    Source::of_call(function)
        .filter(|source| *source != Source::Serialised)
        .map(Value::Unstable)
}

/// A value is unstable if anything that went into it is.
fn made_from(parts: impl IntoIterator<Item = Value>) -> Value {
    parts
        .into_iter()
        .find(|part| matches!(part, Value::Unstable(_)))
        .unwrap_or(Value::Unknown)
}

fn joined(left: &LitStr, right: &LitStr) -> LitStr {
    LitStr::new(&(left.value() + &right.value()), left.span())
}

fn last_name(path: &Path) -> String {
    path.segments
        .last()
        .map(|last| last.ident.to_string())
        .unwrap_or_default()
}

pub fn full_name(path: &Path) -> String {
    path.segments
        .iter()
        .map(|segment| segment.ident.to_string())
        .collect::<Vec<_>>()
        .join("::")
}

/// Whether `path` is one of sqlx's functions or macros that make a query, imported or not.
pub fn is_query(path: &Path) -> bool {
    let name = last_name(path);
    let is_sqlx = path
        .segments
        .iter()
        .rev()
        .nth(1)
        .is_none_or(|module| module.ident == "sqlx");
    let forms = ["as", "file", "scalar", "unchecked", "with"];
    let mut words = name.split('_');
    is_sqlx
        && (name == "raw_sql"
            || words.next() == Some("query") && words.all(|word| forms.contains(&word)))
}

/// An expression in a macro's input, with its name if it stands in a pair like `"name": value`.
pub struct Argument {
    pub name: Option<String>,
    pub value: Expr,
}

/// The expressions in a macro's input. Where that is no list of them, as in `json!`, those that can be found.
pub fn macro_arguments(tokens: TokenStream) -> Vec<Argument> {
    if let Ok(list) = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(tokens.clone()) {
        return list
            .into_iter()
            .map(|value| Argument { name: None, value })
            .collect();
    }
    let pair = |input: ParseStream| {
        let name = input.parse::<LitStr>()?.value();
        input.parse::<Token![:]>()?;
        Ok(Argument {
            name: Some(name),
            value: input.parse()?,
        })
    };
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut found = Vec::new();
    for piece in
        tokens.split(|token| matches!(token, TokenTree::Punct(comma) if comma.as_char() == ','))
    {
        let stream: TokenStream = piece.iter().cloned().collect();
        let plain = syn::parse2(stream.clone()).map(|value| Argument { name: None, value });
        match plain.or_else(|_| pair.parse2(stream)) {
            Ok(argument) => found.push(argument),
            Err(_) => found.extend(piece.iter().flat_map(|token| match token {
                TokenTree::Group(group) => macro_arguments(group.stream()),
                _ => Vec::new(),
            })),
        }
    }
    found
}

/// The strings and the constants' names in `expr`, any of which may spell a header's name.
pub fn spellings(expr: &Expr) -> Vec<String> {
    struct Spellings(Vec<String>);
    impl Visit<'_> for Spellings {
        fn visit_lit_str(&mut self, text: &LitStr) {
            self.0.push(text.value());
        }

        fn visit_path(&mut self, path: &Path) {
            self.0
                .extend(Some(last_name(path)).filter(|name| !name.contains(char::is_lowercase)));
        }
    }
    let mut found = Spellings(Vec::new());
    visit::visit_expr(&mut found, expr);
    found.0
}
