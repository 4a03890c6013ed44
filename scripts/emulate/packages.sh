# shellcheck shell=bash
# Sourced by the scripts that need system packages.

# need_packages PACKAGE...: fails, and says what to install, unless all these Debian packages are there.
need_packages() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "This needs Debian 12 with more packages: sudo apt-get install --no-install-recommends ${missing[*]}" >&2
    return 1
}
