# scripts/cargo installs what the build needs, and says what it installs.
CARGO := scripts/cargo
TEST := $(CARGO) test --locked --workspace
TARGET := $${CARGO_TARGET_DIR:-target}
WITH_TOOLS := tools=$$(scripts/tools) && PATH="$$tools:$$PATH" &&

.PHONY: build demo test lint interop simulate chaos bench load flood cgroups applications node-figures replay-bench queue-bench
.PHONY: prerequisite-test planted-faults-test docs backup-bench package deploy-test ui-test ui-bench metrics-test clients-test upgrade-test

build:
	$(CARGO) build --locked

demo: build
	@scripts/demo

# Any user can run these. Tests that need more are shown as ignored, with what they need.
test:
	$(TEST) --no-fail-fast

# The tests that need root, writable cgroups or the corpus in $BERTH_CORPUS. Each fails if what it needs is missing.
# NEEDS=root, NEEDS=cgroups or NEEDS=corpus runs one kind.
prerequisite-test:
	$(TEST) --no-fail-fast --tests -- --ignored needs_$(NEEDS)

# The tests that plant a fault in Berth, to show that a check catches it. Their binary goes to target/planted, so that
# it never takes the place of the ordinary one. The build folder is shared, so no dependency is compiled again.
planted-faults-test:
	CARGO_BUILD_BUILD_DIR=$${CARGO_BUILD_BUILD_DIR:-$(TARGET)} CARGO_TARGET_DIR=$(TARGET)/planted \
		$(TEST) --no-fail-fast --features planted-faults --test cluster --test simulation -- planted

lint:
	cargo fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	$(CARGO) clippy --locked --workspace --all-targets --features planted-faults -- --deny warnings
	$(WITH_TOOLS) scripts/lint

# Rewrites the generated pages in docs/reference.
docs:
	BERTH_UPDATE_DOCS=1 $(TEST) --test cluster -- manual::reference monitoring::the_metrics

# grpcurl and the Python example, against a real cluster.
interop:
	$(WITH_TOOLS) $(TEST) --test cluster -- --ignored stock_clients

# The web page, in Chromium.
BROWSE := bash -c 'source scripts/packages.sh && need_commands chromium:chromium' && $(WITH_TOOLS) pytest -p no:cacheprovider

ui-test: build
	$(BROWSE) tests/browser

ui-bench: build
	$(BROWSE) --capture no tests/browser/bench.py

# The alert rules and the dashboard's queries, in a real Prometheus.
metrics-test:
	programs=$$(scripts/prometheus) && PATH="$$programs:$$PATH" && \
		promtool test rules deploy/monitoring/alerts.test.yml && $(TEST) --test cluster -- --ignored monitoring

package:
	scripts/package

# As root, with Docker. docs/deploy.md says what each shows.
deploy-test: package
	$(WITH_TOOLS) tests/deploy/ansible.sh
	tests/deploy/compose.sh
	tests/deploy/deb.sh
	tests/deploy/install.sh

# submitit, dask-jobqueue, Snakemake and radical.saga, through Slurm's commands.
clients-test:
	programs=$$(scripts/clients) && BERTH_CLIENTS=$$programs $(TEST) --test cluster -- --ignored slurm::clients

# From the first release, which it builds from this repository's history.
upgrade-test:
	program=$$(scripts/first-release) && BERTH_FIRST_RELEASE=$$program $(TEST) --test cluster -- --ignored upgrade::

# As root. ONLY names some of its parts. docs/performance.md gives the method.
bench:
	scripts/bench $(ONLY)

# The long runs, in a release build. docs/guarantees.md says what each shows.
LONG := $(TEST) --release --test

simulate:
	BERTH_SEEDS=$${BERTH_SEEDS:-100000} $(LONG) simulation -- --nocapture every_seed

# As root: it makes network namespaces.
chaos:
	bash -c 'source scripts/packages.sh && need_commands ip:iproute2 nft:nftables'
	$(LONG) cluster -- --ignored --nocapture faults::runs::chaos

load:
	$(LONG) cluster -- --ignored --nocapture faults::measurements::heavy_load

queue-bench:
	$(LONG) cluster -- --ignored --nocapture workflows::acceptance_beside_a_long_queue

# BERTH_JOBS and BERTH_MEMBERS change its size. It needs 30 GB of disk, and 10 more for each further member.
backup-bench:
	$(LONG) cluster -- --ignored --nocapture backup::a_million_jobs

flood:
	$(LONG) cluster -- --ignored --nocapture trust::flood

# Needs the traces that docs/replay.md names, in $BERTH_CORPUS/traces.
replay-bench:
	$(CARGO) test --locked --release --package berth-planner -- --ignored --nocapture --test-threads 1 replay::bench

# What needs more of a node than the quick tests do. docs/nodes.md says what each shows.
cgroups:
	for version in v2 v1; do \
		$(TEST) --config "target.'cfg(all())'.runner = ['$(CURDIR)/scripts/boot', '$$version']" \
			--test cluster -- --include-ignored node::confinement isolation::limits isolation::paths --skip streams || exit; \
	done

# As root, like the next.
applications:
	programs=$$(scripts/applications) && PATH="$$programs:$$PATH" && $(TEST) --test cluster -- --ignored node::applications

node-figures:
	$(LONG) cluster -- --ignored --nocapture --test-threads 1 node::measurements
