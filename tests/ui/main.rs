//! Each mistake that does not compile, with its message as rustc prints it.
//!
//! After changing a message, run `TRYBUILD=overwrite cargo test --test ui -- --ignored` and read the diff.

use std::fs;

#[test]
#[ignore = "builds every dependency again: scripts/test-servers runs it"]
fn each_mistake_gets_its_message() {
    trybuild::TestCases::new().compile_fail("tests/ui/cases/*.rs");
}

/// Most cases call their handler too, so this also shows that call sites stay quiet.
#[test]
fn one_mistake_gives_one_error() {
    let mut noisy = Vec::new();
    for entry in fs::read_dir("tests/ui/cases").unwrap() {
        let path = entry.unwrap().path();
        if path
            .extension()
            .is_some_and(|extension| extension == "stderr")
        {
            let output = fs::read_to_string(&path).unwrap();
            let reports = output
                .lines()
                .filter(|line| line.starts_with("error") || line.starts_with("warning"));
            if reports.count() != 1 {
                noisy.push(path.file_stem().unwrap().to_owned());
            }
        }
    }
    // Only rustc can see through an alias, and it says so wherever the handler's type is needed.
    assert_eq!(noisy, ["returns_an_alias_of_no_result"]);
}
