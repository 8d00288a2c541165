//! Looks in the body for keys that will not repeat, and for writes that miss the transaction.
//!
//! `walk` and `calls` follow values through the body, and show `findings` where each ends up. What only
//! a type can tell, `questions` asks of rustc.

mod calls;
mod findings;
mod macros;
mod nested;
mod questions;
mod scope;
mod value;
mod walk;
mod writes;

use proc_macro2::Group;
use syn::{Block, Error};

use self::findings::Findings;
pub use self::questions::Questioned;
use self::scope::Scope;
use self::value::Value;
use self::walk::Walk;
use super::text::Sql;
use crate::field::Field;
use crate::model::Handler;
use crate::path::Role;
use crate::signature::{Shape, bindings};

#[derive(Default)]
pub struct Seen {
    pub errors: Vec<Error>,
    /// The SQL that the body runs, in order.
    #[cfg_attr(not(feature = "sql-checks"), expect(dead_code))]
    pub sql: Vec<Sql>,
    /// The body, if rustc has something to say about it.
    pub questioned: Option<Questioned>,
}

pub fn check(handler: &Handler, shape: &Shape, body: &Group, mut block: Block) -> Seen {
    let identity = handler.fields.iter().filter(|it| it.role != Role::Verify);
    let labels: Vec<_> = identity.clone().map(Field::label).collect();
    let names = labels
        .iter()
        .filter_map(|label| label.rsplit('.').find(|it| it.parse::<u32>().is_err()));
    let names: Vec<_> = names.map(str::to_owned).collect();
    let tx = bindings(&shape.tx_pattern)
        .pop()
        .map(|tx| tx.ident.to_string());
    let mut walk = Walk {
        shape,
        scope: Scope::new(names.clone()),
        found: Findings::new(tx, names, handler.assume_stable),
    };
    for parameter in &shape.parameters {
        walk.scope.bind_parameter(parameter);
    }
    for field in identity.filter(|field| field.root_is_message) {
        if field
            .segments
            .first()
            .is_some_and(|first| first.name() != "0")
        {
            walk.scope.set(&field.root.to_string(), Value::Message);
        }
    }
    walk.block(&block);
    let Findings {
        errors,
        sql,
        questions,
        ..
    } = walk.found;
    Seen {
        errors,
        sql,
        questioned: questions.ask(body, &mut block),
    }
}
