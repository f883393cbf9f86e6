name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PYTHONUTF8: "1"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: constraints.txt
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      # The steps of `make test`, since Windows has no make.
      - run: |
          ruff check .
          ruff format --check .
          mypy
          python -m tools.sources check
      - run: python -m pytest -q -n 2 --dist loadscope --nbval-lax --nbval-current-env -m "not release" tests nbs
        env:
          OMP_NUM_THREADS: "1"

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: write
      id-token: write
    concurrency: pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - uses: quarto-dev/quarto-actions/setup@v2
        with:
          version: 1.9.38
      - id: pages
        uses: actions/configure-pages@v5
      - run: |
          make book pdf ADDRESS="$SITE"
          cp build/deepvis.pdf build/book/_book
        env:
          SITE: ${{ steps.pages.outputs.base_url }}
      - uses: actions/upload-pages-artifact@v3
        with:
          path: build/book/_book
      - id: deploy
        uses: actions/deploy-pages@v4
