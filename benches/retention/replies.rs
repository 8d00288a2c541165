//! The storage that a reply takes.

use idem_runtime::Layout;
use idem_support::sql::TestBackend;

use crate::fixture::{Fixture, random_rows};
use crate::storage::bytes;

const REPLIES: u32 = 100_000;

pub async fn run<DB: TestBackend>() {
    println!("\n{}, {REPLIES} replies", DB::NAME);
    println!("| Bytes of JSON | Bytes a reply |\n|---|---|");
    // PostgreSQL compresses only rows of 2 KB or more.
    for size in [100, 300, 1000] {
        let fixture = Fixture::<DB>::new(Layout::Flat).await;
        let ((digest, numbers), json) = (random_rows::<DB>(REPLIES), "x".repeat(size));
        let fill = format!(
            "INSERT INTO idem_replies SELECT {digest}, 1000000000, 60000000, 86400, {digest}, '{json}' FROM {numbers}"
        );
        fixture.db.run(&fill).await;
        let each = bytes(&fixture.db, "idem_replies").await / i64::from(REPLIES);
        println!("| {size} | {each} |");
        fixture.remove().await;
    }
}
