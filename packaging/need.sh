#!/bin/sh
# Installs those of the named Debian packages that are missing. With --unpack, puts their files
# under build/peers instead, so that none of their services is ever started on this machine.
set -eu
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
missing=
if [ "$1" = --unpack ]; then
    shift
    mkdir -p build/peers
    cd build/peers
    for package; do [ -d "usr/share/doc/$package" ] || missing="$missing $package"; done
    [ -n "$missing" ] || exit 0
    $sudo apt-get update -qq
    apt-get download -qq -o APT::Sandbox::User=root $missing
    for deb in *.deb; do dpkg-deb -x "$deb" . && rm "$deb"; done
    exit 0
fi
for package; do
    dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
