prefix=IDEM_PGBOUNCER
signal=KILL

prepare() {
    need pgbouncer pgbouncer
    [[ $IDEM_POSTGRES_URL =~ ^postgres://postgres@127\.0\.0\.1:([0-9]+)/postgres$ ]] ||
        fail "pgbouncer goes only in front of this script's postgres: unset IDEM_POSTGRES_URL"
    echo '"postgres" ""' >"$dir/users"
    cat >"$dir/pgbouncer.ini" <<INI
[databases]
* = host=127.0.0.1 port=${BASH_REMATCH[1]} auth_user=postgres

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
max_client_conn = 400
default_pool_size = 32
ignore_startup_parameters = extra_float_digits
; Take turns among server connections, so that whatever relies on session state shows.
server_round_robin = 1
server_login_retry = 1
INI
}

launch() {
    serve pgbouncer pgbouncer.ini
}

ready() {
    listening "$port"
}

announce() {
    export IDEM_POSTGRES_DIRECT_URL=$IDEM_POSTGRES_URL
    export IDEM_PGBOUNCER_URL=postgres://postgres@127.0.0.1:$port/postgres
    export IDEM_POSTGRES_URL=$IDEM_PGBOUNCER_URL
}
