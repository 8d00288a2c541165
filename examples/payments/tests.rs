use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;

use crate::{SAMPLE, compare, events};

database_tests!(the_naive_handler_overcharges_and_ours_is_exact);

async fn the_naive_handler_overcharges_and_ours_is_exact<DB: TestBackend>(db: &TestDb<DB>) {
    let events = events::read(SAMPLE).events;
    for _run_on_the_same_database in 0..2 {
        let comparison = compare(db.url(), &events).await.unwrap();

        let lines = comparison.0.iter();
        let naive: Vec<_> = lines
            .map(|line| (line.naive.cents, line.naive.rows))
            .collect();
        assert_eq!(
            naive,
            [
                (1200, 1),
                (9998, 2),
                (2250, 3),
                (50000, 1),
                (3798, 2),
                (0, 1)
            ]
        );
        assert!(comparison.is_exact(), "{comparison}");
        assert!(comparison.to_string().ends_with(
            "The naive handler got 4 of 6 events wrong and overcharged by 333.98.\n\
             The #[idempotent] handler is exact.\n"
        ));
        let declined = "SELECT event_id FROM example_payments WHERE charge_id IS NULL";
        assert_eq!(db.column(declined).await, ["evt_1006"]);
    }
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = str::from_utf8(SAMPLE).unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n \r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();

    assert_eq!(events::read(SAMPLE).events.len(), 6);
    assert_eq!(events::read(windows.as_bytes()), events::read(SAMPLE));
    assert_eq!(events::read(&utf16), events::read(SAMPLE));
}

#[test]
fn bad_lines_are_reported_by_number_and_the_rest_are_kept() {
    let lines: [(&[u8], Option<&str>); 11] = [
        (b"event_id,amount", Some("not a JSON object")),
        (br#"{"event_id": "a", "amount": 5, "note": "x"}"#, None),
        (b"", None),
        (br#"{"event_id": "b"}"#, Some("missing field `amount`")),
        (br#"{"event_id": "b", "amount": 1.5}"#, Some("in cents")),
        (br#"{"event_id": "b", "amount": -1}"#, Some("from 1 to")),
        (br#"{"event_id": " ", "amount": 1}"#, Some("blank")),
        (
            br#"{"event_id": "\u001b[2J", "amount": 1}"#,
            Some("control"),
        ),
        (b"{\"event_id\": \"\xe9\", \"amount\": 1}", Some("UTF-8")),
        (br#"{"event_id": "a", "amount": 6}"#, Some("line 2 has")),
        (br#"{"amount": 5, "event_id": "a"}"#, None),
    ];
    let input = events::read(&lines.map(|(line, _)| line).join(&b'\n'));

    assert_eq!(input.events.len(), 2);
    let mut problems = input.problems.iter();
    for (number, (_, cause)) in (1..).zip(lines) {
        let Some(cause) = cause else { continue };
        let problem = problems.next().unwrap();
        assert!(
            problem.starts_with(&format!("line {number}: ")),
            "{problem}"
        );
        assert!(problem.contains(cause), "{problem}");
    }
    assert_eq!(problems.next(), None);
}
