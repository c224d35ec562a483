#!/usr/bin/env bash
# usage: scripts/demo_web.sh [SOURCE [FLAG...]]
# Builds the example page in build-web/site, and serves it on this machine. The page opens with the
# digits model, or with whatever `adm convert` makes of the arguments.
set -euo pipefail
caller=$PWD
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
scripts/build_web.sh

site=$PWD/build-web/site
mkdir -p "$site/adm"
cp examples/web/* "$site"
cp build-web/package/* "$site/adm"
[ $# -gt 0 ] || set -- "$PWD/models/digits16_diffusion.pt" --config "$PWD/models/digits16_diffusion.flags"
(cd "$caller" && adm convert "$1" "$site/model.gguf" "${@:2}")
exec python scripts/serve_web.py "$site"
