#!/usr/bin/env bash
# tiny-image.sh FOLDER BASE TAG
# Makes the tiny engine's image from the files in FOLDER, unless it exists, and writes the id of
# its baseline commit to FOLDER/commit.
set -euo pipefail
cd "$1"
base=$2
tag=$3

# The engine runs as another user.
chmod -R a+rX .
docker image inspect "$tag" >/dev/null 2>&1 ||
  docker build --quiet --network=none --build-arg "BASE=$base" --tag "$tag" . >/dev/null

export GIT_DIR=$PWD/source.git GIT_CONFIG_GLOBAL=/dev/null
export GIT_AUTHOR_NAME=baseline GIT_AUTHOR_EMAIL=baseline@invalid GIT_AUTHOR_DATE='@0 +0000'
export GIT_COMMITTER_NAME=baseline GIT_COMMITTER_EMAIL=baseline@invalid GIT_COMMITTER_DATE='@0 +0000'
git init --quiet --bare
cd source
git --work-tree=. add .
git --work-tree=. commit --quiet --message baseline
git rev-parse HEAD >../commit
