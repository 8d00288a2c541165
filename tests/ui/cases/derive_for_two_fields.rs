#[derive(idem_runtime::StableKey)]
struct EventId {
    source: String,
    number: u64,
}

fn main() {}
