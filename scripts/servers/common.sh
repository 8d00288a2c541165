# What the server definitions beside this file share.
#
# A definition sets `prefix`, which its variables start with, and `signal`, which ends it at once.
# Given `dir` and `port`, it defines:
#   prepare    install what is missing, and fill $dir
#   launch     become the server, through `serve`
#   ready      succeed once the server answers
#   announce   export its variables

PATH=$PATH:/usr/sbin

fail() {
    echo "with-servers: $*" >&2
    exit 1
}

free_port() {
    # Below the ephemeral range, so that no outgoing connection takes the port during a crash.
    local candidate
    while candidate=$((15000 + RANDOM % 15000)) && listening "$candidate"; do :; done
    echo "$candidate"
}

listening() {
    (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# need PROGRAM PACKAGE...
need() {
    command -v "$1" >/dev/null || install_packages "${@:2}"
}

install_packages() {
    command -v apt-get >/dev/null || fail "install $*, or set ${prefix}_URL to a running server"
    local elevate=(env)
    [[ $EUID -eq 0 ]] || elevate=(sudo env)
    echo "with-servers: installing $*" >&2
    "${elevate[@]}" apt-get update -qq >&2
    "${elevate[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# The databases refuse to run as root.
if [[ $EUID -eq 0 ]]; then
    unprivileged=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
else
    unprivileged=(env)
fi

hand_over_directory() {
    [[ $EUID -ne 0 ]] || chown -R nobody "$dir"
}

# Runs a set-up step in $dir as the server's user, and shows its output only if it fails.
set_up() {
    hand_over_directory
    (cd "$dir" && "${unprivileged[@]}" "$@") >"$dir/setup.log" 2>&1 || fail "$1 failed: $(cat "$dir/setup.log")"
}

serve() {
    hand_over_directory
    exec "${unprivileged[@]}" "$@"
}

export_crash_commands() {
    export "${prefix}_CRASH=$(printf '%q ' "$definitions/control" kill "$dir")"
    export "${prefix}_START=$(printf '%q ' "$definitions/control" start "$dir")"
}
