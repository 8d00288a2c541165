//! Checks that a function has the shape of a handler.

use proc_macro2::Group;
use quote::ToTokens;
use syn::visit::Visit;
use syn::{
    Block, Error, Expr, ExprPath, ExprStruct, FnArg, Ident, Pat, PatIdent, PatType, Result,
    ReturnType, Signature, Stmt, Type, parse_quote,
};

use crate::function::Function;
use crate::syntax::{find_ident, first_type_argument, generated_at, last_segment, ungrouped};
use crate::words::is_among;

/// The parts of a signature that make it a handler's.
pub struct Shape {
    /// The position of the `Tx` parameter, counting any `self`.
    pub tx_position: usize,
    pub tx_pattern: Pat,
    /// `Tx<DB>` as it is written.
    pub tx_type: Type,
    pub database: Type,
    pub returns: Type,
    /// Whether its callers get a `Reply`, and not an `Outcome`.
    pub replays: bool,
    /// The parameters after `Tx`. The first is the message.
    pub parameters: Vec<PatType>,
}

impl Shape {
    pub fn of(Function { sig, body, .. }: &Function, replays: bool) -> Result<Self> {
        if sig.asyncness.is_none() {
            let message = "a handler must be an `async fn`, since it waits for the database to claim the \
                           message and to commit\nhelp: add `async`";
            return Err(Error::new_spanned(sig.fn_token, message));
        }
        let mut parameters = typed_parameters(sig).cloned();
        let tx = parameters.next();
        let Some((tx, (tx_type, database))) =
            tx.as_ref().and_then(|tx| Some((tx, tx_types(&tx.ty)?)))
        else {
            return Err(missing_tx(sig));
        };
        let mut parameters: Vec<_> = parameters.collect();
        if let Some(message) = parameters.first_mut()
            && let Pat::Wild(wild) = &*message.pat
        {
            let name = Ident::new("_message", generated_at(wild.underscore_token.span));
            message.pat = parse_quote!(#name);
        }
        Ok(Self {
            tx_position: usize::from(sig.receiver().is_some()),
            tx_pattern: (*tx.pat).clone(),
            tx_type: tx_type.clone(),
            database: database.clone(),
            returns: returned_result(sig, body.as_ref())?.clone(),
            replays,
            parameters,
        })
    }
}

pub fn typed_parameters(sig: &Signature) -> impl Iterator<Item = &PatType> {
    sig.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(typed),
        FnArg::Receiver(_) => None,
    })
}

/// The variables that `pattern` binds.
pub fn bindings(pattern: &Pat) -> Vec<&PatIdent> {
    struct Bindings<'a>(Vec<&'a PatIdent>);
    impl<'a> Visit<'a> for Bindings<'a> {
        fn visit_pat_ident(&mut self, binding: &'a PatIdent) {
            self.0.push(binding);
            syn::visit::visit_pat_ident(self, binding);
        }
    }
    let mut found = Bindings(Vec::new());
    found.visit_pat(pattern);
    found.0
}

/// `Tx<DB>` and `DB` in `&mut Tx<DB>`.
fn tx_types(ty: &Type) -> Option<(&Type, &Type)> {
    match ungrouped(ty) {
        Type::Reference(reference) if reference.mutability.is_some() && is_named(ty, "Tx") => {
            Some((&reference.elem, first_type_argument(last_segment(ty)?)?))
        }
        _ => None,
    }
}

/// Whether `ty` is what a user might take in the place of `&mut Tx<DB>`.
pub fn stands_for_tx(ty: &Type) -> bool {
    let endings = [
        "Tx",
        "Transaction",
        "Connection",
        "Pool",
        "Executor",
        "Store",
        "RunOn",
    ];
    let is_database = |ident: &Ident| {
        endings
            .iter()
            .any(|ending| ident.to_string().ends_with(ending))
    };
    find_ident(ty.to_token_stream(), &is_database).is_some()
}

