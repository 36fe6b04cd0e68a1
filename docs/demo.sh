#!/bin/sh
# A loan, a recall and a kill, with a real daemon on a pool and a socket of its own.
set -u
cd "$(mktemp -d)" || exit 1
export ENFORCER_SOCKET="$PWD/socket"
printf '[pool.demo]\ncapacity = "800M"\n[history]\npath = "%s/history.db"\n' "$PWD" >limits.toml

step() { printf '\n== %s\n' "$*"; }
await() { until [ -e "$1" ]; do kill -0 "$daemon" || exit 1; sleep 0.2; done; }

step "The daemon starts, with a pool of 800M"
enforcer daemon --config limits.toml 2>log &
daemon=$!
trap 'touch done; kill $daemon; wait; rm -r "$PWD"' EXIT
until grep -q '^ready' log; do kill -0 $daemon 2>/dev/null || { cat log; exit 1; }; sleep 0.2; done
tail -n 2 log

step "A loan: 'frame' reserved 600M and idles, so 'sim' may use 500M on a reservation of 100M"
enforcer run --name frame --memory 600M -- hog grow=50 mark=idle await=go grow=500 &
frame=$!
await idle
enforcer run --name sim --memory 100M -- hog grow=500 mark=borrowed await=done &
sim=$!
await borrowed
enforcer inspect

step "A recall and a kill: 'frame' grows into its reservation, and the borrower has to go"
touch go
wait $sim
sim=$?
wait $frame
frame=$?
echo "sim exited with $sim, and frame with $frame"
[ "$sim $frame" = "137 0" ]
