CARGO := scripts/cargo.sh
REAL_VLLM := binary(demo)

.PHONY: demo test quick lint bench release setup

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

# The speed and memory targets, beside their peers. Run it while the machine is idle, after one `make demo`.
bench: setup
	scripts/setup.sh tests
	$(CARGO) build --locked --release --workspace --bins --bench catch_up --bench verdicts
	$(CARGO) bench --locked --workspace --no-fail-fast --bench catch_up --bench verdicts

# An optimised binary, for a real validator.
release: setup
	$(CARGO) install --locked --path node

setup:
	@scripts/setup.sh