fn missing_tx(sig: &Signature) -> Error {
    const WHY: &str = "only writes through idem's transaction commit together with the claim";
    let first = typed_parameters(sig).next();
    if let Some(late) = typed_parameters(sig).find(|parameter| tx_types(&parameter.ty).is_some()) {
        let message = "the transaction must be the first parameter, since the one after it is the message\n\
                       help: move it to the front, after any `self`";
        return Error::new_spanned(late, message);
    }
    if let Some(first) = first.filter(|first| stands_for_tx(&first.ty)) {
        let message = format!(
            "this must be `&mut Tx<DB>`, spelt out: {WHY}\n\
             help: write `&mut idem_runtime::Tx<Postgres>` (or `Sqlite`, `MySql`), and run queries on `&mut *tx`"
        );
        return Error::new_spanned(&first.ty, message);
    }
    let message = format!(
        "this handler has no `Tx` parameter: {WHY}\n\
         help: add `tx: &mut idem_runtime::Tx<Postgres>` (or `Sqlite`, `MySql`) before the message"
    );
    Error::new(sig.paren_token.span.join(), message)
}

/// The return type, unless it is plainly no `Result`. An unknown name may be an alias, which rustc checks.
fn returned_result<'a>(sig: &'a Signature, body: Option<&Group>) -> Result<&'a Type> {
    const MESSAGE: &str = "a handler must return a `Result`: the claim or the commit can fail, and a caller \
        that is not told would ack a message that was never applied\n\
        help: return `Result<T, E>`, where `E` is `anyhow::Error`, `sqlx::Error` or any `From<idem_runtime::Error>`";
    let ReturnType::Type(_, ty) = &sig.output else {
        return Err(Error::new(sig.ident.span(), MESSAGE));
    };
    let may_be_result = match ungrouped(ty) {
        Type::Path(_) => {
            !is_scalar(ty)
                && !is_named(ty, "Option Vec Box Outcome Reply bool f32 f64")
                && !body.is_some_and(|body| ends_by_constructing(ty, body))
        }
        other => matches!(other, Type::Macro(_)),
    };
    if !may_be_result {
        return Err(Error::new_spanned(ty, MESSAGE));
    }
    Ok(ty)
}

/// Whether `body` ends in `Name { .. }`, `Name(..)` or `Name::new(..)`, as no alias of `Result` is made.
fn ends_by_constructing(ty: &Type, body: &Group) -> bool {
    let Some(name) = last_segment(ty)
        .map(|last| &last.ident)
        .filter(|name| *name != "Result")
    else {
        return false;
    };
    let tail = syn::parse2::<Block>(body.to_token_stream())
        .ok()
        .and_then(|mut block| block.stmts.pop());
    let constructor = match tail {
        Some(Stmt::Expr(Expr::Call(call), None)) => *call.func,
        Some(Stmt::Expr(tail, None)) => tail,
        _ => return false,
    };
    let (Expr::Struct(ExprStruct { path, .. }) | Expr::Path(ExprPath { path, .. })) = constructor
    else {
        return false;
    };
    let mut segments = path.segments.iter().map(|segment| &segment.ident);
    segments.next() == Some(name) && segments.all(|rest| rest == "new" || rest == "default")
}

/// Whether `ty`, behind any references, has one of the space-separated `names`.
pub fn is_named(ty: &Type, names: &str) -> bool {
    last_segment(ty).is_some_and(|segment| is_among(names, &segment.ident.to_string()))
}

/// `ty` without references and the wrappers that do not change what message it is.
pub fn unwrapped(ty: &Type) -> &Type {
    let inner = last_segment(ty).and_then(first_type_argument);
    match (inner, ungrouped(ty)) {
        (Some(inner), _) if is_named(ty, "Arc Box Cow Option Rc") => unwrapped(inner),
        (_, Type::Reference(reference)) => unwrapped(&reference.elem),
        (_, other) => other,
    }
}

/// Whether `ty` is a well-known type without fields.
pub fn is_scalar(ty: &Type) -> bool {
    is_named(
        ty,
        "str String Uuid u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize",
    )
}
