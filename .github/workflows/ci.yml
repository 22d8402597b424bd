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
    timeout-minutes: 60
    env:
      # The runner's own browser. Ubuntu packages Chromium only as a snap.
      CHROMIUM: google-chrome
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Use the minimum Rust version
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      - run: .ci/run
      - run: scripts/test-upgrade
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/test-valkey
