use idem_runtime::Store;

#[derive(Debug)]
struct Oracle;

fn open(_: &Store<Oracle>) {}

fn main() {}
