prefix=IDEM_NATS
signal=KILL

prepare() {
    need nats-server nats-server
    echo "max_payload: ${IDEM_NATS_MAX_PAYLOAD:-1MB}" >"$dir/nats.conf"
}

launch() {
    exec nats-server --config "$dir/nats.conf" --addr 127.0.0.1 --port "$port" --jetstream --store_dir "$dir/data"
}

ready() {
    grep -q 'Server is ready' "$dir/log"
}

announce() {
    export IDEM_NATS_URL=nats://127.0.0.1:$port
}
