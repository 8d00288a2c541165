prefix=IDEM_NATS
signal=KILL

prepare() {
    need nats-server nats-server
}

launch() {
    exec nats-server --addr 127.0.0.1 --port "$port" --jetstream --store_dir "$dir/data"
}

ready() {
    grep -q 'Server is ready' "$dir/log"
}

announce() {
    export IDEM_NATS_URL=nats://127.0.0.1:$port
}
