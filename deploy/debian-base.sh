#!/bin/sh
# Make a base image for the Dockerfile from Debian's packages, where no image registry can be reached.
# Needs root, debootstrap and buildah.
set -eu

image=${1:?usage: debian-base.sh IMAGE}
container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root"
rm -rf "$root"/var/cache/apt/archives/*.deb
buildah commit "$container" "$image"
