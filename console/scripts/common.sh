# shellcheck shell=sh
# Shared by the scripts beside it.
package=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
PATH=$package/node_modules/.bin:$PATH

fail() {
    echo "$0: $*" >&2
    exit 1
}

install_tools() {
    if ! cmp -s "$package/package-lock.json" "$package/node_modules/.installed-lock"; then
        (cd "$package" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
        cp "$package/package-lock.json" "$package/node_modules/.installed-lock"
    fi
}

# Sets CHANGEHUB_BIN to a full path. Without one, it builds the hub with the given profile: dev or release.
find_hub() {
    if [ -z "${CHANGEHUB_BIN:-}" ]; then
        (cd "$package/.." && cargo build --locked --bin changehub --profile "$1")
        case $1 in dev) folder=debug ;; *) folder=$1 ;; esac
        CHANGEHUB_BIN=$(cd "$package/.." && realpath "${CARGO_TARGET_DIR:-target}/$folder/changehub")
    fi
    CHANGEHUB_BIN=$(realpath "$CHANGEHUB_BIN")
    export CHANGEHUB_BIN
}

# Sets CHROMIUM, after installing Debian's if there is none.
find_chromium() {
    if [ -z "${CHROMIUM:-}" ] && ! command -v chromium >/dev/null; then
        command -v apt-get >/dev/null || fail "install Chromium, or set CHROMIUM to the path of one"
        as_root apt-get update -qq
        as_root apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
    fi
    CHROMIUM=${CHROMIUM:-$(command -v chromium)}
    export CHROMIUM
}

# Puts promtool on the path. Debian's package is only unpacked, since installing it would start a server.
find_promtool() {
    unpacked=${CHANGEHUB_SERVERS:-$HOME/.cache/changehub-servers}/prometheus
    PATH=$PATH:$unpacked/usr/bin
    if ! command -v promtool >/dev/null; then
        command -v apt-get >/dev/null || fail "install Prometheus's promtool"
        apt-cache show prometheus >/dev/null 2>&1 || as_root apt-get update -qq
        mkdir -p "$unpacked"
        (cd "$unpacked" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb . && rm prometheus_*.deb)
    fi
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Makes programs for Node.js of the given files, in build/.
bundle_for_node() {
    esbuild "$@" --bundle --platform=node --format=esm --external:playwright-core --sourcemap --outdir=build \
        --log-level=warning
}
