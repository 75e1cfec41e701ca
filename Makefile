CARGO := scripts/cargo.sh
MORE_ON_ENGINES := binary(engines) & not test(/^(demo::real_vllm|sglang_round::)/)
# The tests whose needs this machine meets. The others count as skipped.
RUNNABLE := $$(scripts/test-filter.sh)

.PHONY: demo unit test test-engines quick lint reference bench bench-api bench-load bench-queue crown simulate release dist gpu-bundle gpu-check setup

# The whole job on a dev chain, with real vLLM in Docker, or ENGINE=sglang. With SERVE=1, its pages stay up at the end.
# With PANEL=1, three seats and a validator without a GPU do it together, on a tiny engine.
ENGINE := vllm
demo: setup
	$(CARGO) run --locked --bin scrutineer -- demo $(if $(PANEL),--panel,--engine $(ENGINE)) $(if $(SERVE),--serve)

# Every test that needs no Docker or outside program. The simulation plays only a few seeds.
unit: setup
	scripts/setup.sh unit
	SCRUTINEER_SEEDS=0..4 $(CARGO) nextest run --locked --workspace --profile unit -E "$$(scripts/test-filter.sh unit)"

# Everything that CI runs.
test: lint
	$(CARGO) nextest run --locked --workspace -E "not ($(MORE_ON_ENGINES)) & $(RUNNABLE)"

# The other tests on real vLLM and SGLang, with SGLang's demo and four full-length calibrations.
test-engines: setup
	scripts/setup.sh tests
	$(CARGO) nextest run --locked --workspace -E "$(MORE_ON_ENGINES) & $(RUNNABLE)"

# All tests but those with a real engine.
quick: setup
	scripts/setup.sh tests
	$(CARGO) nextest run --locked --workspace -E "not binary(engines) & $(RUNNABLE)"

lint: setup
	scripts/setup.sh tests
	scripts/lint.sh

# Writes docs/reference/ again from the code. `make unit` and `make test` fail while a page is out of date.
reference: setup
	UPDATE_EXPECT=1 $(CARGO) nextest run --locked --workspace -E 'test(/reference::/)'

# The speed and memory targets, beside their peers. Run it while the machine is idle, after one `make demo`.
bench: bench-load bench-api bench-queue
	scripts/setup.sh tests
	$(CARGO) build --locked --release --workspace --bins --bench catch_up --bench evidence --bench verdicts
	$(CARGO) bench --locked --workspace --no-fail-fast --bench catch_up --bench evidence --bench verdicts

# Every route at 10,000 and 100,000 submissions, and a timing under a flood of requests.
bench-api: setup
	scripts/setup.sh tests
	$(CARGO) build --locked --release --workspace --bins --bench api
	$(CARGO) bench --locked --workspace --bench api

# The node's own share of a verdict's time, 200 submissions in 1, 2 and 4 slots, its idle CPU, and its memory over 100,000.
bench-queue: setup
	$(CARGO) build --locked --release --workspace --bins --bench queue --bench idle --bench longevity
	$(CARGO) bench --locked --workspace --no-fail-fast --bench queue --bench idle --bench longevity

# The load generator beside vllm-rs and aiperf, on a server with known timing.
bench-load: setup
	$(CARGO) build --locked --release --bin scrutineer
	scripts/bench-load.sh

# The race beside the reference system's rule, and whole contests, on simulated hosts.
crown: setup
	SCRUTINEER_SCALE=20 $(CARGO) nextest run --locked --workspace --no-capture --no-fail-fast -E 'binary(crown) | binary(contests)'

# Histories of a panel on the rules alone, then whole daemons on a fake chain. SEEDS=17..18 replays one seed.
SEEDS := 0..10000
simulate: setup
	SCRUTINEER_SEEDS=$(SEEDS) $(CARGO) test --locked --release -p scrutineer-protocol --test panel -- --nocapture
	SCRUTINEER_SEEDS=$(SEEDS) SCRUTINEER_TRIALS=20000 $(CARGO) test --locked --release --workspace --test simulation -- --nocapture --test-threads=1

# An optimised binary, for a real validator.
release: setup
	$(CARGO) install --locked --path node

# The same as an archive in dist/, for hosts that have no Rust.
dist: setup
	scripts/setup.sh dist
	scripts/dist.sh dist

# One file that holds all that `make gpu-check` needs.
GPU_BUNDLE := dist/gpu-check.pyz
gpu-bundle: setup
	scripts/setup.sh dist
	scripts/gpu-bundle.sh $(GPU_BUNDLE)

# Tries the node's GPU code on this host, which needs only Python, PyTorch and the driver. The report goes to OUT.
PYTHON ?= python3
OUT ?= dist/gpu-check-report
gpu-check: | $(GPU_BUNDLE)
	$(PYTHON) $(GPU_BUNDLE) --out "$(OUT)" $(GPU_CHECK_FLAGS)

$(GPU_BUNDLE):
	@command -v cargo >/dev/null || { echo "Run 'make gpu-bundle' on a machine with Rust, and copy $@ here." >&2; exit 1; }
	$(MAKE) gpu-bundle

setup:
	@scripts/setup.sh
