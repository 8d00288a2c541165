prefix=IDEM_MYSQL
signal=KILL

mysql_program() {
    echo "${IDEM_MYSQL_BIN:+$IDEM_MYSQL_BIN/}$1"
}

is_mariadb() {
    command -v "$(mysql_program mariadbd)" >/dev/null
}

prepare() {
    [[ -n ${IDEM_MYSQL_BIN-} ]] || need mariadbd mariadb-server
    if is_mariadb; then
        set_up "$(mysql_program mariadb-install-db)" --no-defaults --datadir="$dir/data" \
            --auth-root-authentication-method=normal --skip-test-db
    else
        set_up "$(mysql_program mysqld)" --no-defaults --datadir="$dir/data" --initialize-insecure
    fi
    echo 'CREATE DATABASE IF NOT EXISTS idem;' >"$dir/init.sql"
}

launch() {
    local options=(--no-defaults --datadir="$dir/data" --socket="$dir/socket" --init-file="$dir/init.sql"
        --bind-address=127.0.0.1 --port="$port" --max-connections=400 --character-set-server=utf8mb4)
    [[ -z ${IDEM_MYSQL_BINLOG-} ]] || options+=(--log-bin="$dir/binlog" --sync-binlog=1)
    if is_mariadb; then
        serve "$(mysql_program mariadbd)" "${options[@]}"
    else
        serve "$(mysql_program mysqld)" "${options[@]}" --mysqlx=OFF
    fi
}

ready() {
    local client=mysql
    ! is_mariadb || client=mariadb
    "$(mysql_program $client)" --no-defaults -h 127.0.0.1 -P "$port" -u root -e 'SELECT 1' idem
}

announce() {
    export IDEM_MYSQL_URL=mysql://root@127.0.0.1:$port/idem
    export_crash_commands
}
