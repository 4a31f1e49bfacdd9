# shellcheck shell=sh
# Read by the scripts that do something for each client in clients/.

all_clients="python typescript go java"

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints what a client needs and this machine lacks, if anything.
lacks() {
    case $1 in
    python)
        "${PYTHON:-python3}" -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))' ||
            echo "Python 3.10 or later, with venv (https://www.python.org/downloads/)"
        ;;
    typescript)
        { node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' && command -v npm; } >/dev/null ||
            echo "Node.js 20 or later, with npm (https://nodejs.org/)"
        ;;
    go)
        (cd clients/go && go list -m >/dev/null) ||
            echo "Go $(sed -n 's/^go //p' clients/go/go.mod) or later (https://go.dev/dl/)"
        ;;
    java)
        { javac --release 17 -version && command -v mvn; } >/dev/null ||
            echo "JDK 17 or later, and Maven (https://adoptium.net/, https://maven.apache.org/)"
        ;;
    esac 2>/dev/null
}

# Sets $clients to those named, or else to all, and fails unless this machine has what each needs.
choose_clients() {
    clients=${*:-$all_clients}
    for client in $clients; do
        case " $all_clients " in
        *" $client "*) ;;
        *) fail "there is no client \"$client\"; choose among: $all_clients" ;;
        esac
        missing=$(lacks "$client")
        [ -z "$missing" ] || fail "the $client client needs $missing"
    done
}

require_all_clients() {
    choose_clients "$all_clients"
}

# Shows a command, runs it, and says how long it took.
step() {
    printf '\n== %s\n' "$*" >&2
    step_began=$(date +%s)
    "$@"
    echo "== took $(($(date +%s) - step_began)) s" >&2
}
