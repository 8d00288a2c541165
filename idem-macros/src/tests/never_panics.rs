//! Seeded attributes and signatures, sound, mistaken and mangled.

use fastrand::Rng;
use proc_macro2::TokenStream;

use super::errors;

const OPTIONS: &[&str] = &[
    "key",
    "strategy",
    "name",
    "verify",
    "entity",
    "version",
    "stream",
    "retention",
    "outbound_window",
    "acknowledge",
    "calls_out",
    "assume_stable",
    "assume_safe",
    "kye",
    "type",
    "r#key",
    "7",
];
const PATH_PIECES: &[&str] = &[
    "id",
    "event",
    "self",
    "Self",
    "crate",
    "type",
    "r#",
    "r#self",
    "_",
    "__",
    "0",
    "007",
    "4294967295",
    "99999999999",
    ".",
    ".",
    ",",
    "()",
    "(",
    ")",
    " ",
    "é",
    "²",
    "٣",
    "名",
    "\0",
    "\n",
    "\"",
    "'",
    "::",
    "hash",
    "/*",
    "1e",
    "35d",
    "forever",
    "natural",
    "99999999999999999y",
];
const UNQUOTED: &[&str] = &[
    "",
    "id",
    "1",
    "b\"id\"",
    "[\"a\"]",
    "hash(event)",
    "|e| e.id",
    "{}",
    "a::<b, c>",
    "=",
];
const HEADS: &[&str] = &[
    "async fn",
    "async fn",
    "pub(crate) async fn",
    "fn",
    "const fn",
    "async unsafe fn",
    "struct",
    "#[inline] async fn",
];
const GENERICS: &[&str] = &[
    "",
    "",
    "<'a>",
    "<DB: Backend>",
    "<Event>",
    "<const N: usize>",
    "<'async_trait>",
];
const PARAMETERS: &[&str] = &[
    "&self",
    "mut self",
    "self: Arc<Self>",
    "tx: &mut Tx<DB>",
    "_: &'a mut Tx",
    "tx: Tx<>",
    "pool: &PgPool",
    "event: &Event",
    "mut event: Event",
    "ref mut event: Event",
    "_: Event",
    "Event { id, .. }: Event",
    "Json(event): Json<Event>",
    "(a, b): (u8, u8)",
    "id: Option<&str>",
    "r#type: impl Into<u8>",
    "e: &dyn Fn(u8)",
    "#[cfg(any())] x: [u8; N]",
    "__: m!()",
];
const RETURNS: &[&str] = &[
    "",
    "-> Result<()>",
    "-> Result<impl Sized, E>",
    "-> Result<'a>",
    "-> Result<>",
    "-> Alias",
    "-> !",
    "-> (u8)",
    "-> m!()",
];
const STATEMENTS: &[&str] = &[
    "Ok(())",
    "let x;",
    "let (a, ..) = ();",
    "x.execute();",
    "query();",
    "query_as!();",
    "concat!();",
    "tx.outbound_key();",
    "m!(, : => {,});",
    "let = ;",
    "#![allow(x)]",
    "query(\"UPDATE t SET (a, b) = (a + 1)\");",
    "query(\"INSERT INTO\");",
    "query(\"INSERT INTO t (a) VALUES () ON DUPLICATE KEY UPDATE a = a + VALUES()\");",
    "db.execute(\"'\");",
];

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

fn several(rng: &mut Rng, choices: &[&'static str], most: usize) -> Vec<&'static str> {
    (0..rng.usize(..=most))
        .map(|_| pick(rng, choices))
        .collect()
}

fn options(rng: &mut Rng) -> String {
    let mut options = Vec::new();
    // Most cases start soundly, to reach the later stages.
    if rng.u8(..8) > 0 {
        let key = if rng.bool() {
            "id".to_owned()
        } else {
            several(rng, PATH_PIECES, 4).concat()
        };
        options.push(format!(
            "key = {key:?}, strategy = {:?}",
            pick(rng, &["dedup_table", "versioned", "natural"])
        ));
    }
    for option in several(rng, OPTIONS, 1) {
        let quoted = format!("{:?}", several(rng, PATH_PIECES, 3).concat());
        options.push(format!(
            "{option} = {}",
            if rng.u8(..4) > 0 {
                &quoted
            } else {
                pick(rng, UNQUOTED)
            }
        ));
    }
    options.join(", ")
}

fn item(rng: &mut Rng) -> String {
    let mut parameters = several(rng, PARAMETERS, 3);
    if rng.u8(..8) > 0 {
        parameters.insert(0, "tx: &mut Tx<DB>");
        parameters.splice(1..1, rng.bool().then_some("event: &Event"));
    }
    if rng.u8(..4) == 0 {
        parameters.insert(0, "&self");
    }
    let body = if rng.u8(..16) > 0 {
        format!("{{ {} }}", several(rng, STATEMENTS, 3).concat())
    } else {
        ";".to_owned()
    };
    let (head, generics, returns) = (pick(rng, HEADS), pick(rng, GENERICS), pick(rng, RETURNS));
    format!(
        "{head} r#handle{generics}({}) {returns} {body}",
        parameters.join(", ")
    )
}

/// Now and then, drops one token.
fn mangled(rng: &mut Rng, text: &str) -> TokenStream {
    let tokens = text.parse::<TokenStream>().unwrap().into_iter().enumerate();
    let dropped = rng.usize(..100);
    tokens
        .filter(|(at, _)| *at != dropped)
        .map(|(_, token)| token)
        .collect()
}

#[test]
fn every_input_gives_a_handler_or_an_error() {
    let mut accepted = 0;
    for seed in 0..10_000 {
        let rng = &mut Rng::with_seed(seed);
        let (options, item) = (options(rng), item(rng));
        let expand = std::panic::AssertUnwindSafe(|| {
            crate::attribute::idempotent(mangled(rng, &options), &mangled(rng, &item))
        });
        let case = format!("seed {seed}: #[idempotent({options})] {item}");
        let expansion = std::panic::catch_unwind(expand).expect(&case);
        if errors(expansion.clone()).is_empty() {
            assert!(expansion.to_string().contains("RunOn"), "{case}");
            accepted += 1;
        }
    }
    assert!(
        accepted > 200,
        "only {accepted} cases reached the expansion"
    );
}
