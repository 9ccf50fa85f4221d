# Included by the Makefile, which defines $(BIN) and .venv/dev.

.PHONY: generate test-kubernetes image-base image-test

# The dashboard and the alert rules, in every place that holds a copy.
generate: .venv/product
	$(BIN)/python -m deploy.generate

test-kubernetes: .venv/dev
	$(BIN)/pytest tests/deploy/cluster_check.py

# These let buildah work inside a container, with no engine and no overlay file system.
image-base image-test: export BUILDAH_ISOLATION ?= chroot
image-base image-test: export STORAGE_DRIVER ?= vfs

# Without an image registry: make image-base image-test BASE=localhost/tokengap-base
image-base:
	deploy/debian-base.sh $(or $(BASE),localhost/tokengap-base)

image-test: .venv/dev
	TOKENGAP_TEST_BASE=$(BASE) TOKENGAP_TEST_NO_SKIPS=1 $(BIN)/pytest tests/deploy/image_check.py
