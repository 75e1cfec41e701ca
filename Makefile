CARGO := scripts/cargo.sh
REAL_VLLM := binary(demo)

.PHONY: demo test quick lint release setup

# The whole job on a dev chain, with real vLLM in Docker.
demo: setup
	$(CARGO) run --locked --bin scrutineer -- demo

# Everything that CI runs.
test: lint
	$(CARGO) nextest run --locked --workspace

# All tests but the one with real vLLM.
quick: setup
	scripts/setup.sh tests
	$(CARGO) nextest run --locked --workspace -E 'not $(REAL_VLLM)'

lint: setup
	scripts/setup.sh tests
	scripts/lint.sh

# An optimised binary, for a real validator.
release: setup
	$(CARGO) install --locked --path node

setup:
	@scripts/setup.sh
