# scripts/cargo installs what the build needs, and says what it installs.
CARGO := scripts/cargo
TEST := $(CARGO) test --locked --workspace
WITH_TOOLS := tools=$$(scripts/tools) && PATH="$$tools:$$PATH" &&

.PHONY: build demo test lint interop simulate chaos failover load

build:
	$(CARGO) build --locked

demo: build
	@scripts/demo

test:
	$(TEST) --no-fail-fast

lint:
	cargo fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	$(WITH_TOOLS) scripts/lint

# grpcurl and the Python example, against a real cluster.
interop:
	$(WITH_TOOLS) $(TEST) --test cluster -- --ignored stock_clients
