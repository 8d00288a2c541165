//! What the `entity` of a `versioned` handler says about its messages.

use syn::Error;

use crate::field::Field;
use crate::model::Handler;
use crate::path::Role;
use crate::words::Words;

/// Refuses a key that only repeats the entity, unless `verify` tells two changes of one version apart.
pub fn check(handler: &Handler) -> Option<Error> {
    let entity = handler.fields(Role::Entity).map(Field::stored_path);
    let entity: Vec<_> = entity.collect();
    let key = handler.fields(Role::Key).next()?;
    let only_repeats = handler
        .fields(Role::Key)
        .all(|part| entity.contains(&part.stored_path()));
    (only_repeats && handler.fields(Role::Verify).next().is_none()).then(|| {
        Error::new(
            key.span,
            "this `key` only repeats `entity`, so a second change with the same version would pass for a copy and \
             be lost, as when a snapshot row and the first update share a log position\n\
             help: list the fields that the handler writes, as in `verify = \"status, total\"`, or key on the \
             message's own id\n\
             help: if no two changes of an entity share a version, add `assume_stable = \"why\"`",
        )
    })
}

/// The entity's name, if that says what kind of thing it is: `order_id` for `order_id` and for `order.id`,
/// but nothing for `id`.
pub fn specific_name(handler: &Handler) -> Option<String> {
    const VAGUE: &str = "id key pk uuid guid name number \
        after aggregate before change data entity envelope event message meta msg object payload record \
        resource row source stream subject";
    let label = handler.fields(Role::Entity).last()?.label();
    let names = label.rsplit('.').take(2).map(Words::of);
    let says_something =
        |word: &str| word.starts_with(char::is_alphabetic) && !Words::of(word).has(VAGUE);
    let mut words = Vec::new();
    for name in names {
        words.splice(..0, name.iter().map(str::to_owned));
        if name.iter().any(says_something) {
            return Some(words.join("_"));
        }
    }
    None
}
