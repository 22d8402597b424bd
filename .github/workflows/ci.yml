name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # The runner's own browser. Ubuntu packages Chromium only as a snap.
      CHROMIUM: google-chrome
    steps:
      - uses: actions/checkout@v4
      - name: Install the Rust that the checks are pinned to, and the least that the crate supports
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
          rustup toolchain install "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)" --profile minimal
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
      - run: scripts/test-valkey
