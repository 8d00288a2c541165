prefix=IDEM_POSTGRES
# An immediate stop: every backend ends, nothing is flushed, and the next start recovers from the log.
signal=QUIT

postgres_bin() {
    local on_path
    if [[ -n ${IDEM_POSTGRES_BIN-} ]]; then
        echo "$IDEM_POSTGRES_BIN"
    elif on_path=$(command -v initdb); then
        dirname "$(readlink -f "$on_path")"
    else
        printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1
    fi
}

prepare() {
    [[ -n ${IDEM_POSTGRES_BIN-} ]] || need "$(postgres_bin)/initdb" postgresql
    set_up "$(postgres_bin)/initdb" --pgdata=data --username=postgres --auth=trust --encoding=UTF8 --locale=C --no-sync
}

launch() {
    serve "$(postgres_bin)/postgres" -D data -h 127.0.0.1 -p "$port" -k '' -c max_connections=400
}

ready() {
    "$(postgres_bin)/pg_isready" -h 127.0.0.1 -p "$port" -U postgres
}

announce() {
    export IDEM_POSTGRES_URL=postgres://postgres@127.0.0.1:$port/postgres
    export_crash_commands
}
