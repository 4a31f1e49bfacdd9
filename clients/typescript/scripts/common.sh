# shellcheck shell=sh
# Shared by the scripts beside it.
package=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
# shellcheck disable=SC2034
installed=${CHANGEHUB_CLIENTS_DIR:-${TMPDIR:-/tmp}/changehub-clients}/typescript
PATH=$package/node_modules/.bin:$PATH

install_tools() {
    if ! cmp -s "$package/package-lock.json" "$package/node_modules/.installed-lock"; then
        (cd "$package" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
        cp "$package/package-lock.json" "$package/node_modules/.installed-lock"
    fi
}
