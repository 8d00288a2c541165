use idem_runtime::idempotent;

#[idempotent(key = "id", strategy = "dedup_table")]
struct Event {
    id: String,
}

fn main() {}
