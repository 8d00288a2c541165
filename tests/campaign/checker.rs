//! Compares the application's tables and the provider's charges with the broker's history. It uses
//! neither idem's code nor idem's tables.

use std::collections::HashMap;

use idem_support::database::TestDb;
use idem_support::sql::TestBackend;
use idem_support::stripe::FakeStripe;

use crate::broker::{History, Sent};
use crate::protocol::{Ack, Kind, Message, Refusal};

/// What was done, read once all workers are gone.
#[derive(Default)]
pub struct Books {
    /// For each message, the deliveries whose effects were kept.
    effects: HashMap<usize, Vec<usize>>,
    /// For each message, how often it was charged.
    charges: HashMap<usize, usize>,
    /// The accounts that are not at zero.
    balances: HashMap<usize, usize>,
    versions: HashMap<usize, usize>,
    /// The entities whose version once failed to rise.
    setbacks: Vec<usize>,
}

impl Books {
    pub async fn read<DB: TestBackend>(db: &TestDb<DB>, stripe: &FakeStripe) -> Self {
        let number = |text: &String| text.parse::<usize>().unwrap();
        let pairs = async |query| {
            let rows = db.run(query).await;
            rows.into_iter()
                .map(move |row| (number(&row[0]), number(&row[1])))
        };
        let mut books = Self {
            balances: pairs("SELECT id, balance FROM accounts WHERE balance <> 0")
                .await
                .collect(),
            versions: pairs("SELECT id, version FROM entities WHERE version IS NOT NULL")
                .await
                .collect(),
            setbacks: db
                .column("SELECT id FROM entities WHERE setbacks > 0")
                .await
                .iter()
                .map(number)
                .collect(),
            ..Self::default()
        };
        for (message, delivery) in pairs("SELECT * FROM ledger UNION ALL SELECT * FROM marks").await
        {
            books.effects.entry(message).or_default().push(delivery);
        }
        for charge in stripe.created("charges") {
            *books
                .charges
                .entry(number(&charge.parameters["message"]))
                .or_default() += 1;
        }
        books
    }
}

/// Each names a message, unless it says otherwise.
#[derive(Debug, PartialEq)]
pub enum Violation {
    Lost(usize),
    Doubled(usize),
    /// It was acked before the delivery that made its effect was sent. A later copy hid the loss.
    AckedEarly(usize),
    /// An outcome contradicts the books.
    WrongOutcome(usize),
    WrongCharges(usize),
    /// A row names a delivery that was not of this message, or no message.
    Invented(usize),
    WrongBalance {
        account: usize,
    },
    WrongVersion {
        entity: usize,
    },
    Unexpected(String),
}

impl Violation {
    pub fn with_evidence(&self, history: &History, books: &Books) -> String {
        let (Self::Lost(id)
        | Self::Doubled(id)
        | Self::AckedEarly(id)
        | Self::WrongOutcome(id)
        | Self::WrongCharges(id)) = self
        else {
            return format!("{self:?}");
        };
        let deliveries = history.deliveries.iter().enumerate();
        let deliveries: Vec<_> = deliveries.filter(|(_, sent)| sent.message == *id).collect();
        let (message, kept) = (history.messages[*id], books.effects.get(id));
        format!("{self:?}: {message:?} has the effects of {kept:?} after {deliveries:?}")
    }
}

pub fn check(history: &History, books: &Books) -> Vec<Violation> {
    let mut deliveries = vec![Vec::new(); history.messages.len()];
    for (number, sent) in history.deliveries.iter().enumerate() {
        deliveries[sent.message].push((number, sent));
    }
    let (mut balances, mut versions) = (HashMap::new(), HashMap::new());
    for &Message {
        id,
        kind,
        row,
        amount,
    } in &history.messages
    {
        match kind {
            Kind::Credit | Kind::Relay | Kind::Charge => {
                *balances.entry(row).or_default() += amount;
            }
            Kind::Project => drop(versions.insert(row, id)),
            Kind::Mark => {}
        }
    }

    let mut found = Vec::new();
    for (message, deliveries) in history.messages.iter().zip(&deliveries) {
        let is_superseded = message.kind == Kind::Project && versions[&message.row] > message.id;
        found.extend(check_message(message, deliveries, is_superseded, books));
    }
    let strays = books
        .effects
        .keys()
        .filter(|&&id| id >= history.messages.len());
    found.extend(strays.map(|&id| Violation::Invented(id)));
    found.extend(
        differences(&balances, &books.balances).map(|account| Violation::WrongBalance { account }),
    );
    let entities = differences(&versions, &books.versions).chain(books.setbacks.iter().copied());
    found.extend(entities.map(|entity| Violation::WrongVersion { entity }));
    found.extend(history.refusals.keys().filter_map(|refusal| match refusal {
        Refusal::Unexpected(error) => Some(Violation::Unexpected(error.clone())),
        _ => None,
    }));
    found
}

