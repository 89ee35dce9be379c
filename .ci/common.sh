# Sourced by .ci/run and by each tier. It moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Ends a tier that cannot run here. Under CI=true that is a failure.
skip() {
    echo "skipped: $*"
    exit 77
}

need_root() { ((EUID == 0)) || skip "it needs root"; }

# Installs those of the Debian packages that are missing.
need_packages() {
    command -v apt-get >/dev/null || skip "it needs these Debian packages: $*"
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || skip "install these packages first: ${missing[*]}"
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# Runs topics of the suite on the staged install: suite --test TOPIC... [-- FILTER...]
suite() { cargo test -q -p ferry-suite --features tiers --no-fail-fast "$@"; }
