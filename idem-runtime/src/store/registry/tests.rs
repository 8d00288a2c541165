//! The rules, on more releases than could be built as programs. `tests/conformance/deploys.rs` runs real ones.

use super::review;
use crate::identity::{Handler, Strategy};
use crate::tables::handlers::{Stored, find};
use crate::tables::identities::History;

const CREDIT: Handler = Handler {
    name: "credit",
    default_named: false,
    module: "billing",
    function: "credit",
    message_type: "Deposited",
    key_paths: "id",
    key: "id",
    key_types: &[],
    entity: "",
    version: "",
    strategy: Strategy::DedupTable,
    stream: None,
    entity_name: None,
    tables: &[],
    retention_secs: None,
    outbound_window_secs: 1,
    calls_out: false,
    acknowledge: "",
    assume_stable: false,
};

const UPSERT: Handler = Handler {
    name: "upsert",
    function: "upsert",
    message_type: "Updated",
    entity: "id",
    version: "seq",
    strategy: Strategy::Versioned,
    ..CREDIT
};

const DELETE: Handler = Handler {
    name: "delete",
    function: "delete",
    message_type: "Deleted",
    ..UPSERT
};

#[derive(Default)]
struct Database {
    stored: Vec<Stored>,
    history: History,
}

impl Database {
    fn after(handler: &Handler) -> Self {
        let mut database = Self::default();
        database.start(&[handler]).unwrap();
        database
    }

    fn start(&mut self, program: &[&Handler]) -> Result<(), String> {
        let facts =
            review(program, &self.stored, &self.history).map_err(|error| error.to_string())?;
        self.history.facts.extend(facts);
        for handler in program {
            let after = Stored::of(handler, find(&self.stored, handler));
            self.stored.retain(|known| known.name != handler.name);
            self.stored.push(after);
        }
        Ok(())
    }

    /// The value of `acknowledge` that its refusal offers, or `None` if it starts.
    fn offer(&mut self, handler: &Handler) -> Option<&'static str> {
        let refusal = self.start(&[handler]).err()?;
        let (_, value) = refusal.split_once("`acknowledge = \"").unwrap();
        Some(value.trim_end_matches("\"`").to_owned().leak())
    }
}

#[test]
fn a_release_needs_its_own_acknowledgement_once_and_starts_ever_after() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut database, mut started, mut offers) =
            (Database::after(&UPSERT), vec![UPSERT], vec![""]);
        for _ in 0..8 {
            let mut pick = |values: [&'static str; 3]| values[random.usize(..3)];
            let (module, key) = (pick(["billing", "a", "b"]), pick(["id", "a, id", "id, a"]));
            let (entity, version) = (pick(["id", "sku", "a"]), pick(["seq", "epoch, seq", "a"]));
            let release = |acknowledge| Handler {
                module,
                key,
                key_paths: key,
                entity,
                version,
                acknowledge,
                ..UPSERT
            };
            let is_known = started.iter().any(|it| it.module == module)
                && started.iter().any(|it| it.key == key)
                && started.iter().any(|it| it.entity == entity)
                && started.iter().any(|it| it.version == version);

            let offer = database.offer(&release(""));
            assert_eq!(offer.is_none(), is_known, "seed {seed}");
            if let Some(offer) = offer {
                for earlier in &offers {
                    assert_eq!(
                        database.offer(&release(earlier)),
                        Some(offer),
                        "seed {seed}"
                    );
                }
                database.start(&[&release(offer)]).unwrap();
                offers.push(offer);
            }
            started.push(release(""));
            for earlier in &started {
                database.start(&[earlier]).unwrap();
            }
        }
    }
}

#[test]
fn an_acknowledgement_fits_no_other_handler_and_no_longer_key() {
    let rekeyed = |name, key, acknowledge| Handler {
        name,
        key,
        acknowledge,
        ..CREDIT
    };
    let offer = Database::after(&CREDIT)
        .offer(&rekeyed("credit", "source", ""))
        .unwrap();
    assert!(
        Database::after(&CREDIT)
            .offer(&rekeyed("credit", "source, id", offer))
            .is_some()
    );
    let mut other = Database::after(&rekeyed("debit", "id", ""));
    assert!(other.offer(&rekeyed("debit", "source", offer)).is_some());
}

#[test]
fn a_new_name_is_refused_if_the_rest_looks_alike() {
    let renamed = |module, function, message_type, key_paths| Handler {
        name: "new",
        module,
        function,
        message_type,
        key_paths,
        ..CREDIT
    };
    for (handler, refused) in [
        (renamed("billing::moved", "credit", "Deposited", "id"), true),
        (renamed("billing", "book", "Deposited", "id"), true),
        (renamed("billing", "credit", "Paid", "id"), true),
        (
            renamed("billing", "credit", "Deposited", "source, id"),
            true,
        ),
        (renamed("billing", "ship", "Ordered", "id"), false),
        (renamed("mail", "credit", "Deposited", "id"), false),
        (
            Handler {
                default_named: true,
                ..renamed("mail", "credit", "Deposited", "id")
            },
            true,
        ),
    ] {
        let offer = Database::after(&CREDIT).offer(&handler);
        assert_eq!(
            offer,
            refused.then_some("name credit -> new"),
            "{handler:?}"
        );
        Database::after(&CREDIT)
            .start(&[&CREDIT, &handler])
            .unwrap();
    }
}

