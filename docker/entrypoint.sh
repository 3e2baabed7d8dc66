#!/bin/sh
# Docker starts as root unless told otherwise. Become the owner of /out, so that the results are the caller's.
set -eu

if [ "$(id -u)" = 0 ] && [ -d /out ]; then
    exec setpriv --reuid="$(stat -c %u /out)" --regid="$(stat -c %g /out)" --keep-groups rvae-mri "$@"
fi
exec rvae-mri "$@"