fn check_message(
    &Message { id, kind, .. }: &Message,
    deliveries: &[(usize, &Sent)],
    is_superseded: bool,
    books: &Books,
) -> Option<Violation> {
    let acks = || {
        deliveries
            .iter()
            .filter_map(|&(number, sent)| Some((number, sent.ack?)))
    };
    let effect = match books.effects.get(&id).map_or(&[][..], Vec::as_slice) {
        [] if is_superseded && acks().all(|(_, (ack, _))| ack == Ack::Stale) => return None,
        [] => return Some(Violation::Lost(id)),
        &[effect] => effect,
        _ => return Some(Violation::Doubled(id)),
    };
    let is_true = |(number, (ack, _))| match ack {
        Ack::Applied { .. } => number == effect || kind == Kind::Mark,
        Ack::Duplicate => number != effect && kind != Kind::Mark,
        Ack::Stale => number != effect && is_superseded,
    };
    if deliveries.iter().all(|&(number, _)| number != effect) {
        Some(Violation::Invented(id))
    } else if acks().any(|(_, (_, sent_by_then))| sent_by_then <= effect) {
        Some(Violation::AckedEarly(id))
    } else if !acks().all(is_true) {
        Some(Violation::WrongOutcome(id))
    } else if books.charges.get(&id).copied().unwrap_or(0) != usize::from(kind == Kind::Charge) {
        Some(Violation::WrongCharges(id))
    } else {
        None
    }
}

fn differences<'a>(
    owed: &'a HashMap<usize, usize>,
    held: &'a HashMap<usize, usize>,
) -> impl Iterator<Item = usize> + 'a {
    let unowed = held.keys().filter(|row| !owed.contains_key(row));
    owed.keys()
        .filter(|row| owed.get(row) != held.get(row))
        .chain(unowed)
        .copied()
}

#[test]
fn each_way_of_spoiling_the_books_is_flagged() {
    const APPLIED: Ack = Ack::Applied { in_group: false };
    let message = |id, kind| Message {
        id,
        kind,
        row: 0,
        amount: 5,
    };
    let sent = |message, ack, sent_by_then| Sent {
        message,
        in_batch: false,
        ack: Some((ack, sent_by_then)),
    };
    let history = History {
        messages: vec![
            message(0, Kind::Charge),
            message(1, Kind::Project),
            message(2, Kind::Project),
        ],
        deliveries: vec![
            sent(0, APPLIED, 2),
            sent(0, Ack::Duplicate, 2),
            sent(0, Ack::Duplicate, 3),
            sent(2, APPLIED, 4),
            sent(1, Ack::Stale, 5),
        ],
        ..History::default()
    };
    let check_with = |spoil: fn(&mut Books)| {
        let mut books = Books {
            effects: [(0, vec![0]), (2, vec![3])].into(),
            charges: [(0, 1)].into(),
            balances: [(0, 5)].into(),
            versions: [(0, 2)].into(),
            setbacks: Vec::new(),
        };
        spoil(&mut books);
        check(&history, &books)
    };

    assert_eq!(check_with(|_| {}), []);
    let cases: [(fn(&mut Books), _); 10] = [
        (|books| drop(books.effects.remove(&2)), Violation::Lost(2)),
        (
            |books| books.effects.extend([(0, vec![0, 1])]),
            Violation::Doubled(0),
        ),
        (
            |books| books.effects.extend([(0, vec![2])]),
            Violation::AckedEarly(0),
        ),
        (
            |books| books.effects.extend([(0, vec![1])]),
            Violation::WrongOutcome(0),
        ),
        (
            |books| books.effects.extend([(0, vec![3])]),
            Violation::Invented(0),
        ),
        (
            |books| books.effects.extend([(9, vec![0])]),
            Violation::Invented(9),
        ),
        (
            |books| books.charges.extend([(0, 2)]),
            Violation::WrongCharges(0),
        ),
        (
            |books| books.balances.extend([(1, 5)]),
            Violation::WrongBalance { account: 1 },
        ),
        (
            |books| books.versions.extend([(0, 1)]),
            Violation::WrongVersion { entity: 0 },
        ),
        (
            |books| books.setbacks.push(0),
            Violation::WrongVersion { entity: 0 },
        ),
    ];
    for (spoil, violation) in cases {
        assert_eq!(check_with(spoil), [violation]);
    }
}
