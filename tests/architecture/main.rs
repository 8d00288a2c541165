//! Files depend on each other one way, and the runtime's modules keep to their layers.

mod modules;
mod uses;

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::uses::Uses;

/// Each module uses only those of earlier layers, so no feature uses another.
const LAYERS: &[&[&str]] = &[
    &["identity"],
    &["error"],
    &["db"],
    &["tables"],
    &["store"],
    &["flow"],
    &[
        "batch", "orm", "outbound", "outbox", "replay", "staged", "testing",
    ],
    &["upkeep"],
    &["private"],
    &["lib"],
];

#[test]
fn no_files_use_each_other_in_a_cycle() {
    for source in ["idem-runtime/src", "idem-consumer/src", "idem-axum/src"] {
        if let Some(cycle) = Uses::in_crate(Path::new(source)).cycle() {
            panic!("in {source}: {cycle}");
        }
    }
}

#[test]
fn the_runtime_keeps_to_its_layers() {
    let breaches = Uses::in_crate(Path::new("idem-runtime/src")).breaches(LAYERS);
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}

#[test]
fn the_http_protocol_knows_no_framework() {
    let layers: &[&[&str]] = &[&["protocol"], &["respond"], &["extract"], &["lib"]];
    let breaches = Uses::in_crate(Path::new("idem-axum/src")).breaches(layers);
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
    for file in fs::read_dir("idem-axum/src/protocol").unwrap() {
        let path = file.unwrap().path();
        let code = fs::read_to_string(&path).unwrap();
        assert!(!code.contains("axum"), "{}", path.display());
    }
}

/// A crate in which `db/pool.rs` uses `error.rs`, which holds `code`.
fn planted(code: &str) -> Uses {
    let source = TempDir::new().unwrap();
    fs::create_dir(source.path().join("db")).unwrap();
    for (file, code) in [
        (
            "lib.rs",
            "mod db; mod error; pub use db::*; pub use error::Error;",
        ),
        (
            "db/mod.rs",
            "mod pool; pub use self::pool::{Pool, open as connect};",
        ),
        (
            "db/pool.rs",
            "pub struct Pool; pub fn open() -> crate::Error {}",
        ),
        ("error.rs", &format!("pub struct Error; {code}")),
    ] {
        fs::write(source.path().join(file), code).unwrap();
    }
    Uses::in_crate(source.path())
}

#[test]
fn a_planted_cycle_is_found() {
    for code in [
        "use crate::Pool;",
        "use super::{db::{Pool as _}};",
        "use crate::db; fn f() { db::connect(); }",
        "pub use crate::Pool; fn f(_: Pool) {}",
        "fn f() { assert!(matches!(x, crate::db::Pool)); }",
        "mod inner { fn f() { super::super::connect(); } }",
    ] {
        let uses = planted(code);
        let cycle = "db/pool.rs -> error.rs -> db/pool.rs";
        assert_eq!(uses.cycle().as_deref(), Some(cycle), "{code}");
        assert_eq!(
            uses.breaches(LAYERS),
            ["error.rs uses db/pool.rs"],
            "{code}"
        );
    }
}

#[test]
fn re_exports_links_and_tests_are_no_uses() {
    for code in [
        "pub use crate::Pool;",
        "/// See [`crate::Pool`].\nfn f() {}",
        "#[cfg(test)] mod tests { use crate::Pool; }",
        "fn f(_: sqlx::Pool) {}",
    ] {
        let uses = planted(code);
        assert_eq!(
            (uses.cycle(), uses.breaches(LAYERS)),
            (None, vec![]),
            "{code}"
        );
    }
}

#[test]
fn modules_of_one_layer_do_not_use_each_other() {
    let breaches = planted("").breaches(&[&["db", "error"]]);
    assert_eq!(
        breaches,
        ["lib.rs is in no layer", "db/pool.rs uses error.rs"]
    );
}
