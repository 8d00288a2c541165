prefix=IDEM_AMQP
signal=KILL

# Debian's wrapper on PATH switches to the system's own broker account and directories.
rabbitmq_bin=${IDEM_AMQP_BIN:-/usr/lib/rabbitmq/bin}

prepare() {
    need "$rabbitmq_bin/rabbitmq-server" rabbitmq-server
    echo "listeners.tcp.1 = 127.0.0.1:$port" >"$dir/rabbitmq.conf"
    echo '[].' >"$dir/plugins"
    free_port >"$dir/epmd-port"
}

launch() {
    export HOME=$dir RABBITMQ_NODENAME=idem$port@localhost RABBITMQ_LOGS=- RABBITMQ_LOG_BASE=$dir
    export RABBITMQ_CONF_ENV_FILE=$dir/none RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf
    export RABBITMQ_MNESIA_BASE=$dir/data RABBITMQ_ENABLED_PLUGINS_FILE=$dir/plugins
    export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
    # A port mapper of its own in this process group, or Erlang would leave a shared one running.
    export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$(<"$dir/epmd-port") RABBITMQ_DIST_PORT=$(free_port)
    epmd &
    serve "$rabbitmq_bin/rabbitmq-server"
}

ready() {
    listening "$port"
}

announce() {
    export IDEM_AMQP_URL=amqp://guest:guest@127.0.0.1:$port/%2f
    export IDEM_AMQP_CTL=$(printf '%q ' env HOME="$dir" ERL_EPMD_PORT="$(<"$dir/epmd-port")" \
        RABBITMQ_CONF_ENV_FILE="$dir/none" "$rabbitmq_bin/rabbitmqctl" --node "idem$port@localhost")
}
