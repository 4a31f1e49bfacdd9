# shellcheck shell=sh
# Read by the other scripts. All that they install goes outside the checkout.
cd "$(dirname "$0")/.." || exit
home=${CHANGEHUB_CLIENTS_DIR:-${TMPDIR:-/tmp}/changehub-clients}/python
export PIP_DISABLE_PIP_VERSION_CHECK=1

need_environment() {
    [ -x "$home/$1/bin/pip" ] || "${PYTHON:-python3}" -m venv "$home/$1"
}

need_tools() {
    need_environment tools
    if ! cmp -s requirements-dev.txt "$home/tools/requirements.txt"; then
        "$home/tools/bin/pip" install --quiet --requirement requirements-dev.txt >&2
        cp requirements-dev.txt "$home/tools/requirements.txt"
    fi
    PATH=$home/tools/bin:$PATH
}

need_build() {
    if [ ! -f "$home/user/agent.py" ]; then
        echo "the Python client is not built; run $PWD/scripts/build" >&2
        exit 1
    fi
}
