prefix=IDEM_SQS
signal=KILL

# Kept between runs, since it takes a minute to install.
moto_venv=${CARGO_TARGET_DIR:-$definitions/../../target}/moto

prepare() {
    command -v moto_server >/dev/null && return
    mkdir -p "$moto_venv"
    moto_venv=$(cd "$moto_venv" && pwd)
    if [[ ! -x $moto_venv/bin/moto_server ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        echo "with-servers: installing moto" >&2
        python3 -m venv "$moto_venv"
        "$moto_venv/bin/pip" install --quiet 'moto[server]~=5.2' >&2
    fi
    ln -s "$moto_venv/bin/moto_server" "$dir/moto_server"
}

launch() {
    PATH=$dir:$PATH exec moto_server --host 127.0.0.1 --port "$port"
}

ready() {
    listening "$port"
}

announce() {
    export IDEM_SQS_URL=http://127.0.0.1:$port
}
