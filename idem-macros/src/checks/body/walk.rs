//! One pass over the body, which gives each expression its [`Value`] as far as syntax shows it.

use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{BinOp, Block, Expr, Item, Lit, Local, Pat, Path, Stmt};

use super::findings::{Findings, carries_key};
use super::scope::{Scope, member_name};
use super::value::Value;
use crate::checks::text::Text;
use crate::signature::{Shape, typed_parameters};

pub struct Walk<'a> {
    #[cfg_attr(not(feature = "sql-checks"), expect(dead_code))]
    pub shape: &'a Shape,
    pub scope: Scope,
    pub found: Findings,
}

impl Walk<'_> {
    pub fn block(&mut self, block: &Block) -> Value {
        self.scoped(|walk| {
            // A constant can be used above its definition.
            for statement in &block.stmts {
                if let Stmt::Item(
                    Item::Const(syn::ItemConst { ident, expr, .. })
                    | Item::Static(syn::ItemStatic { ident, expr, .. }),
                ) = statement
                {
                    let value = walk.value(expr);
                    walk.scope.declare(ident.to_string(), value);
                }
            }
            let values = block.stmts.iter().map(|it| walk.statement(it));
            values.fold(Value::Unknown, |_, last| last)
        })
    }

    fn statement(&mut self, statement: &Stmt) -> Value {
        match statement {
            Stmt::Expr(tail, None) => return self.value(tail),
            Stmt::Macro(call) => return self.macro_call(&call.mac),
            Stmt::Local(local) => self.local(local),
            Stmt::Item(Item::Const(_) | Item::Static(_)) => {}
            Stmt::Item(Item::Fn(function)) => {
                let result = self.scoped(|walk| {
                    typed_parameters(&function.sig).for_each(|it| walk.scope.bind_parameter(it));
                    walk.block(&function.block)
                });
                self.scope.declare(function.sig.ident.to_string(), result);
            }
            other => visit::visit_stmt(self, other),
        }
        Value::Unknown
    }

    fn local(&mut self, local: &Local) {
        let Some(init) = &local.init else {
            return self.scope.bind(&local.pat, Value::Unknown);
        };
        let mut value = self.value(&init.expr);
        if let Some((_, otherwise)) = &init.diverge {
            self.value(otherwise);
        }
        let pattern = match &local.pat {
            Pat::Type(typed) => &typed.pat,
            untyped => untyped,
        };
        if let Pat::Ident(binding) = pattern {
            value = self.stored(&binding.ident.to_string(), &init.expr, value);
        }
        self.scope.bind(pattern, value);
    }

    pub fn value(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Lit(literal) => match &literal.lit {
                Lit::Str(text) => Value::Text(vec![Text {
                    value: text.value(),
                    span: text.span(),
                    is_whole: true,
                }]),
                _ => Value::Unknown,
            },
            Expr::Path(path) => self.path(&path.path),
            Expr::Field(field) => {
                let owner = self.value(&field.base);
                self.scope.field(&owner, &field.member)
            }
            Expr::Cast(syn::ExprCast { expr, .. })
            | Expr::Group(syn::ExprGroup { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Reference(syn::ExprReference { expr, .. })
            | Expr::Try(syn::ExprTry { expr, .. })
            | Expr::Unary(syn::ExprUnary { expr, .. }) => self.value(expr),
            Expr::Index(index) => self.index(index),
            Expr::Await(awaited) => self.awaited(&awaited.base),
            Expr::Assign(assignment) => self.assignment(assignment),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Array(array) => Value::either(self.values(&array.elems)),
            Expr::Tuple(tuple) => {
                let values = self.values(&tuple.elems);
                self.found.pairs(&tuple.elems, &values);
                Value::Record((0..).map(|at: usize| at.to_string()).zip(values).collect())
            }
            Expr::Struct(record) => self.record(record),
            Expr::Async(syn::ExprAsync { block, .. })
            | Expr::Block(syn::ExprBlock { block, .. }) => self.block(block),
            Expr::Closure(closure) => self.closure(closure, &Value::Unknown),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(call) => self.macro_call(&call.mac),
            _ => self.control_flow(expr),
        }
    }

    pub fn values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Value> {
        exprs.into_iter().map(|expr| self.value(expr)).collect()
    }

    fn control_flow(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::If(choice) => {
                let then = self.scoped(|walk| {
                    walk.value(&choice.cond);
                    walk.block(&choice.then_branch)
                });
                let otherwise = choice.else_branch.iter().map(|(_, it)| self.value(it));
                return Value::either(otherwise.chain([then]));
            }
            Expr::Match(choice) => {
                let matched = self.value(&choice.expr);
                return Value::either(choice.arms.iter().map(|arm| {
                    self.scoped(|walk| {
                        walk.scope.bind(&arm.pat, matched.clone());
                        walk.visit_pat(&arm.pat);
                        walk.value(&arm.body)
                    })
                }));
            }
            Expr::Let(test) => {
                let value = self.value(&test.expr);
                self.scope.bind(&test.pat, value);
            }
            Expr::ForLoop(each) => self.scoped(|walk| {
                let items = walk.value(&each.expr);
                walk.scope.bind(&each.pat, items.element());
                walk.block(&each.body);
            }),
            _ => self.scoped(|walk| visit::visit_expr(walk, expr)),
        }
        Value::Unknown
    }

    /// What the closure returns when it is given `input`.
    pub fn closure(&mut self, closure: &syn::ExprClosure, input: &Value) -> Value {
        self.scoped(|walk| {
            for parameter in &closure.inputs {
                walk.scope.bind(parameter, input.clone());
            }
            walk.value(&closure.body)
        })
    }

    fn record(&mut self, record: &syn::ExprStruct) -> Value {
        let rest = record.rest.as_ref().map(|rest| self.value(rest));
        let fields = record.fields.iter();
        fields.fold(
            rest.unwrap_or(Value::Record(Vec::new())),
            |record, field| {
                let (name, value) = (member_name(&field.member), self.value(&field.expr));
                let value = self.stored(&name, &field.expr, value);
                record.with_field(name, value)
            },
        )
    }

    fn index(&mut self, index: &syn::ExprIndex) -> Value {
        let (owner, at) = (self.value(&index.expr), self.value(&index.index));
        match (&*index.index, at.texts()) {
            (Expr::Range(_), _) => owner,
            (_, [name]) => self.scope.named(&name.value),
            _ => owner.element(),
        }
    }

    fn binary(&mut self, binary: &syn::ExprBinary) -> Value {
        let (left, right) = (self.value(&binary.left), self.value(&binary.right));
        match binary.op {
            BinOp::Add(_) => left.followed_by(right, "_"),
            BinOp::AddAssign(_) => {
                self.change(&binary.left, left.followed_by(right, "_"));
                Value::Unknown
            }
            _ => Value::either([left.processed(), right.processed()]),
        }
    }

    fn assignment(&mut self, assignment: &syn::ExprAssign) -> Value {
        let value = self.value(&assignment.right);
        let (owner, name) = match &*assignment.left {
            Expr::Field(field) => (Some(&*field.base), Some(member_name(&field.member))),
            Expr::Index(index) => {
                let name = self.value(&index.index);
                (None, name.texts().first().map(|name| name.value.clone()))
            }
            other => (None, variable(other)),
        };
        let Some(name) = name else {
            return Value::Unknown;
        };
        let value = self.stored(&name, &assignment.right, value);
        if let Some(owner) = owner {
            let record = self.value(owner).with_field(name, value);
            self.change(owner, record);
        } else if let Some(name) = variable(&assignment.left) {
            self.scope.assign(&name, value);
        }
        Value::Unknown
    }

    /// Notes that `place` has become `value`, if it is a variable.
    pub fn change(&mut self, place: &Expr, value: Value) {
        if let Some(name) = variable(place) {
            self.scope.set(&name, value);
        }
    }

    /// Checks a value that is put under `name`. Once it is reported there, its uses are the same mistake.
    pub fn stored(&mut self, name: &str, expr: &Expr, value: Value) -> Value {
        if value.cause().is_some() && carries_key(name) {
            self.found.key(expr, &value);
            return Value::Id;
        }
        value
    }

    fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.scope.enter();
        let result = inside(self);
        self.scope.leave(outer);
        result
    }
}

/// Leads the walk through the syntax that it has no rule for.
impl Visit<'_> for Walk<'_> {
    fn visit_expr(&mut self, expr: &Expr) {
        self.value(expr);
    }

    fn visit_block(&mut self, block: &Block) {
        self.block(block);
    }
}

/// The variable that `expr` is, or borrows.
pub fn variable(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Path(path) => Some(path.path.get_ident()?.unraw().to_string()),
        Expr::Reference(syn::ExprReference { expr, .. })
        | Expr::Unary(syn::ExprUnary { expr, .. }) => variable(expr),
        _ => None,
    }
}

pub fn full_name(path: &Path) -> String {
    let names = path.segments.iter().map(|it| it.ident.unraw().to_string());
    names.collect::<Vec<_>>().join("::")
}
