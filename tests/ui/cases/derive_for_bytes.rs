#[derive(idem_runtime::StableKey)]
struct Digest([u8; 32]);

fn main() {}