#[test]
fn swapped_names_are_refused() {
    let named = |function, name, acknowledge| Handler {
        name,
        function,
        acknowledge,
        ..CREDIT
    };
    let before = [named("credit", "a", ""), named("audit", "b", "")];
    let swapped = [named("credit", "b", ""), named("audit", "a", "")];
    let accepted = [
        named("credit", "b", "name a -> b"),
        named("audit", "a", "name b -> a"),
    ];
    let mut database = Database::default();
    let starts = [&before, &swapped, &accepted, &before, &swapped]
        .map(|program| database.start(&program.each_ref()).is_ok());
    assert_eq!(starts, [true, false, true, true, true]);
}

#[test]
fn a_rollback_starts_after_its_function_got_a_successor() {
    let legacy = Handler {
        function: "legacy",
        ..CREDIT
    };
    let mut database = Database::after(&CREDIT);
    database
        .start(&[
            &legacy,
            &Handler {
                name: "v2",
                ..CREDIT
            },
        ])
        .unwrap();
    database.start(&[&CREDIT]).unwrap();
}

#[test]
fn only_a_default_name_follows_its_handler_to_another_crate_unasked() {
    let named = |module, default_named| Handler {
        name: "billing::credit",
        module,
        default_named,
        ..CREDIT
    };
    let (default, given, moved) = (
        named("billing", true),
        named("billing", false),
        named("ledger", false),
    );
    assert_eq!(Database::after(&default).offer(&moved), None);
    assert_eq!(Database::after(&moved).offer(&default), None);
    let offer = Database::after(&given).offer(&moved);
    assert_eq!(offer, Some("billing::credit: crate billing -> ledger"));
}

#[test]
fn a_stream_is_not_taken_over_unasked() {
    let orders = |module, version, handler| Handler {
        stream: Some("orders"),
        module,
        version,
        ..handler
    };
    let upsert = orders("billing", "seq", UPSERT);
    for (module, version, refused) in [
        ("billing", "revision", false),
        ("billing", "epoch, seq", true),
        ("search", "seq", true),
    ] {
        let offer = Database::after(&upsert).offer(&orders(module, version, DELETE));
        assert_eq!(
            offer,
            refused.then_some("stream orders: delete with upsert")
        );
    }
}

#[test]
fn handlers_that_write_one_thing_must_say_whether_they_share_versions() {
    let (adds, changes): (&[_], &[_]) = (&[("orders", false)], &[("orders", true)]);
    for (tables, entity_name, streams, refused) in [
        ([adds, changes], None, [None, None], true),
        ([changes, changes], None, [Some("orders"), None], true),
        ([changes, changes], None, [None, Some("orders")], true),
        ([&[], &[]], Some("order_id"), [None, None], true),
        ([adds, adds], None, [None, None], false),
        ([changes, &[("lines", true)]], None, [None, None], false),
        ([&[], &[]], Some("order_id"), [Some("orders"), None], false),
        (
            [changes, changes],
            Some("order_id"),
            [None, Some("upsert")],
            false,
        ),
        (
            [changes, changes],
            Some("order_id"),
            [Some("upsert"), Some("delete")],
            false,
        ),
    ] {
        let upsert = Handler {
            tables: tables[0],
            entity_name,
            stream: streams[0],
            ..UPSERT
        };
        let delete = Handler {
            tables: tables[1],
            entity_name,
            stream: streams[1],
            ..DELETE
        };
        let started = Database::default().start(&[&upsert, &delete]);
        assert_eq!(
            started.is_err(),
            refused,
            "{tables:?} {entity_name:?} {streams:?}"
        );
    }
}

#[test]
fn services_that_write_one_table_must_say_so_too() {
    let upsert = Handler {
        tables: &[("orders", false)],
        ..UPSERT
    };
    let delete = |tables, stream| Handler {
        module: "cleaner",
        tables,
        stream,
        ..DELETE
    };
    let offer = |handler| Database::after(&upsert).offer(&handler);
    assert_eq!(
        offer(delete(&[("orders", true)], None)),
        Some("table orders: delete with upsert")
    );
    assert_eq!(offer(delete(&[("orders", true)], Some("delete"))), None);
    assert_eq!(
        offer(delete(&[("orders", false), ("lines", true)], None)),
        None
    );
}
